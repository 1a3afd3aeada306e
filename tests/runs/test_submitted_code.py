"""The ranks run the code that was submitted, with the variables that it was submitted with."""

import json
import shutil
import subprocess
import sys

import pytest

# It edits the project as a user would while the job is queued, and only then imports from it.
EDIT_THEN_IMPORT = """
    import pathlib, subprocess, sys
    for path in pathlib.Path(sys.argv[1]).rglob("part.py"):
        path.write_text("state = 'edited'")
    {}
    from pkg import _version, part
    print(part.state, _version.state)
    subprocess.run([sys.executable, "-c", "from pkg import part; print(part.state)"], cwd="/")
"""
PYPROJECT = """
    [project]
    name = "My.Package"
    version = "1"
    [tool.setuptools]
"""


def lay_out(project, prelude=""):
    project.write("src/pkg/__init__.py", "")
    project.write("src/pkg/part.py", "state = 'submitted'")
    project.write("src/pkg/_version.py", "state = 'built'")
    project.write(".gitignore", "_version.py\nbuild/\n")
    project.write("main.py", EDIT_THEN_IMPORT.format(prelude))
    subprocess.run(["git", "init", "--quiet"], cwd=project.path, check=True)


@pytest.mark.parametrize("kind", ["pth", "finder", "strict", "other checkout"])
def test_an_editable_install_leads_to_the_shipped_copy(project, kind):
    lay_out(project)
    layout = 'package-dir = {pkg = "src/pkg"}' if kind == "finder" else 'package-dir = {"" = "src"}'
    project.write("pyproject.toml", f'{PYPROJECT}    packages = ["pkg"]\n    {layout}')
    installed = shutil.copytree(project.path, project.home / "clone") if kind == "other checkout" else project.path
    env = project.path / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", f"--prefix={env}", "-e", installed]
    strict = ["--config-settings=editable_mode=strict"] if kind == "strict" else []
    subprocess.run([sys.executable, "-m", *install, *strict], check=True)
    assert bool(list(env.glob("lib/*/site-packages/__editable__*finder.py"))) == (kind == "finder")

    project.run("nodes=1", f"cluster.python={env}/bin/python", "--", "main.py", installed)
    assert project.log(0) == "submitted built\nsubmitted\n"


@pytest.mark.parametrize(
    ("way", "state"), [("PYTHONPATH", "submitted"), ("sys.path", "submitted"), ("in place", "edited")]
)
def test_an_absolute_path_into_the_project(project, way, state):
    lay_out(project, "sys.path.append(sys.argv[1] + '/src')" if way == "sys.path" else "")
    if way == "sys.path":
        project.write("main.py", (project.path / "main.py").read_text().replace('cwd="/"', "cwd=sys.path[-1]"))
    else:
        (project.home / "link").symlink_to(project.path)
        project.env["PYTHONPATH"] = f"{project.home}/link/src"
    project.run("nodes=1", f"code.in_place={way == 'in place'}", "--", "main.py", project.path)
    assert project.log(0) == f"{state} built\n{state}\n"


@pytest.mark.parametrize("line", ['PYTHONPATH="$1/src" python', 'export PYTHONPATH="$1/src"; exec python3'])
def test_a_shell_that_replaces_pythonpath(project, line):
    lay_out(project)
    project.write("run.sh", f'{line} main.py "$1"')
    project.run("nodes=1", "--", "sh", "run.sh", project.path)
    assert project.log(0) == "submitted built\nsubmitted\n"


def test_a_script_that_is_named_in_the_project_itself(project):
    project.write(".gitignore", "data.txt")
    project.write("data.txt", "ignored")
    project.write("main.py", "import os, sys\nprint('submitted', os.path.exists('data.txt'), *sys.argv[1:])")
    project.write("parent.py", "import os\nos.system('python main.py child')")
    project.write(
        "run.sh",
        """
        echo "print('edited')" >"$1/main.py"
        python -X utf8 "$1/main.py" 'a b'
        torchrun "$1/main.py"
        cd "$1"
        python parent.py
        python -m torch.distributed.launch main.py
        """,
    )
    subprocess.run(["git", "init", "--quiet"], cwd=project.path, check=True)
    project.run("nodes=1", "--", "sh", "run.sh", project.path)
    seen = ["False a b", "False", "True child", "True --local-rank=0"]
    assert project.log(0).splitlines() == [f"submitted {rest}" for rest in seen]


def test_git_does_not_answer_for_a_repository_in_the_home_folder(project):
    subprocess.run(["git", "init", "--quiet"], cwd=project.home, check=True)
    project.run("nodes=1", "--", "git", "rev-parse", "--show-toplevel", status=1)
    assert "not a git repository" in project.log(0)


def test_variables_that_steer_torch_reach_other_machines_and_tokens_do_not(ssh):
    private = {"HF_TOKEN": "hf_kept_at_home", "https_proxy": "http://proxy.invalid:3128"}
    ssh.env |= {"NCCL_DEBUG": "INFO", "OMP_NUM_THREADS": "7", "TORCH_LOGS": "a", "PYTHONPATH": f"{ssh.path}/src"}
    ssh.env |= private
    ssh.write("src/helper.py", "print('found on the node')")
    ssh.write("main.py", "import helper, report_env")
    ssh.add("report_env.py")
    record = ssh.run("+env.TORCH_LOGS=b", "--", "main.py")
    found, variables = ssh.log(1).splitlines()
    seen = [json.loads(variables).get(name) for name in ("NCCL_DEBUG", "OMP_NUM_THREADS", "TORCH_LOGS", *private)]
    assert (found, seen) == ("found on the node", ["INFO", "7", "b", None, None])
    assert "not passed to the ranks: HF_TOKEN, https_proxy." in record["said"]
    assert not any(value in json.dumps(record) for value in private.values())
