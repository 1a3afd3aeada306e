"""Samples a node: its NIC every 100 ms, and its cores, memory and GPUs every second."""

from __future__ import annotations

import contextlib
import glob
import os
import subprocess
from pathlib import Path

from . import gpus
from .journal import Journal, append_row
from .processes import bind_to_parent
from .survey import memory_bytes
from .tools import read_text

NIC_SECONDS = 0.1
_SLOW_SECONDS = 1.0

# Traffic that passes by the kernel: (bytes sent, bytes received, bytes per count) for InfiniBand, then EFA.
_RDMA_COUNTERS = (
    ("counters/port_xmit_data", "counters/port_rcv_data", 4),
    ("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
)


def nic_bytes(interface: str) -> tuple[int, int] | None:
    """Return bytes sent and received. Unlike /sys/class/net, this file follows our network namespace."""
    for line in read_text("/proc/net/dev").splitlines():
        name, _, counters = line.rpartition(":")
        if name.strip() == interface:
            return int(counters.split()[8]), int(counters.split()[0])
    return None


def rdma_counters(root: str = "/sys/class/infiniband") -> list[tuple[str, str, int]]:
    found = []
    for port in glob.glob(f"{root}/*/ports/*"):
        kinds = [(f"{port}/{tx}", f"{port}/{rx}", unit) for tx, rx, unit in _RDMA_COUNTERS]
        found += [kind for kind in kinds if read_text(kind[0]).strip().isdigit()][:1]
    return found


def rdma_bytes(counters: list[tuple[str, str, int]]) -> tuple[int | None, int | None]:
    with contextlib.suppress(ValueError):
        if counters:
            sent = sum(int(read_text(tx)) * unit for tx, _, unit in counters)
            return sent, sum(int(read_text(rx)) * unit for _, rx, unit in counters)
    return None, None


def _core_ticks() -> dict[str, tuple[int, int]]:
    """Return each core's busy and total ticks."""
    ticks = {}
    for name, *fields in map(str.split, read_text("/proc/stat").splitlines()):
        if name.startswith("cpu") and name != "cpu":
            user, nice, system, idle, iowait, irq, softirq, steal = map(int, fields[:8])
            busy = user + nice + system + irq + softirq
            ticks[name] = busy, busy + idle + iowait + steal
    return ticks


class Telemetry:
    def __init__(self, folder: Path, interface: str, gpu_uuids: list[str], journal: Journal) -> None:
        self._folder, self._interface, self._gpu_uuids, self._now = folder, interface, gpu_uuids, journal.now
        self._rdma = rdma_counters()
        self._ticks = _core_ticks()
        self._smi: subprocess.Popen[bytes] | None = None
        self._smi_text = b""
        self._nic_due = self._now()
        self._slow_due = self._now() + _SLOW_SECONDS

    def __enter__(self) -> Telemetry:
        self._folder.mkdir(exist_ok=True)
        self._write("nic", "time_seconds", "tx_bytes", "rx_bytes", "rdma_tx_bytes", "rdma_rx_bytes")
        self._write("cpu", "time_seconds", *(f"{core}_percent" for core in self._ticks))
        self._write("memory", "time_seconds", "used_bytes", "total_bytes")
        self._sample_memory()
        if self._gpu_uuids:
            self._write("gpu", "time_seconds", "gpu", "busy_percent", "memory_used_bytes", "memory_total_bytes")
            self._start_smi()
        return self

    def __exit__(self, *_: object) -> None:
        self._sample_nic()
        self._sample_cores()
        self._read_smi()
        if self._smi:
            self._smi.kill()

    @property
    def pids(self) -> set[int]:
        return {self._smi.pid} if self._smi else set()

    def sample(self) -> float:
        """Take the samples that are due, and return the seconds until the next."""
        now = self._now()
        if now >= self._nic_due:
            self._sample_nic()
            self._read_smi()
            # After a late sample, skip the missed ones: a very short interval would give a false peak.
            self._nic_due = max(self._nic_due + NIC_SECONDS, now + NIC_SECONDS * 0.8)
        if now >= self._slow_due:
            self._sample_cores()
            self._sample_memory()
            if self._gpu_uuids and not self._smi:
                self._start_smi()
            self._slow_due = max(self._slow_due + _SLOW_SECONDS, now + _SLOW_SECONDS * 0.8)
        return max(0.0, self._nic_due - self._now())

    def _write(self, name: str, *values: object) -> None:
        append_row(self._folder / f"{name}.csv", *values)

    def _sample_nic(self) -> None:
        # Being descheduled between the counter and the clock would also give a false peak.
        for _ in range(3):
            before, counted, after = self._now(), nic_bytes(self._interface), self._now()
            if after - before < 0.002:
                break
        if counted:
            self._write("nic", after, *counted, *rdma_bytes(self._rdma))

    def _sample_cores(self) -> None:
        ticks, percents = _core_ticks(), []
        for core, (old_busy, old_total) in self._ticks.items():
            busy, total = self._ticks[core] = ticks.get(core, (old_busy, old_total))
            percents.append(round(100 * (busy - old_busy) / (total - old_total)) if total > old_total else None)
        if any(percent is not None for percent in percents):
            self._write("cpu", self._now(), *percents)

    def _sample_memory(self) -> None:
        memory = memory_bytes()
        if len(memory) == 2:
            self._write("memory", self._now(), memory["MemTotal"] - memory["MemAvailable"], memory["MemTotal"])

    def _start_smi(self) -> None:
        query = gpus.query_command("index", "uuid", "utilization.gpu", "memory.used", "memory.total")
        with contextlib.suppress(OSError):
            self._smi = subprocess.Popen([*query, "--loop=1"], stdout=subprocess.PIPE, preexec_fn=bind_to_parent)
            assert self._smi.stdout
            os.set_blocking(self._smi.stdout.fileno(), False)

    def _read_smi(self) -> None:
        if not (self._smi and self._smi.stdout):
            return
        try:
            data = os.read(self._smi.stdout.fileno(), 1 << 16)
        except BlockingIOError:
            return
        *lines, self._smi_text = (self._smi_text + data).split(b"\n")
        for row in (gpus.split_row(line.decode(errors="replace")) for line in lines):
            if len(row) == 5 and row[1] in self._gpu_uuids:
                used, total = gpus.number(row[3], gpus.MIB), gpus.number(row[4], gpus.MIB)
                self._write("gpu", self._now(), gpus.number(row[0]), gpus.number(row[2]), used, total)
        if not data:
            self._smi.stdout.close()
            self._smi = None
