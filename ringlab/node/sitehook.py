"""Python's start-up hook, shipped as sitecustomize.py: it runs the fork server and loads the probe.

The interpreter is started with the user's own command line and calls this before it opens the script. When
this returns, in a forked rank too, the interpreter carries on as it always does. So sys.argv, sys.path[0],
__main__, tracebacks and shutdown are not imitated: they are the real thing.
"""

import os
import sys

_RUNTIME = os.path.dirname(__file__)


def _start() -> None:
    supported = sys.version_info[:2] >= (3, 9)
    if supported:
        __import__("ringlab_node")

    # Neither the script nor its children should find us.
    sys.path[:] = [entry for entry in sys.path if entry != _RUNTIME]
    rest = [entry for entry in os.environ.pop("PYTHONPATH", _RUNTIME).split(os.pathsep) if entry != _RUNTIME]
    if rest:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)

    ours = sys.modules.pop("sitecustomize")
    try:
        if supported:
            _prepare()
    finally:
        try:
            __import__("sitecustomize")
        except ImportError as error:
            if error.name != "sitecustomize":
                raise
        finally:
            sys.modules.setdefault("sitecustomize", ours)
            if supported:
                _watch_torch()


def _prepare() -> None:
    """Do what comes before the interpreter's own sitecustomize. Only a process that is to run the script returns."""
    launcher = "RINGLAB_TORCHRUN" in os.environ and _launcher()
    if launcher:
        __import__("ringlab_node.torchrun.takeover", fromlist=["take_over"]).take_over(launcher)
    if "RINGLAB_CODE" in os.environ:
        __import__("ringlab_node.imports", fromlist=["redirect"]).redirect(os.environ["RINGLAB_CODE"], _pass_on)
    channel = os.environ.pop("RINGLAB_FORK_SERVER", None)
    if channel:
        __import__("ringlab_node.forkserver", fromlist=["serve"]).serve(int(channel))


def _watch_torch() -> None:
    __import__("ringlab_node.adaptations", fromlist=["install"]).install()
    setting = os.environ.pop("RINGLAB_PROBE", None)
    if setting:
        __import__("ringlab_node.probe", fromlist=["install"]).install(setting)


def _pass_on() -> None:
    """Have the interpreters that this one starts load us after all."""
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if "PYTHONPATH" in os.environ else []
    if _RUNTIME not in entries:
        os.environ["PYTHONPATH"] = os.pathsep.join([_RUNTIME, *entries])


def _launcher() -> "str | None":
    """Name the launcher of torch's that this interpreter is about to run."""
    if sys.argv[0] != "-m":
        return "torchrun" if os.path.basename(sys.argv[0]) == "torchrun" else None
    words = getattr(sys, "orig_argv", None)
    if not words and os.path.exists("/proc/self/cmdline"):
        with open("/proc/self/cmdline", errors="replace") as file:
            words = file.read().split("\0")[:-1]
    module = words[-len(sys.argv)] if words else ""
    return next((name for name in ("torch.distributed.run", "torch.distributed.launch") if module.endswith(name)), None)


if __name__ == "sitecustomize":
    _start()
