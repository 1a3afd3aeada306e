"""Every config key, with its type and default. Rates, sizes and durations stay text until the plan."""

from dataclasses import dataclass, field


@dataclass
class ModelSettings:
    name: str | None = None
    lr: float = 0.1  # For a global batch of 256.
    min_batch_size: int = 1


@dataclass
class DataSettings:
    name: str | None = None
    root: str = "~/data"
    folder: str = ""
    files: list[str] = field(default_factory=list)
    url: str | None = None
    epochs: int = 1
    batch_size: int = 64


@dataclass
class TrainSettings:
    steps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    momentum: float = 0.9
    weight_decay: float = 5e-4
    augment: bool = True
    seed: int = 0
    workers: int | None = None
    eval_samples: int | None = None
    save_model: bool | None = None


@dataclass
class HardwareSettings:
    name: str = "custom"
    device: str = "auto"
    gpus: int | None = None
    line_rate: str | None = None
    cpu_steps: int | None = None
    cpu_batch_size: int | None = None
    cpu_eval_samples: int | None = None


@dataclass
class NetworkSettings:
    transport: str = "tcp"
    line_rate: str | None = None
    interface: str | None = None
    subnet: str | None = None


@dataclass
class ClusterSettings:
    kind: str | None = None
    hardware: str = "auto"  # The profile that it brings, unless another is chosen.
    nodes: int | None = None
    isolate: bool = True
    hosts: list[str] = field(default_factory=list)
    ssh_config: str | None = None
    python: str | None = None
    work_dir: str = "~/.ringlab/runs"


@dataclass
class Settings:
    name: str | None = None
    nodes: int | None = None
    nproc: int | None = None
    bw: str | None = None
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    launcher: str = "fork"
    probe: bool = True
    timeout: str | None = None
    hang_timeout: str | None = None
    startup_timeout: str = "30m"
    peer_timeout: str = "60s"
    snapshot_limit: str = "1GiB"
    archive_dir: str = "log_archives"
    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    hardware: HardwareSettings = field(default_factory=HardwareSettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


@dataclass(frozen=True)
class Composed:
    settings: Settings
    choices: dict[str, str]  # The groups chosen on the command line.
    overridden: tuple[str, ...]  # The keys set on the command line.
