"""Turns settings into a plan: plain, checked data that says what to run and where."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringlab.command.parse import Command, parse_command
from ringlab.config.checks import check_settings
from ringlab.config.schema import Composed, DataSettings, HardwareSettings, Settings, SetupSettings
from ringlab.config.units import parse_duration, parse_rate, parse_size
from ringlab.places import ClusterPlan, ContainerPlan, on_controller, plan_cluster, plan_container
from ringlab.workloads import AllReduce, Replay, Training, plan_allreduce, plan_replay, plan_training, training_data

_PAYLOADS = {
    "train": Command(("-m", "payloads.train"), True, "train", needs_torch=True, preload=("torch", "torch._dynamo")),
    "allreduce": Command(("-m", "payloads.allreduce"), True, "allreduce", needs_torch=True, preload=("torch",)),
    "mimic": Command(("-m", "payloads.mimic"), True, "mimic", needs_torch=True, preload=("torch", "torch._dynamo")),
}


@dataclass(frozen=True)
class Role:
    """A command with a rank space of its own."""

    name: str
    command: Command
    nodes: tuple[int, ...]
    nproc: int | None  # None until the nodes' GPUs have been counted.


@dataclass(frozen=True)
class Plan:
    name: str
    cluster: ClusterPlan
    roles: tuple[Role, ...]
    training: Training | None
    allreduce: AllReduce | None
    replay: Replay | None
    data: DataSettings  # Without a name if the ranks need none of ours.
    container: ContainerPlan | None
    setup: SetupSettings
    hardware: HardwareSettings
    rate_bps: int | None
    line_rate_bps: int | None
    transport: str
    efa: bool
    interface: str | None
    preferred_interface: str | None
    subnet: str | None
    env: dict[str, str]
    launcher: str
    probe: bool
    timeout_seconds: float | None
    hang_timeout_seconds: float | None
    startup_timeout_seconds: float
    peer_timeout_seconds: float
    workdir: str
    code_dir: str | None  # What is shipped; None for a payload of ours.
    snapshot_limit_bytes: int
    archive_dir: str
    config: dict[str, Any]
    notes: tuple[str, ...] = ()
    device: str | None = None  # cuda, xpu or cpu, once the nodes have been surveyed.
    sweep: dict[str, Any] | None = None  # Its place in one.
    rerun_of: str | None = None

    @property
    def nodes(self) -> int:
        return len(self.cluster.hosts)

    @property
    def synthetic(self) -> bool:
        return self.data.name == "synthetic"

    @property
    def world_size(self) -> int | None:
        """Count the ranks of all roles."""
        sizes = [len(role.nodes) * role.nproc for role in self.roles if role.nproc]
        return sum(sizes) if len(sizes) == len(self.roles) else None

    @property
    def why_not_capped(self) -> str | None:
        """Say why the cap that was asked for will not be applied."""
        if self.rate_bps and self.nodes == 1:
            return "one node sends nothing over the network, so this run is a baseline for any cap"
        if self.rate_bps and self.cluster.kind == "local" and not self.cluster.isolate:
            return f"the nodes share loopback ({self.cluster.loopback_reason})"
        return None

    @property
    def shapes(self) -> bool:
        return self.rate_bps is not None and not self.why_not_capped

    @property
    def python(self) -> str:
        return self.roles[0].command.interpreter or self.cluster.python

    def ranks_on(self, node: int) -> int:
        return sum(role.nproc or 0 for role in self.roles if node in role.nodes)

    def spawn_reason(self, role: Role) -> str | None:
        return "launcher=spawn was asked for" if self.launcher == "spawn" else role.command.spawn_reason

    def noting(self, *notes: str) -> "Plan":
        return dataclasses.replace(self, notes=(*self.notes, *notes))


def make_plan(composed: Composed, workdir: Path, runs: bool = True, code_dir: Path | None = None) -> Plan:
    """A plan that never `runs` is for a command that looks after the nodes, and has no use for a workload."""
    settings = check_settings(composed.settings)
    payload = settings.payload if runs and not settings.command else None
    cluster = plan_cluster(settings, composed.given, workdir)
    own_command = runs and settings.command
    command = parse_command(settings.command, code_dir or workdir) if own_command else _PAYLOADS[payload or "train"]
    training = plan_training(settings) if payload == "train" else None
    data = _plan_data(settings, workdir, training, wanted=not runs or "data" in composed.choices)
    replay = plan_replay(settings, workdir) if payload == "mimic" else None
    default_name = (
        f"{settings.model.name}_{data.name}" if training else f"replay_{replay.trace.name}" if replay else command.name
    )
    experiment = None if "model" in composed.choices or data.file else composed.choices.get("exp")
    name = settings.name or experiment or default_name
    nodes = len(cluster.hosts)
    return Plan(
        name=name,
        cluster=cluster,
        roles=(Role("default", command, tuple(range(nodes)), settings.nproc),),
        training=training,
        allreduce=plan_allreduce(settings) if payload == "allreduce" else None,
        replay=replay,
        data=data,
        container=plan_container(settings, command.interpreter),
        setup=settings.setup,
        hardware=settings.hardware,
        rate_bps=_optional_rate("bw", settings.bw),
        line_rate_bps=_optional_rate("network.line_rate", settings.network.line_rate)
        or _optional_rate("hardware.line_rate", settings.hardware.line_rate),
        transport=settings.network.transport,
        efa=settings.network.efa,
        interface=settings.network.interface,
        preferred_interface=settings.network.preferred_interface,
        subnet=settings.network.subnet,
        env=settings.env,
        launcher=settings.launcher,
        probe=settings.probe,
        timeout_seconds=_optional_duration("timeout", settings.timeout),
        hang_timeout_seconds=_optional_duration("hang_timeout", settings.hang_timeout),
        startup_timeout_seconds=parse_duration("startup_timeout", settings.startup_timeout),
        peer_timeout_seconds=parse_duration("peer_timeout", settings.peer_timeout),
        workdir=str(workdir),
        code_dir=str(code_dir or workdir) if own_command else None,
        snapshot_limit_bytes=parse_size("snapshot_limit", settings.snapshot_limit),
        archive_dir=on_controller(settings.archive_dir, workdir),
        config={**dataclasses.asdict(settings), "name": name, "nodes": nodes},
        notes=_notes(composed, payload, replay),
    )


def _notes(composed: Composed, payload: str | None, replay: Replay | None) -> tuple[str, ...]:
    readers = {
        "train": ("train.", "model."),
        "allreduce": ("allreduce.",),
        "mimic": ("train.steps", "trace", "step_time", "compression"),
    }
    anyones = tuple(key for keys in readers.values() for key in keys)
    idle = [
        k for k in composed.overridden if k.startswith(anyones) and not k.startswith(readers.get(payload or "", ()))
    ]
    notes = [f"This run makes no use of {', '.join(idle)}."] * bool(idle)
    if replay and replay.trace.of_tensors and not replay.step_seconds:
        notes.append(
            "This trace has only the backward pass, and so has this replay. step_time=TIME adds the rest of a step."
        )
    return tuple(notes)


def _optional_rate(key: str, text: str | None) -> int | None:
    return None if text is None else parse_rate(key, text)


def _optional_duration(key: str, text: str | None) -> float | None:
    return None if text is None else parse_duration(key, text)


def _plan_data(settings: Settings, workdir: Path, training: Training | None, wanted: bool) -> DataSettings:
    data = settings.data if wanted else DataSettings(root=settings.data.root)
    data = training_data(settings, training, workdir) if training else data
    return (
        dataclasses.replace(data, root=on_controller(data.root, workdir)) if settings.cluster.kind == "local" else data
    )
