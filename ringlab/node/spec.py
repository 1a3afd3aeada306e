"""One node's share of a plan: everything that its supervisor is told."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RoleSpec:
    """The ranks of one role that run on this node."""

    name: str
    subfolder: str  # Under the node's archive; empty when the plan has one role.
    argv: list[str]
    launcher: str
    launcher_reason: str | None
    preload: list[str]  # What the fork server imports.
    search_folder: str  # What the interpreter will put in sys.path[0], relative to the code.
    nproc: int
    group_rank: int
    group_size: int
    master_address: str

    @property
    def ranks(self) -> range:
        return range(self.group_rank * self.nproc, (self.group_rank + 1) * self.nproc)


@dataclass(frozen=True)
class NodeSpec:
    run_id: str
    index: int
    nodes: int
    roles: list[RoleSpec]
    env: dict[str, str]
    env_defaults: dict[str, str]  # Set only where the node's own environment has no value.
    python_folder: str | None
    probe: bool
    interface: str
    rate_bps: int | None
    gpu_uuids: list[str]
    link_address: str
    link_port: int
    link_secret: str
    secrets: list[str]
    timeout_seconds: float | None
    hang_timeout_seconds: float | None
    startup_timeout_seconds: float
    peer_timeout_seconds: float
    container: dict[str, Any] | None = None  # The fields of a Container.
    container_python: str | None = None
    origin_seconds: float = 0.0  # When the command was given, on this node's monotonic clock.


def spec_from_data(data: dict[str, Any]) -> NodeSpec:
    return NodeSpec(**{**data, "roles": [RoleSpec(**role) for role in data["roles"]]})


@dataclass(frozen=True)
class Ending:
    """Why a run stopped, as the supervisors tell each other."""

    cause: str  # finished, rank, cancel, timeout, hang, setup or node_lost
    node: int | None = None
    role: str | None = None
    rank: int | None = None
    message: str = ""
