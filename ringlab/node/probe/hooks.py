"""Where the probe meets torch: rendezvous, data loaders, DDP's forward and the optimiser's step."""

from __future__ import annotations

import atexit
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..journal import Journal
from ..torchrun.setting import VARIABLE, read_setting
from .recorder import Recorder
from .samples import SampleCounter, is_batch_first
from .steps import StepWriter, device_clock
from .waits import Waits

_DDP = torch.nn.parallel.DistributedDataParallel


class Probe:
    def __init__(self, journal: Journal, stem: str) -> None:
        self._journal = journal
        self._steps = StepWriter(f"{stem}.csv", journal.now)
        self._samples = SampleCounter()
        self._traffic_path = f"{stem}.traffic.jsonl"
        self._recorder: Recorder | None = None
        self._waits = Waits(self._steps.mark, self._guard, lambda kind: self._recorder and self._recorder.note(kind))
        self._pid: int | None = os.getpid()  # None once the probe has failed.
        self._marked: set[str] = set()
        self._optimizer: weakref.ref[Any] | None = None
        self._step_depth = 0
        self._input_wait_seconds = 0.0
        self._has_model = False

    def attach(self) -> None:
        self._mark("torch_imported")
        if torch.distributed.is_available():
            self._wrap(torch.distributed, "init_process_group", self._on_rendezvous, self._on_joined)
            torch.distributed.distributed_c10d.init_process_group = torch.distributed.init_process_group
            self._wrap(_DDP, "__init__", after=self._on_model)
        self._wrap(torch.optim.Optimizer, "__init__", after=self._on_optimizer)
        self._wrap(_BaseDataLoaderIter, "__init__", after=self._on_loader)
        self._wrap(_BaseDataLoaderIter, "__next__", after=self._on_batch)
        atexit.register(self._guard(self._finish))

    def _finish(self) -> None:
        self._steps.finish()
        if self._recorder:
            self._recorder.finish()

    def _guard(self, observer: Callable[..., object]) -> Callable[..., None]:
        """Keep an observer's errors from the script, and keep it quiet in the script's forked children."""

        def guarded(*arguments: Any, **keywords: Any) -> None:
            if self._pid != os.getpid():
                return
            try:
                observer(*arguments, **keywords)
            except Exception as error:
                # What a signal handler of the script raises in here is the script's, not ours.
                if _raised_by_script(error):
                    raise
                self._pid = None
                self._journal.record("probe_failed", message=repr(error))

        return guarded

    def _wrap(
        self,
        owner: object,
        name: str,
        before: Callable[[], None] | None = None,
        after: Callable[..., None] | None = None,
    ) -> None:
        """Observe a function. `after` gets the time of the call, its result and its positional arguments."""
        original, now = getattr(owner, name), self._journal.now
        before, after = before and self._guard(before), after and self._guard(after)

        @functools.wraps(original)
        def observed(*arguments: Any, **keywords: Any) -> Any:
            if before:
                before()
            called_at = now()
            result = original(*arguments, **keywords)
            if after:
                after(called_at, result, *arguments)
            return result

        setattr(owner, name, observed)

    def _mark(self, event: str, **fields: object) -> None:
        if event not in self._marked:
            self._marked.add(event)
            self._journal.record(event, **fields)

    def _on_rendezvous(self) -> None:
        self._mark("rendezvous_started")
        # This process is in the planned world, so a torchrun that it starts is a job of its own.
        if VARIABLE in os.environ:
            if os.environ.get("PYTHON_EXEC") == read_setting().stand_in:
                del os.environ["PYTHON_EXEC"]
            del os.environ[VARIABLE]

    def _on_joined(self, *_: object) -> None:
        self._mark("rendezvous_ended", backend=str(torch.distributed.get_backend()))

    def _on_model(self, _called_at: float, _result: None, model: Any, *_: object) -> None:
        if self._has_model:
            return
        self._has_model = True
        parameters = list(model.parameters())
        self._mark(
            "model_wrapped",
            parameters=sum(p.numel() for p in parameters),
            gradient_bytes=sum(p.numel() * p.element_size() for p in parameters if p.requires_grad),
            buffer_bytes=sum(b.numel() * b.element_size() for b in model.buffers())
            * bool(model.will_sync_module_buffers()),
        )
        self._recorder = Recorder(self._traffic_path, self._steps.mark, self._guard, self._waits)
        self._samples.batch_first = is_batch_first(model)
        # On the class, since a hook on the model would be pickled and copied along with it. DDP calls this
        # method outside the graphs that torch.compile makes.
        original: Callable[..., Any] = _DDP._pre_forward
        watched, observe = weakref.ref(model), self._guard(self._on_forward)

        @functools.wraps(original)
        def pre_forward(ddp: Any, *inputs: Any, **keywords: Any) -> Any:
            if ddp is watched():
                observe(inputs, keywords)
            return original(ddp, *inputs, **keywords)

        _DDP._pre_forward = torch.compiler.disable(pre_forward)  # type: ignore[method-assign]
        self._wrap(_DDP, "_sync_buffers", self._waits.begin, self._waits.end)
        self._wrap(_DDP, "_post_forward", after=self._on_output)
        _DDP._post_forward = torch.compiler.disable(_DDP._post_forward)  # type: ignore[method-assign]

    def _on_output(self, _called_at: float, output: Any, model: Any, *_: object) -> None:
        if torch.is_grad_enabled() and model.require_backward_grad_sync:
            self._waits.watch_backward(output)

    def _on_forward(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if torch.is_grad_enabled():
            if "forward_started" not in self._marked:
                self._mark("forward_started")
                self._steps.restart_first_step()
            self._samples.count_forward([inputs, keywords])

    def _on_optimizer(self, *_: object) -> None:
        if "optimizer_built" in self._marked:
            return
        self._mark("optimizer_built")
        self._steps.restart_first_step()
        # Not sooner: this imports torch._dynamo, which building an optimiser has just done anyway.
        register_optimizer_step_pre_hook(torch.compiler.disable(self._guard(self._before_step)))
        register_optimizer_step_post_hook(torch.compiler.disable(self._guard(self._after_step)))

    def _on_loader(self, _called_at: float, _result: None, iterator: Any, loader: Any = None) -> None:
        self._samples.watch_loader(iterator, loader)

    def _on_batch(self, called_at: float, batch: Any, iterator: Any) -> None:
        if torch.is_grad_enabled():
            self._input_wait_seconds += self._journal.now() - called_at
            self._samples.count_batch(iterator, batch)
            if "first_batch" not in self._marked and "forward_started" not in self._marked:
                self._mark("first_batch")
                self._steps.restart_first_step()

    def _before_step(self, optimizer: Any, *_: object) -> None:
        # The first optimiser to step is the one that counts, for as long as the script keeps it.
        if self._optimizer is None or self._optimizer() is None:
            self._optimizer, self._step_depth = weakref.ref(optimizer), 0
            self._steps.use_device(device_clock(optimizer))
        if self._optimizer() is optimizer:
            self._step_depth += 1

    def _after_step(self, optimizer: Any, *_: object) -> None:
        if self._optimizer and self._optimizer() is optimizer:
            self._step_depth -= 1
            if self._step_depth <= 0:  # A subclass that calls super().step() passes here twice.
                self._steps.end_step(self._samples.take(), self._input_wait_seconds, self._waits.take())
                self._input_wait_seconds = 0.0
                if self._recorder:
                    self._recorder.end_step()


def _raised_by_script(error: Exception) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_globals.get("__name__") == "__main__"
