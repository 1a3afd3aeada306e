"""The NVIDIA driver that fits the GPUs, and the reboot that loads it. A driver that works is left alone."""

from pyinfra.api import operation
from pyinfra.operations import server

from ringlab.errors import Refusal
from ringlab.infra import apt
from ringlab.infra.gpus import LIST_PCI, driver_packages, read_pci
from ringlab.infra.host import (
    Commands,
    agent,
    as_root,
    ask,
    call,
    fail,
    holds,
    is_controller,
    may_change_system,
    script,
)
from ringlab.infra.inventory import described

REBOOT_SECONDS = 1200  # The large EC2 types take many minutes.
# Debian keeps the driver outside `main`.
ENABLE_NON_FREE = """
for file in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
    for part in contrib non-free non-free-firmware; do
        [ ! -f "$file" ] || sed -Ei "/^(deb .*debian.* main|Components:)/{/ $part( |\\$)/!s/ main/ main $part/}" "$file"
    done
done
"""


def driver_works() -> bool:
    return holds("nvidia-smi -L | grep -q '^GPU'")


def check_idle() -> None:
    with agent() as node:
        if runs := node.call("running_here"):
            raise Refusal(f"the NVIDIA driver needs a reboot, which would kill {', '.join(runs)}.\nTry again later.")


@operation()
def driver() -> Commands:
    gpus = read_pci(ask(LIST_PCI) or "")
    if not gpus.devices or driver_works():
        return
    distribution = "ubuntu" if holds("grep -Eq '^ID(_LIKE)?=.*ubuntu' /etc/os-release") else "debian"
    try:
        packages = driver_packages(gpus, distribution, str(ask("uname -r")))
    except Refusal as error:
        yield fail(str(error))
        return
    if distribution == "debian":
        yield script(ENABLE_NON_FREE)
    yield from apt.install(packages, new_sources=distribution == "debian")
    if gpus.switches:
        yield script("systemctl enable nvidia-fabricmanager")
    if is_controller() or not described().plan.setup.reboot:
        yield fail("the NVIDIA driver is installed, and needs a reboot.\nReboot the node, and run this again.")
        return
    yield call(check_idle)
    yield from server.reboot._inner(delay=20, interval=5, reboot_timeout=REBOOT_SECONDS)
    if not driver_works():
        yield fail(
            "nvidia-smi finds no GPU after the reboot.\nSee `dmesg | grep -i nvidia` there; Secure Boot may block it."
        )


if may_change_system() and described().plan.setup.driver:
    driver(name="NVIDIA driver", **as_root())
