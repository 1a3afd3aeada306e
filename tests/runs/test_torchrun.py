"""A torchrun in the command starts the planned world, and the lines around it run as they were written."""

import json

import pytest

WHERE = "import os, sys\nprint(os.environ['RANK'], os.environ['WORLD_SIZE'], os.getenv('MINE'), *sys.argv[1:])"


def logs(project, count):
    return [project.log(rank).splitlines() for rank in range(count)]


@pytest.mark.parametrize("cluster", ["ssh", pytest.param("slurm", marks=pytest.mark.xdist_group("slurm"))])
def test_a_shell_script_with_torchrun_makes_one_world_under_the_cap(ssh, cluster, request):
    request.getfixturevalue(cluster)
    ssh.add("one_world.py")
    ssh.write("run.sh", "echo before\ntorchrun --standalone --nproc_per_node=1 one_world.py 'a b'\necho after $?\n")
    record = ssh.run("nodes=2", "bw=1Gbit", "--", "bash", "run.sh")
    assert logs(ssh, 2) == [["before", f"rank {rank} of 2 a b", "after 0"] for rank in range(2)]
    assert all(node["qdisc_bytes"] > 4e6 for node in record["bandwidth"]["nodes"])
    ssh.assert_archived("succeeded")


def test_the_lines_around_torchrun_run_once_on_each_node(local):
    local.write("src/where.py", WHERE)
    local.write(
        "run.sh",
        """
        set -eu
        N=2
        echo "before ${RANK:-no rank}"
        mkdir made
        export MINE=set
        cd src
        torchrun --standalone --nproc_per_node=$N where.py first
        python -m torch.distributed.launch --nproc_per_node=$N where.py second >../made/second.txt
        sort ../made/second.txt
        """,
    )
    assert local.run("--", "bash", "run.sh")["world_size"] == 4
    for first in (0, 2):
        second = [f"{first + position} 4 set --local-rank={position} second" for position in range(2)]
        assert local.log(first).splitlines() == ["before no rank", f"{first} 4 set first", *second]
        assert local.log(first + 1) == f"{first + 1} 4 set first\n"
    local.assert_archived("succeeded")


def test_a_script_that_replaces_pythonpath_and_runs_torchrun_twice(local):
    local.add("one_world.py")
    line = "torchrun --nnodes=2 --node_rank=0 --master_addr=127.0.0.1 one_world.py"
    local.write("run.sh", f"export PYTHONPATH=.\n{line} a\npython -m torch.distributed.run one_world.py b\n")
    local.run("--", "sh", "run.sh")
    for rank, lines in enumerate(logs(local, 2)):
        assert [line for line in lines if line.startswith("rank")] == [f"rank {rank} of 2 a", f"rank {rank} of 2 b"]


def test_a_torchrun_that_no_text_shows_joins_the_world_too(local):
    local.write("where.py", WHERE)
    local.run("nproc=2", "--", "sh", "-c", "a=torch; ${a}run --standalone where.py")
    assert logs(local, 4) == [[f"{rank} 4 None"] for rank in range(4)]


@pytest.mark.parametrize("launcher", ["'torch' + 'run'", "sys.executable, '-m', 'torch.distributed.run'"])
def test_a_torchrun_that_python_starts_becomes_that_rank(local, launcher):
    local.write("where.py", WHERE)
    arguments = "'--nproc-per-node=2', '--master-port=29500', '--no-python', 'python', 'where.py'"
    local.write("launch.py", f"import subprocess, sys\nsubprocess.run([{launcher}, {arguments}], check=True)")
    local.run("nproc=2", "--", "launch.py")
    assert logs(local, 4) == [[f"{rank} 4 None"] for rank in range(4)]


def test_the_store_serves_a_client_before_any_rendezvous(local):
    local.write(
        "early.py",
        """
        import os
        import torch.distributed as dist

        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=False)
        store.set(os.environ["RANK"], "here")
        print(store.get("0").decode(), store.get("1").decode())
        dist.init_process_group("gloo")
        dist.barrier()
        dist.destroy_process_group()
        """,
    )
    local.run("timeout=60s", "--", "early.py")
    assert logs(local, 2) == [["here here"]] * 2


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("torchrun --nproc-per-node 2 fail.py; echo went on", "rank 3"),
        ('[ "$NODE_RANK" = 1 ] || torchrun fail.py', "on node 1 it has ended"),
        ("[ -e data ] || exit 0; torchrun fail.py", "never formed one world"),
    ],
)
def test_a_shell_cannot_hide_that_the_world_failed(local, script, said):
    local.write("fail.py", "import os, sys, time\ntime.sleep(0.3)\nsys.exit(os.environ['RANK'] == '3')")
    record = local.run("--", "sh", "-c", script, status=1)
    assert said in json.dumps(record["failure"])
    assert not any("went on" in log.read_text() for log in local.archive.glob("nodes/*/rank*.log"))
    local.assert_archived("failed")


@pytest.mark.parametrize("cluster", ["ssh", pytest.param("slurm", marks=pytest.mark.xdist_group("slurm"))])
def test_ranks_behind_torchrun_get_term_once_and_time_to_save(ssh, cluster, request):
    slurm = request.getfixturevalue(cluster)
    ssh.write("run.sh", f"torchrun --nproc-per-node=2 {ssh.add('saver.py')} 0.5\necho went on\n")
    record = ssh.run("nodes=1", "--detach", "--", "bash", "run.sh")
    ssh.wait_for_ranks()
    if cluster == "slurm":
        slurm("scancel", record["job"]["id"])  # This sends TERM to every process.
        ssh.ask("attach", status=130)
    else:
        ssh.type("cancel", record["id"])
    for lines in logs(ssh, 2):
        assert [line.partition(",")[0] for line in lines] == ["started", "saved after 1 TERM"]
