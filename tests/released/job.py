"""Counts to 6, and keeps the count in a checkpoint. At $AT, rank 1 meets $FAULT."""

import os
import signal
import sys
import time
from pathlib import Path


def fill(folder):
    with open(os.path.join(folder, "filler"), "wb") as file:
        os.unlink(file.name)
        while True:
            file.write(bytes(1 << 16))


def fill_shm():
    try:
        fill("/dev/shm")
    except OSError:
        raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Bus error.") from None


def fill_gpu():
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")  # There is no GPU to fill.


def hoard():
    kept = []
    while True:
        kept.append(b"x" * (4 << 20))
        time.sleep(0.01)


def wait():
    print("waiting", flush=True)
    time.sleep(200)


FAULTS = {
    "none": lambda: None,
    "raise": lambda: {}["no such key"],
    "exit": lambda: sys.exit("bad input"),
    "mute": lambda: os._exit(3),
    "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "hoard": hoard,
    "gpu": fill_gpu,
    "disk": lambda: fill(os.environ["RINGLAB_OUTPUT_DIR"]),
    "shm": fill_shm,
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "wait": wait,
}

rank, fault = os.environ["RANK"], os.environ.get("FAULT", "none")
saved = Path(os.environ["RINGLAB_CHECKPOINT_DIR"], f"count{rank}")
first = int(saved.read_text()) if saved.exists() else 0
beside = Path(f"beside{rank}")
if first or fault != "mute":
    print(f"started from {first}, and {'with' if beside.exists() else 'without'} its file", flush=True)
beside.touch()
for count in range(first + 1, 7):
    saved.write_text(str(count))
    if count == int(os.environ.get("AT", "3")) and fault != "none":
        time.sleep(0.5)  # For the other rank to get as far.
        FAULTS[fault if rank == "1" else "wait"]()
Path(os.environ["RINGLAB_OUTPUT_DIR"], f"total{rank}").write_text("6")
