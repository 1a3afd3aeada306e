"""The one table of what texts in a rank's log mean."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    pattern: str
    advice: str = ""
    echo: bool = False  # What a rank says when another has died.
    kind: str | None = None
    only_when: str | None = None  # "isolated" for namespaces, "script" for a user's own command.


SIGNATURES = (
    Signature(
        r"Connection (reset|closed) by (remote )?peer|Broken pipe|Socket (unexpectedly )?closed|Read error \["
        r"|Connection was likely closed|remote process exited|ncclRemoteError|[Ww]atchdog caught collective"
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
    Signature(r"CUDA out of memory", "Lower the batch size.", kind="oom"),
    Signature(r"killed by signal: Bus error|insufficient shared memory", "/dev/shm is full."),
    Signature(r"no kernel image is available", "This torch build has no code for this GPU."),
    Signature(r"Duplicate GPU detected|invalid device ordinal", "Lower nproc to the node's GPUs, or use Gloo."),
    Signature(
        r"connect \[127\.0\.1\.1\]|Unable to find address for",
        "Gloo has the wrong interface. Leave GLOO_SOCKET_IFNAME alone, and use network.interface=NAME.",
    ),
    Signature(r"EADDRINUSE", "The port is taken. Use the MASTER_PORT that the rank is given."),
    Signature(r"invalid load key, 'v'", "That file is a git-lfs pointer. Run `git lfs install && git lfs pull`."),
    Signature(
        r"FileNotFoundError: .*: '[^/]|ModuleNotFoundError",
        "Ranks run in a copy of the working directory without what .gitignore lists, under cluster.python.",
        only_when="script",
    ),
)


def matching(text: str, conditions: set[str]) -> list[Signature]:
    return [s for s in SIGNATURES if s.only_when in (None, *conditions) and re.search(s.pattern, text)]
