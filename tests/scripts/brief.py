"""Prints, waits for the seconds given, prints again and leaves an output."""

import os
import sys
import time
from pathlib import Path

print("started")
time.sleep(float(sys.argv[1]))
print("finished")
Path(os.environ["RINGLAB_OUTPUT_DIR"], "result.txt").write_text(os.environ["RANK"])
