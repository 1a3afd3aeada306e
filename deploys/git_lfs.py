"""git-lfs with its filters installed, so that a checkout on the node gets data and not pointers."""

from pyinfra.api import operation

from ringlab.infra import apt
from ringlab.infra.host import Commands, as_root, holds, may_change_system, script


@operation()
def git_lfs() -> Commands:
    yield from apt.install(["git", "git-lfs"])
    if not holds("git config --system filter.lfs.clean"):
        yield script("git lfs install --system --skip-repo")


if may_change_system():
    git_lfs(name="git-lfs", **as_root())
