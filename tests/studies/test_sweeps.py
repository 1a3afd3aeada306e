"""Sweeps that really run, are killed and go on; and runs that are repeated from their archives."""

import gzip
import json
import os
import signal
from pathlib import Path

from tests.runs.test_archive import commit_all
from tests.support.waiting import wait_for

# Logs each start, and fails or lingers as its variable says.
CELL = """
import os, pathlib, sys, time
word = os.environ["WORD"]
with open(sys.argv[1], "a") as log:
    print(word, file=log)
while word == "slow" and not pathlib.Path(sys.argv[1] + ".go").exists():
    time.sleep(0.05)
sys.exit(word == "bad")
"""


def sweep(project, words, *more):
    project.write("cell.py", CELL)
    return ("-m", "nodes=1", f"+env.WORD={words}", *more, "--", "cell.py", project.home / "starts")


def starts(project):
    return (project.home / "starts").read_text().split() if (project.home / "starts").exists() else []


def test_repeats_are_interleaved_and_a_failed_cell_stops_nothing(project):
    result = project.type("--json", *sweep(project, "a,bad,b", "repeats=2"), status=1)
    assert starts(project) == ["a", "bad", "b"] * 2
    records = json.loads(result.stdout)
    assert [record["status"] for record in records] == ["succeeded", "failed", "succeeded"] * 2
    assert len({record["path"] for record in records}) == 6
    assert "run 6 of 6, about " in result.stderr

    assert len(project.ask("resume", status=1)) == len(starts(project)) == 6
    project.type("resume", "--failed", "+env.WORD=mended")
    assert starts(project)[6:] == ["mended"] * 2
    assert len(project.ask("report", "sweep")["runs"]) == 8


def test_a_killed_sweep_resumes_without_repeating_a_cell_or_reading_conf_again(project):
    controller = project.spawn(*sweep(project, "a,slow,b,c", "+env.API_KEY=hunter22"))
    wait_for(lambda: starts(project) == ["a", "slow"])
    assert "another command is running" in project.ask("resume", status=2)["error"]
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()
    (project.home / "starts.go").touch()
    project.write("conf/ringlab.yaml", "timeout: nonsense")
    assert not any(
        b"hunter22" in path.read_bytes() for path in project.path.glob("log_archives/**/*") if path.is_file()
    )
    assert "env.API_KEY held a secret" in project.ask("resume", status=2)["error"]
    assert [record["status"] for record in project.ask("resume", "+env.API_KEY=hunter22")] == ["succeeded"] * 4
    assert starts(project) == ["a", "slow", "b", "c"]
    project.assert_clean()


def test_ctrl_c_stops_the_sweep_and_resume_redoes_the_cancelled_run(project):
    controller = project.spawn(*sweep(project, "slow,b"))
    wait_for(lambda: starts(project))
    os.killpg(controller.pid, signal.SIGINT)
    assert (controller.wait(), starts(project)) == (130, ["slow"])
    (project.home / "starts.go").touch()
    project.type("resume")
    assert starts(project) == ["slow", "slow", "b"]


def test_the_nodes_of_a_later_cell_are_checked_before_the_first_starts(ssh):
    assert "node 2 (dead)" in ssh.refused("-m", "cluster.hosts=[node0,node1,dead]", "nodes=1,3", "--", "true")


def test_rerun_uses_the_archives_config_and_scripts(project):
    project.write(
        "main.py", "import os, lib\nprint(lib.WORD, *open('input.txt'), *open('train.yaml'), os.environ['TEXT'])"
    )
    project.write("lib.py", "WORD = 'old'")
    project.write("keys.py", "API_KEY = 'hunter22'")
    project.write("train.yaml", "committed")
    commit_all(project)
    project.write("input.txt", "first")
    first = project.run("bw=1Gbit", "+env.TEXT=\\${HOME}", "--", project.path / "main.py")
    (project.path / "main.py").unlink()
    project.write("lib.py", "WORD = 'new'")
    project.write("input.txt", "second")
    project.write("train.yaml", "edited")
    assert "the archive has no copy: input.txt." in project.ask("rerun", status=2)["error"]
    again = project.ask("rerun", first["id"], "nodes=3", "--mix-code")
    assert (again["rerun_of"], again["nodes"], again["bandwidth"]["requested_bps"]) == (first["id"], 3, 10**9)
    assert project.log(0) == "old second committed ${HOME}\n"
    assert "are used as they are now: input.txt." in " ".join(again["notes"])
    assert b"hunter22" not in gzip.decompress((project.archive / "sources.tar.gz").read_bytes())


def test_later_cells_reuse_the_fork_server_and_get_their_own_settings(anywhere):
    anywhere.write(
        "who.py",
        "import os, torch\nprint(os.getppid(), os.getpid(), os.environ['CELL'], torch.get_num_threads())\n"
        "open('note', 'x')",
    )
    cells = "+env.OMP_NUM_THREADS=1,2", "+env.CELL=a,b", "bw=1Gbit"
    records = anywhere.sweep(*cells, "--", "who.py")
    servers, ranks, *settings = zip(
        *(Path(record["path"], "nodes/1/rank1.log").read_text().split() for record in records), strict=True
    )
    assert settings == [("a", "b", "a", "b"), ("1", "1", "2", "2")]
    assert (servers[0] == servers[1] != servers[2] == servers[3], len(set(ranks))) == (True, 4)
    assert all(
        record["bandwidth"]["applied"] and Path(record["path"], "nodes/1/outputs/workdir/note").exists()
        for record in records
    )
    assert [record["kept_warm"] for record in records] == [False, True, True, True]
    anywhere.assert_clean()


def test_a_study_of_start_up_can_have_every_cell_start_cold(project):
    records = project.sweep("+env.CELL=a,b", "keep_warm=false", "nodes=1", "--", "sh", "-c", "echo $PPID")
    supervisors = {Path(record["path"], "nodes/0/rank0.log").read_text() for record in records}
    assert ([record["kept_warm"] for record in records], len(supervisors)) == ([False, False], 2)
