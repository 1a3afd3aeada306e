"""Writes one row for each step. On a GPU the times come from device events, read once they have passed."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from ..journal import append_row

# At exit a device may be stuck in a collective with a dead peer.
_FINISH_SECONDS = 1.0


def device_clock(optimizer: Any) -> Callable[[], Any] | None:
    """Return a function that records an event behind the optimiser's work, or None on a CPU."""
    devices = (parameter.device for group in optimizer.param_groups for parameter in group["params"])
    device = next((device for device in devices if device.type in ("cuda", "xpu")), None)
    if device is None:
        return None
    module = getattr(torch, device.type)

    def record() -> Any:
        if device.type == "cuda" and module.is_current_stream_capturing():
            return None  # A step that is being captured into a graph does not run.
        event = module.Event(enable_timing=True)
        event.record(module.current_stream(device))
        return event

    return record


class StepWriter:
    def __init__(self, path: str, now: Callable[[], float]) -> None:
        self._path, self._now = path, now
        self._count = 0
        self._last_end_seconds = now()
        self._record_event: Callable[[], Any] | None = None
        self._last_event: Any = None
        self._pending: deque[tuple[Any, int | None, float]] = deque()

    def restart_first_step(self) -> None:
        """Note that start-up has gone on until now."""
        if not self._count:
            self._last_end_seconds = self._now()

    def use_device(self, record_event: Callable[[], Any] | None) -> None:
        self.finish()
        self._record_event, self._last_event = record_event, None

    def end_step(self, samples: int | None, input_wait_seconds: float) -> None:
        if self._record_event is None:
            self._write(self._now(), samples, input_wait_seconds)
        elif (event := self._record_event()) is None:
            return
        elif self._last_event is None:
            event.synchronize()  # Once only, to tie the device's clock to ours.
            self._last_event = event
            self._write(self._now(), samples, input_wait_seconds)
        else:
            self._pending.append((event, samples, input_wait_seconds))
            self._write_passed()

    def _write_passed(self) -> None:
        while self._pending and self._pending[0][0].query():
            event, samples, input_wait_seconds = self._pending.popleft()
            seconds = self._last_event.elapsed_time(event) / 1000
            self._last_event = event
            self._write(self._last_end_seconds + seconds, samples, input_wait_seconds)

    def finish(self) -> None:
        deadline = time.monotonic() + _FINISH_SECONDS
        while self._pending and time.monotonic() < deadline:
            time.sleep(0.005)
            self._write_passed()
        self._pending.clear()

    def _write(self, end_seconds: float, samples: int | None, input_wait_seconds: float) -> None:
        if not self._count:
            append_row(self._path, "step", "end_seconds", "step_seconds", "samples", "input_wait_seconds")
        self._count += 1
        seconds, self._last_end_seconds = end_seconds - self._last_end_seconds, end_seconds
        append_row(self._path, self._count, end_seconds, seconds, samples, input_wait_seconds)
