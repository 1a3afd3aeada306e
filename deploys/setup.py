"""Everything that a node must have. Run it again at any time: it changes only what is missing.

pyinfra inventories/aws.py deploys/setup.py
RINGLAB_OVERRIDES='cluster.hosts=[gpu-a,gpu-b]' pyinfra -y inventories/ssh.py deploys/setup.py
"""

from pathlib import Path

from pyinfra import local

from ringlab.infra.inventory import fail_if_left_unfinished

fail_if_left_unfinished()
here = Path(__file__).resolve().parent

# These need root, and do nothing where setup.system is false, as it is on this machine unless you set it.
local.include(str(here / "base.py"))
local.include(str(here / "git_lfs.py"))
local.include(str(here / "nvidia.py"))
local.include(str(here / "network.py"))
local.include(str(here / "efa.py"))
local.include(str(here / "scratch.py"))
local.include(str(here / "cap_rule.py"))
local.include(str(here / "containers.py"))

local.include(str(here / "python_env.py"))
local.include(str(here / "data.py"))
local.include(str(here / "prove.py"))
