"""Words a plan as the command line of one of our payloads."""

import dataclasses
import json
import os

from ringlab.plan import Plan

_TEXT = "input.txt"
_STEP = "step.json"


def shipped_inputs(plan: Plan) -> dict[str, str | bytes]:
    """Map the name of each file that travels with a payload to its path here, or to its content."""
    if plan.replay:
        return {_STEP: json.dumps(dataclasses.asdict(plan.replay.step)).encode()}
    return {_TEXT: plan.data.file} if plan.training and plan.data.file else {}


def payload_arguments(plan: Plan, data_path: str | None) -> list[str]:
    """`data_path` is where this node keeps the data set. A user's own command gets nothing."""
    options: dict[str, object] = {}
    if training := plan.training:
        options = {
            "model": training.model.architecture,
            "optimizer": training.model.optimizer,
            **(training.shape or {}),
        }
        options |= {"layout": plan.data.layout, "data_path": _data_paths(plan, data_path), "device": plan.device}
        options |= {**dataclasses.asdict(training.train), "bucket_size": None, "bucket_bytes": training.bucket_bytes}
    elif plan.allreduce:
        options = {
            "size_bytes": plan.allreduce.sizes_bytes,
            "timings": plan.allreduce.timings,
            "device": plan.device,
        }
    elif replay := plan.replay:
        options = {"step": _STEP, "steps": replay.steps, "buffer_bytes": replay.trace.buffer_bytes}
        options |= {"compression": replay.compression, "device": plan.device}
    listed = {
        name: value if isinstance(value, list) else [value] for name, value in options.items() if value is not None
    }
    return [f"--{name.replace('_', '-')}={item}" for name, items in listed.items() for item in items]


def _data_paths(plan: Plan, data_path: str | None) -> list[str]:
    if not data_path:
        return list(shipped_inputs(plan))
    return [os.path.join(data_path, name) for name in plan.data.files] if plan.data.layout == "text" else [data_path]
