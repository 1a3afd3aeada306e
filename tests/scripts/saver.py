"""Takes SECONDS to save on TERM, and needs its child for that. Given RANK, that rank fails."""

import os
import signal
import subprocess
import sys
import time

terms = []
signal.signal(signal.SIGTERM, lambda *_: terms.append(1))
child = subprocess.Popen(["sleep", "200"])
print("started")
if sys.argv[2:] == [os.environ["RANK"]]:
    time.sleep(1)
    sys.exit(3)
while not terms:
    time.sleep(0.05)
time.sleep(float(sys.argv[1]))
print(f"saved after {len(terms)} TERM, child {'alive' if child.poll() is None else 'dead'}")
