"""What the deploys ask of the host that pyinfra is working on.

pyinfra runs an operation's body twice: once to list the changes, and again when its turn comes. So what an
earlier operation may change must be asked inside the body, and never at a deploy's top level.
"""

import contextlib
import shlex
from collections.abc import Callable, Generator, Iterator
from typing import Any

from pyinfra import host, logger
from pyinfra.api.command import FunctionCommand, PyinfraCommand, StringCommand
from pyinfra.api.host import Host
from pyinfra.api.state import State

from ringlab.clusters.agent import Agent, local_agent
from ringlab.clusters.ssh.connection import ssh_agent
from ringlab.errors import RinglabError
from ringlab.infra.inventory import CONTROLLER, described, target_of

Commands = Generator[PyinfraCommand | str, None, None]

# A non-login shell, and sudo's, may lack the folders of mkfs and visudo.
_PATH = "PATH=$PATH:/usr/sbin:/sbin; "


def is_controller() -> bool:
    return host.name == CONTROLLER


def may_change_system() -> bool:
    wanted = described().plan.setup.system
    return not is_controller() if wanted is None else wanted


def script(text: str, *arguments: object) -> str:
    """Return a command that stops at its first failure. The arguments are $1, $2 and so on, and stay text."""
    return shlex.join(["sh", "-ec", _PATH + text, "sh", *map(str, arguments)])


def ask(text: str, *arguments: object, root: bool = False) -> str | None:
    """Run a script that changes nothing. Return what it printed, or None if it failed."""
    done, output = host.run_shell_command(StringCommand(script(text, *arguments)), **(as_root() if root else {}))
    return output.stdout if done else None


def holds(text: str, *arguments: object, root: bool = False) -> bool:
    return ask(text, *arguments, root=root) is not None


def login_name() -> str:
    if "ringlab_user" not in host.connector_data:
        host.connector_data["ringlab_user"] = ask("id -un")
    return str(host.connector_data["ringlab_user"])


def as_root() -> dict[str, Any]:
    """Return an operation's arguments. A bare host may have a root login and no sudo."""
    return {"_sudo": login_name() != "root"}


def say(message: str) -> None:
    logger.info(f"{host.print_prefix}{message}")


def warn(message: str) -> None:
    """Show a warning once, although the operation's body runs twice."""
    if message not in (shown := host.connector_data.setdefault("ringlab_warnings", set())):
        shown.add(message)
        logger.warning(f"{host.print_prefix}{message}")


def call(action: Callable[[], None]) -> FunctionCommand:
    """Return a command that runs on the controller. An error of ours fails this host, without a traceback."""

    def run(state: State, host: Host) -> bool:
        try:
            action()
        except RinglabError as error:
            for line in str(error).splitlines():
                logger.error(f"{host.print_prefix}{line}")
            return False
        return True

    return FunctionCommand(run, (), {})


def fail(message: str) -> FunctionCommand:
    def refuse() -> None:
        raise RinglabError(message)

    return call(refuse)


@contextlib.contextmanager
def agent() -> Iterator[Agent]:
    python = described().plan.cluster.python
    with contextlib.closing(local_agent(python) if is_controller() else ssh_agent(target_of(host.name), python)) as own:
        yield own
