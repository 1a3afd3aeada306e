"""The moment from which a run's times are counted."""

import os
import time

from ringlab.node.journal import monotonic_seconds
from ringlab.node.tools import read_text


def command_started() -> float:
    """Return when this process began, on the monotonic clock, so that start-up includes our own."""
    fields = read_text("/proc/self/stat").rpartition(")")[2].split()
    if not fields:
        return monotonic_seconds() - time.process_time()
    return monotonic_seconds() - (time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK"))
