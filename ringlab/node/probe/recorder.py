"""Records, for a few steps, when each all-reduce of the backward pass began and ended, and when the rank waited.

It watches torch's dispatcher and not DDP's communication hook, so it sees what really goes on the wire, whatever
hook the script has, and the tensors pass through untouched. Afterwards it takes itself out again, unless the rank's
waits cannot be timed without it.
"""

from __future__ import annotations

import contextlib
import functools
import json
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from ..journal import append_line
from .waits import Guard, Waits, seconds_between

FIRST_STEP = 2  # In the first, DDP has not yet settled its buckets.
LAST_STEP = 22

_MAX_EVENTS = 20_000  # In one step.
_CALLBACK_SECONDS = 0.05


def _bytes_in(tensor: torch.Tensor) -> int:
    parts = (tensor._values(), tensor._indices()) if tensor.is_sparse else (tensor,)
    return sum(part.numel() * part.element_size() for part in parts)


class Recorder:
    def __init__(self, path: str, mark: Callable[[], Any], guard: Guard, waits: Waits) -> None:
        self._path, self._mark, self._guard, self._waits = path, mark, guard, waits
        self._step = 1
        self._events: list[list[Any]] | None = None  # Each is a kind and a mark; an all-reduce adds bytes and its end.
        self._ended: list[tuple[int, list[list[Any]]]] = []
        self._threads = {threading.get_ident()}  # Those whose waiting holds up the step.
        self._undo = contextlib.ExitStack()

    def note(self, kind: str, *more: Any) -> list[Any]:
        if self._events is None or len(self._events) > _MAX_EVENTS:
            return []
        if kind == "backward":
            self._threads.add(threading.get_ident())
        self._events.append(event := [kind, self._mark(), *more])
        return event

    def end_step(self) -> None:
        if self._events is not None and self.note("end"):
            self._ended.append((self._step, self._events))
        self._step += 1
        if self._step == FIRST_STEP:
            self._install()
        self._events = [] if FIRST_STEP <= self._step <= LAST_STEP else None
        self.note("start")
        if self._step == LAST_STEP + 1 and not self._waits.needs_reduces:
            self._undo.close()
        self._write_passed()

    def finish(self) -> None:
        # A callback that runs on a backend's thread after Python has shut down would abort the process.
        deadline = time.monotonic() + _CALLBACK_SECONDS
        while self._write_passed() and time.monotonic() < deadline:
            time.sleep(0.002)
        self._undo.close()

    def _write_passed(self) -> bool:
        """Return whether any step still waits for a callback or for the device."""
        while self._ended:
            step, events = self._ended[0]
            marks = [mark for event in events for mark in event[1::2]]
            if not all(mark is not None and (isinstance(mark, float) or mark.query()) for mark in marks):
                if self._step <= step + LAST_STEP:
                    return True
            else:
                times = [
                    [round(seconds_between(events[0][1], part), 6) if n % 2 else part for n, part in enumerate(event)]
                    for event in events
                ]
                append_line(self._path, json.dumps({"step": step, "events": times}))
            self._ended.pop(0)
        return False

    def _install(self) -> None:
        operator, key = torch.ops.c10d.allreduce_.default, torch._C.DispatchKey.BackendSelect
        # Looked up now, where a torch that lacks them costs only the measurements.
        redispatch, below = operator.redispatch, torch._C._dispatch_keyset_full_after(key)
        begin, watch = self._guard(self._begin), self._guard(self._watch)

        def all_reduce(keys: Any, tensors: list[torch.Tensor], *arguments: Any, **keywords: Any) -> Any:
            noted: list[list[Any]] = []
            begin(noted, tensors)
            result = redispatch(keys & below, tensors, *arguments, **keywords)
            watch(noted, result)
            return result

        library = torch.library.Library("c10d", "IMPL")
        self._undo.callback(library._destroy)
        library.impl("allreduce_", torch.compiler.disable(all_reduce), key.name, with_keyset=True)
        for owner in (torch.distributed.Work, torch._C.Future):
            self._time_waits(owner)

    def _begin(self, noted: list[list[Any]], tensors: list[torch.Tensor]) -> None:
        self._waits.on_reduce()
        noted.append(self.note("reduce", sum(map(_bytes_in, tensors)), None))

    def _watch(self, noted: list[list[Any]], result: Any) -> None:
        (event,) = noted
        if not event:
            return

        def ended(_: object = None) -> None:
            event[3] = self._mark()

        try:
            future = torch.distributed.Work.unbox(result[1]).get_future()
        except (AttributeError, RuntimeError):  # NCCL returns no work for a call that is in order on the stream.
            ended()
        else:
            future.add_done_callback(self._guard(ended))

    def _time_waits(self, owner: Any) -> None:
        """A script's own collectives, or its hook's, may wait for the network where DDP would not."""
        original, note = owner.__dict__["wait"], self._guard(self.note)
        wait = owner.wait

        @functools.wraps(wait)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if threading.get_ident() not in self._threads:
                return wait(*arguments, **keywords)
            note("wait")
            try:
                return wait(*arguments, **keywords)
            finally:
                note("go")

        owner.wait = timed
        self._undo.callback(setattr, owner, "wait", original)
