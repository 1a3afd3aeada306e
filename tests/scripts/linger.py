"""Runs until stopped, with a child that left its session and ignores TERM. Given RANK SECONDS, that rank fails."""

import os
import signal
import sys
import time

if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        time.sleep(200)
    os._exit(0)

os.wait()  # Tests count processes as soon as they read the next line.
print("started")
if sys.argv[1:2] == [os.environ["RANK"]]:
    time.sleep(float(sys.argv[2]))
    raise ValueError("this rank's own error")
time.sleep(200)
