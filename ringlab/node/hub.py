"""Makes the local cluster's nodes: a network namespace each, joined by a bridge that has no way out.

It is started inside a namespace of its own, and nothing that it makes has a name outside. When the last
process ends, the kernel takes it all away.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from . import cap, processes
from .errors import NodeError
from .folder import NodeFolder
from .tools import complaint, find_tool, module_command, read_text, run_tool

INTERFACE = "eth0"
MAX_NODES = 128

_NAMESPACES = ["--net", "--mount", "--uts"]
_AS_USER = ["--user", "--map-current-user", "--keep-caps"]
_BRIDGE = "link add hub type bridge\nlink set hub up\n"


def node_address(index: int) -> str:
    return f"198.18.0.{index + 1}"


def find_isolation() -> list[str]:
    """Try everything that a capped run needs in a throw-away namespace; return the command that made it."""
    trial = [
        ["ip", "link", "add", "hub", "type", "bridge"],
        ["ip", "link", "add", "port0", "master", "hub", "type", "veth", "peer", "name", INTERFACE],
        ["tc", "qdisc", "add", "dev", INTERFACE, "root", *cap.tbf_arguments(10**9)],
    ]
    if sys.platform != "linux":
        raise NodeError("this system has no network namespaces")
    tools = {name: find_tool(name) for name in ("unshare", "ip", "tc")}
    if missing := [name for name, path in tools.items() if not path]:
        raise NodeError(f"{' and '.join(missing)} not found")
    script = " && ".join(f'"${step[0]}" {" ".join(step[1:])}' for step in trial)
    # Root tries without a user namespace first: inside one it could not read other users' files.
    for flags in [[], _AS_USER] if os.geteuid() == 0 else [_AS_USER]:
        prefix = [str(tools["unshare"]), *flags, *_NAMESPACES]
        result = run_tool([*prefix, "sh", "-c", script], env={name: str(path) for name, path in tools.items()})
        if result.returncode == 0:
            return prefix
    raise NodeError(complaint(result))


def _ip(commands: str) -> None:
    result = run_tool(["ip", "-batch", "-"], stdin=commands)
    if result.returncode:
        raise NodeError(f"cannot make the local network: {complaint(result)}")


def _name_the_nodes(folder: NodeFolder, count: int) -> None:
    """Give the addresses names in this mount namespace, or c10d warns about every peer."""
    names = "".join(
        f"{node_address(index)} node{index}\n::ffff:{node_address(index)} node{index}-ipv6\n" for index in range(count)
    )
    hosts = folder.root / "hosts"
    hosts.write_text(names + read_text("/etc/hosts"))
    run_tool(["mount", "--bind", str(hosts), "/etc/hosts"])


def _run_hub(paths: list[str]) -> None:
    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: processes.send_signal([n.pid for n in nodes], signal.SIGTERM))
    nodes: list[subprocess.Popen[bytes]] = []
    try:
        _name_the_nodes(NodeFolder(Path(paths[0])), len(paths))
        for index, path in enumerate(paths):
            folder = NodeFolder(Path(path))
            with (folder.archive / "supervisor.log").open("ab") as log:
                command = [
                    str(find_tool("unshare")),
                    "--net",
                    "--uts",
                    *module_command("hub"),
                    "--node",
                    str(index),
                    path,
                ]
                # The supervisors inherit the locks that show the run to be alive.
                pipes = subprocess.PIPE
                nodes.append(
                    subprocess.Popen(
                        command, cwd=folder.runtime, stdin=pipes, stdout=pipes, stderr=log, close_fds=False
                    )
                )
        cables = _BRIDGE
        for index, node in enumerate(nodes):
            assert node.stdout
            node.stdout.readline()  # It is in its own namespace now.
            cables += f"link add port{index} up master hub type veth peer name {INTERFACE} netns {node.pid}\n"
        _ip(cables)
        for node in nodes:
            assert node.stdin
            node.stdin.write(b"plugged in\n")
            node.stdin.close()
        waiting = {node.pid for node in nodes}
        while waiting:
            waiting.discard(os.wait()[0])
    finally:
        processes.kill_all(processes.descendants)
        list(processes.reap())


def _run_node(index: int, path: str) -> None:
    print(flush=True)
    if not sys.stdin.readline():
        return
    os.dup2(2, 1)
    _ip(f"link set lo up\naddress add {node_address(index)}/24 dev {INTERFACE}\nlink set {INTERFACE} up\n")
    if f"node{index}\n" in read_text("/etc/hosts"):
        with contextlib.suppress(OSError):
            socket.sethostname(f"node{index}")
    os.execv(sys.executable, [*module_command("supervisor"), path])


if __name__ == "__main__":
    try:
        if sys.argv[1] == "--node":
            _run_node(int(sys.argv[2]), sys.argv[3])
        else:
            _run_hub(sys.argv[1:])
    except NodeError as error:
        sys.exit(str(error))
