"""The variables that a rank sees: the node's own, torchrun's, and ours."""

from __future__ import annotations

import os

from .folder import NodeFolder
from .processes import OWNER_VARIABLE, owner_mark
from .spec import NodeSpec, RoleSpec


def role_variables(spec: NodeSpec, role: RoleSpec, folder: NodeFolder) -> dict[str, str]:
    """Return what all of a role's ranks on this node share. The fork server has these before it imports."""
    files = folder.archive / role.subfolder
    world_size = str(role.nproc * role.group_size)
    variables = {
        **spec.env_defaults,
        **os.environ,
        **spec.env,
        "PWD": str(folder.code),
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": str(role.nproc),
        "GROUP_RANK": str(role.group_rank),
        "GROUP_WORLD_SIZE": str(role.group_size),
        "ROLE_NAME": role.name,
        "ROLE_WORLD_SIZE": world_size,
        "MASTER_ADDR": role.master_address,
        "TORCHELASTIC_RUN_ID": spec.run_id,
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "RINGLAB_OUTPUT_DIR": str(files / "outputs"),
        "RINGLAB_CHECKPOINT_DIR": str(files / "checkpoints"),
        OWNER_VARIABLE: owner_mark(os.getpid()),
    }
    # So that `python` in a shell script is the job's interpreter.
    path = variables.get("PATH", os.defpath)
    if spec.python_folder and path.split(os.pathsep)[0] != spec.python_folder:
        variables["PATH"] = spec.python_folder + os.pathsep + path
    return variables


def rank_variables(spec: NodeSpec, role: RoleSpec, folder: NodeFolder, rank: int, port: int) -> dict[str, str]:
    variables = {
        "RANK": str(rank),
        "ROLE_RANK": str(rank),
        "LOCAL_RANK": str(rank - role.ranks[0]),
        "MASTER_PORT": str(port),
    }
    if spec.probe:
        stem = folder.archive / role.subfolder / "steps" / f"rank{rank}"
        variables["RINGLAB_PROBE"] = f"{spec.origin_seconds!r} {stem}"
    return variables


def with_hook(variables: dict[str, str], folder: NodeFolder) -> dict[str, str]:
    """Have Python load our start-up hook, which takes itself off the path again."""
    path = [str(folder.runtime), *([variables["PYTHONPATH"]] if "PYTHONPATH" in variables else [])]
    return {**variables, "PYTHONPATH": os.pathsep.join(path)}
