"""Makes the local cluster's nodes: a network namespace each, joined by a bridge that has no way out.

It is started inside a namespace of its own, and nothing that it makes has a name outside. When the last
process ends, the kernel takes it all away.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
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
_CLONE_NEWUTS, _CLONE_NEWNET = 0x04000000, 0x40000000
# A node waits for a line that says it is plugged in, gives the rest to `ip`, and becomes the supervisor.
_NODE_SCRIPT = 'read -r _ && "$0" -batch - && exec "$@"'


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


def _name_the_nodes(folder: NodeFolder, count: int) -> bool:
    """Give the addresses names in this mount namespace, or c10d warns about every peer."""
    names = "".join(
        f"{node_address(index)} node{index}\n::ffff:{node_address(index)} node{index}-ipv6\n" for index in range(count)
    )
    hosts = folder.root / "hosts"
    hosts.write_text(names + read_text("/etc/hosts"))
    return run_tool(["mount", "--bind", str(hosts), "/etc/hosts"]).returncode == 0


def _move_out(hostname: str | None) -> None:
    if ctypes.CDLL(None).unshare(_CLONE_NEWUTS | _CLONE_NEWNET):
        raise OSError
    if hostname:
        with contextlib.suppress(OSError):
            socket.sethostname(hostname)


def _start_node(folder: NodeFolder, hostname: str | None) -> subprocess.Popen[bytes]:
    shell = [str(find_tool("sh")), "-c", _NODE_SCRIPT, str(find_tool("ip"))]
    try:
        with (folder.archive / "supervisor.log").open("ab") as log:
            return subprocess.Popen(
                [*shell, *module_command("supervisor"), str(folder.root)],
                cwd=folder.runtime,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                close_fds=False,  # The supervisors inherit the locks that show the run to be alive.
                preexec_fn=functools.partial(_move_out, hostname),
            )
    except subprocess.SubprocessError as error:
        raise NodeError("cannot make another network namespace; see the sysctl user.max_net_namespaces") from error


def _run_hub(folders: list[NodeFolder]) -> None:
    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: processes.send_signal([n.pid for n in nodes], signal.SIGTERM))
    nodes: list[subprocess.Popen[bytes]] = []
    try:
        named, cables = _name_the_nodes(folders[0], len(folders)), _BRIDGE
        for index, folder in enumerate(folders):
            nodes.append(node := _start_node(folder, f"node{index}" if named else None))
            cables += f"link add port{index} up master hub type veth peer name {INTERFACE} netns {node.pid}\n"
        _ip(cables)
        for index, node in enumerate(nodes):
            assert node.stdin
            address = f"address add {node_address(index)}/24 dev {INTERFACE}"
            node.stdin.write(f"plugged in\nlink set lo up\n{address}\nlink set {INTERFACE} up\n".encode())
            node.stdin.close()
        waiting = {node.pid for node in nodes}
        while waiting:
            waiting.discard(os.wait()[0])
    finally:
        processes.kill_all(processes.descendants)
        list(processes.reap())


if __name__ == "__main__":
    try:
        _run_hub([NodeFolder(Path(path)) for path in sys.argv[1:]])
    except NodeError as error:
        sys.exit(str(error))
