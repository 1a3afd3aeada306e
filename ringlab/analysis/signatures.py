"""The one table of what texts in a rank's or a job's log mean."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    pattern: str
    advice: str = ""
    echo: bool = False  # What a rank says when another has died.
    kind: str | None = None
    cause: str | None = None  # Finer than the kind.
    only_when: str | None = None  # "isolated" for namespaces, "script" for a user's own command, "job" for its log.


SIGNATURES = (
    Signature(
        r"Connection (reset|closed) by (remote )?peer|Broken pipe|Socket (unexpectedly )?closed|Read error \["
        r"|Connection was likely closed|remote process exited|ncclRemoteError"
        r"|NCCL communicator was aborted|Failed to recv, got 0 bytes",
        echo=True,
    ),
    Signature(
        r"Network is unreachable|Temporary failure in name resolution|Name or service not known|ProxyError"
        r"|NameResolutionError|Could not resolve host|[Cc]ouldn't connect to|urlopen error|ConnectionRefusedError",
        "Local nodes have a network of their own, with no way to the internet or to this machine's services. "
        "Add cluster.isolate=false to reach them, at the price of the cap.",
        only_when="isolated",
    ),
    Signature(
        r"Timed out waiting \d+ms for (recv|send)|[Ww]atchdog caught collective",
        "It gave up waiting in a collective. With hang_timeout set below that wait, the run would dump every stack.",
        echo=True,
        kind="hang",
        cause="hang",
    ),
    Signature(
        r"op\.preamble\.length <= op\.nbytes|Received data size doesn't match|Detected mismatch between collectives",
        "The ranks were in different collectives: one has skipped a call, or made one that the others did not.",
    ),
    Signature(
        r"(CUDA|HIP|XPU) out of memory", "A GPU is out of memory. Lower the batch size.", kind="oom", cause="gpu_oom"
    ),
    Signature(
        r"DefaultCPUAllocator: (can't allocate|not enough) memory|^(\S+\.)?_?(Array)?MemoryError|std::bad_alloc",
        "The host refused it memory.",
        kind="oom",
        cause="host_oom",
    ),
    Signature(
        r"killed by signal: Bus error|insufficient shared memory"
        r"|unable to (write to file|allocate shared memory.*) </torch_"
        r"|No space left on device: '/dev/shm",
        "/dev/shm is full. Use fewer DataLoader workers, or give the node more of it.",
        cause="shm_full",
    ),
    Signature(
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing",
        "A disk is full, or a quota is used up. Make room, or choose another place with cluster.work_dir=PATH.",
        cause="disk_full",
    ),
    Signature(
        r"oom[-_]kill events?|Out Of Memory$|job killed: v?mem ",
        "The scheduler killed it for memory.",
        kind="oom",
        cause="host_oom",
    ),
    Signature(r"DUE TO TIME LIMIT|job killed: walltime", kind="timeout", cause="time_limit", only_when="job"),
    Signature(r"DUE TO (PREEMPTION|JOB REQUEUE)", kind="preempted", cause="preempted", only_when="job"),
    Signature(r"DUE TO NODE FAILURE", kind="node_lost", cause="node_lost", only_when="job"),
    Signature(r"CANCELLED AT \S+ (DUE to SIGNAL .* )?\*\*\*", kind="cancelled", only_when="job"),
    Signature(
        r"CPU binding outside of job step allocation",
        "srun inherited SLURM_CPU_BIND or its like from another step. Unset those before starting one yourself.",
    ),
    Signature(
        r"Unable to insert remote address into address vector",
        "Likely the EFA security group: it must allow all protocols from itself and to itself.",
    ),
    Signature(
        r"fi_domain.*-38|-38.*fi_domain|cxip_gen_auth_key failed",
        "Slingshot gave this step no CXI service, as happens to a step on one node. "
        "Add single_node_vni to the site's `slingshot` entry for this arrangement of steps.",
    ),
    Signature(
        r"VNI_NOT_FOUND",
        "The two steps are on different Slingshot VNIs, and endpoints talk only within one. They need "
        "--network=single_node_vni,job_vni and the wrapper that keeps the last entry of SLINGSHOT_VNIS.",
    ),
    Signature(
        r"Error configuring interconnect",
        "Slingshot could not give a second step a network on these nodes. Use layout=split-node; "
        "if it is that already, give each role one node.",
    ),
    Signature(r"no kernel image is available", "This torch build has no code for this GPU."),
    Signature(
        r"Duplicate GPU detected|Multiple Ranks are using the same GPU|invalid device ordinal",
        "Lower nproc to the node's GPUs, or use Gloo.",
    ),
    Signature(
        r"connect \[127\.0\.1\.1\]|Unable to find address for",
        "Gloo has the wrong interface. Leave GLOO_SOCKET_IFNAME alone, and use network.interface=NAME.",
    ),
    Signature(r"EADDRINUSE", "The port is taken. Use the MASTER_PORT that the rank is given."),
    Signature(r"invalid load key, 'v'", "That file is a git-lfs pointer. Run `git lfs install && git lfs pull`."),
    Signature(
        r"ModuleNotFoundError",
        "Ranks run under cluster.python, in a copy of the working directory without what git ignores.",
        only_when="script",
    ),
    Signature(
        r"\^M|\\r['\u2019]",
        "A script has Windows line ends (CRLF). Convert it with `dos2unix FILE`, "
        "and keep it so with `*.sh text eol=lf` in .gitattributes.",
        only_when="script",
    ),
    Signature(
        r"cannot execute: required file not found",
        "The interpreter in that file's #! line does not exist on the node, or the line ends in CRLF.",
    ),
)


def matching(text: str, conditions: set[str]) -> list[Signature]:
    return [s for s in SIGNATURES if s.only_when in (None, *conditions) and re.search(s.pattern, text, re.MULTILINE)]
