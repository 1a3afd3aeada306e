"""Times how long a rank waits for DDP: communication that computing did not hide."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .samples import tensors_in

Span = tuple[Any, Any]  # Two times on the host, or two device events.


class Waits:
    """DDP waits for its buckets in a callback that it queues when the backward pass is nearly done.

    Callbacks run in order. Ours, queued as the pass starts, runs just before it, and one that ours queues just after.
    """

    def __init__(self, mark: Callable[[], Any], guard: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
        self._mark, self._guard = mark, guard
        self._spans: list[Span] | None = None  # None until there is a model to wait for.
        self._began: Any = None
        self._armed = False

    def begin(self) -> None:
        self._began = self._mark()

    def end(self, *_: object) -> None:
        # A script that never steps must not make the list grow for ever.
        self._spans = [*(self._spans or [])[-1000:], (self._began, self._mark())]

    def watch_backward(self, output: Any) -> None:
        self._armed = True
        for tensor in tensors_in(output):
            if tensor.grad_fn is not None:
                tensor.register_hook(self._guard(self._on_backward))

    def _queue(self, callback: Callable[[], None]) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._guard(callback))

    def _on_backward(self, _gradient: object) -> None:
        if self._armed:
            self._armed = False
            self._queue(self._on_last_gradient)

    def _on_last_gradient(self) -> None:
        self.begin()
        self._queue(self.end)

    def take(self) -> list[Span] | None:
        spans, self._spans = self._spans, None if self._spans is None else []
        return spans


def seconds_in(spans: list[Span] | None) -> float | None:
    """Device events must have passed. Before the first step, the two clocks may be mixed."""
    if spans is None:
        return None
    on_host = [end - start for start, end in spans if isinstance(start, float) and isinstance(end, float)]
    on_device = [
        start.elapsed_time(end) / 1000 for start, end in spans if hasattr(start, "query") and hasattr(end, "query")
    ]
    return float(sum(on_host + on_device))
