"""Runs that reserve cores, on a lab node and on local nodes."""

import json
import os
import signal

import pytest

from tests.support.waiting import require, wait_for

HOLD = (
    "import os, time; print('started', sorted(os.sched_getaffinity(0)), os.environ['OMP_NUM_THREADS']); time.sleep(200)"
)


@pytest.fixture(params=["local", "ssh"])
def two_cores(request, ssh):
    """Local runs are typed in the lab's hub, so that they hold nothing that other tests want."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    require(len(cpus) == 2, "two cores")
    listed = ",".join(map(str, cpus))
    ssh.prefix += ["taskset", "-c", listed]
    for node in ssh.nodes:
        node.set_login_script(f"taskset -cp {listed} $$")
    ssh.cluster = ssh.cluster if request.param == "ssh" else []
    ssh.write("hold.py", HOLD)
    return cpus


def held(project, name):
    logs = [folder / "archive/rank0.log" for folder in project.node_folders() if f"-{name}-" in folder.name]
    return wait_for(lambda: "".join(log.read_text() for log in logs if log.exists()))


def test_two_runs_get_a_core_each_and_a_third_waits_for_one_to_die(ssh, two_cores):
    records = [ssh.run("--detach", "nodes=1", "resources.cpus=1", f"name={name}", "--", "hold.py") for name in "abc"]
    assert [held(ssh, name) for name in "ab"] == [f"started [{cpu}] 1\n" for cpu in two_cores]
    assert [record["status"] for record in records] == ["running", "running", "queued"]
    assert all(f"run {record['id']}" in records[2]["said"] for record in records[:2])
    assert "is more than the 2 here" in ssh.run("nodes=1", "resources.cpus=3", "--", "true", status=2)["error"]
    os.kill(ssh.supervisor(0, records[1]["id"]), signal.SIGKILL)
    assert held(ssh, "c") == f"started [{two_cores[1]}] 1\n"


def test_runs_that_want_the_same_nodes_in_opposite_orders_all_finish(ssh):
    everything = f"resources.cpus={len(os.sched_getaffinity(0))}"
    ssh.write("mark.py", "import time; print(time.time()); time.sleep(1); print(time.time())")
    orders = "[node0,node1]", "[node1,node0]", "[node0,node1]"
    runs = [
        ssh.spawn("--json", *ssh.cluster, f"cluster.hosts={hosts}", everything, "--", "mark.py") for hosts in orders
    ]
    records = [json.loads(process.communicate(timeout=120)[0]) for process in runs]
    assert [record["status"] for record in records] == ["succeeded"] * 3
    spans = sorted(
        list(map(float, log.read_text().split())) for log in ssh.path.glob("log_archives/*/nodes/0/rank0.log")
    )
    times = [time for span in spans for time in span]
    assert times == sorted(times)
    ssh.assert_clean()
