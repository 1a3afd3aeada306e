"""Whatever a job writes reaches the archive, and a resume finds it as it was left."""

import json
import os
import signal
import stat

from tests.support.waiting import wait_for

SAVE = """
    if [ -n "$AGAIN" ]; then
        cat ../results/latest.pt out/best.pt "$RINGLAB_CHECKPOINT_DIR/last"
        stat -c '%a %Y' ../results/model.pt ../results/old; readlink ../results/latest.pt; ../../tool.sh
    elif [ $RANK = 0 ]; then
        echo stray > "$RINGLAB_OUTPUT_DIR/../../stray.pt"
        mkdir -p ../results/old out; echo weights > ../results/model.pt; chmod 640 ../results/model.pt
        ln -s model.pt ../results/latest.pt; ln -s "$PWD/../results/model.pt" out/best.pt
        ln -s "$PWD/out/best.pt" "$RINGLAB_CHECKPOINT_DIR/last"
        echo 'echo ran' > ../../tool.sh; chmod 755 ../../tool.sh; chmod 750 ../results/old
        touch -d @1500000000 ../results/model.pt; touch -d @1400000000 ../results/old
    fi
"""


def test_files_above_the_working_directory_keep_their_modes_times_and_links(everywhere):
    everywhere.run("--", "sh", "-c", SAVE)
    outputs = everywhere.archive / "nodes/0/outputs"
    model, old = (outputs / "above-1/results/model.pt").stat(), (outputs / "above-1/results/old").stat()
    assert (stat.S_IMODE(model.st_mode), model.st_mtime) == (0o640, 1_500_000_000)
    assert (stat.S_IMODE(old.st_mode), old.st_mtime) == (0o750, 1_400_000_000)
    assert os.readlink(outputs / "above-1/results/latest.pt") == "model.pt"
    assert (outputs.parent / "checkpoints/last").read_text() == "weights\n"
    assert (outputs / "run-folder/stray.pt").read_text() == "stray\n"
    assert not (everywhere.path.parent / "results").exists()

    everywhere.ask("resume", "+env.AGAIN=1")
    expected = "weights\nweights\nweights\n640 1500000000\n750 1400000000\nmodel.pt\nran\n"
    assert [everywhere.log(0), everywhere.log(1)] == [expected, expected]
    everywhere.assert_archived("succeeded")


def test_a_script_may_save_into_a_folder_that_exists_at_home(project):
    project.write(".gitignore", "out/\nblank/\ndata/\n")
    for name in ("out/old.pt", "blank/.keep", "data/train.bin", "../results/old.pt"):
        project.write(name, "")
    project.run("nodes=1", "--", "sh", "-ec", "touch out/a blank/b ../results/c; ls out; [ ! -e data ]")
    assert project.log(0) == "a\n"
    assert (project.archive / "nodes/0/outputs/above-1/results/c").exists()


def test_a_sharded_checkpoint_is_one_save_however_the_ranks_are_spread(local):
    local.run("nodes=1", "nproc=2", "--", local.add("sharded.py"))
    local.ask("resume", "nodes=2", "nproc=1")
    assert "loaded 1 1 1 1\n" in local.log(0)
    local.ask("resume", "name=again")
    assert ["loaded 2 2 2 2\n" in local.log(rank) for rank in (0, 1)] == [True, True]


def test_a_damaged_checkpoint_or_an_edit_on_both_sides_is_refused(project):
    project.write("notes.txt", "shipped\n")
    script = 'echo node >> notes.txt; yes | head -c 20000 > "$RINGLAB_CHECKPOINT_DIR/model.pt"; exit 3'
    project.run("nodes=1", "--", "sh", "-c", script, status=1)
    checkpoint = project.archive / "nodes/0/checkpoints/model.pt"
    sound = checkpoint.read_bytes()
    checkpoint.write_bytes(sound[:4096] + bytes(4096) + sound[8192:])
    assert f"{checkpoint} is damaged" in project.ask("resume", status=2)["error"]

    checkpoint.write_bytes(sound)
    project.write("notes.txt", "edited at home\n")
    assert "wrote notes.txt, and the project now has another version" in project.ask("resume", status=2)["error"]
    assert len(list(project.path.glob("log_archives/2*"))) == 1


def test_what_was_copied_during_the_run_outlasts_all_its_nodes(ssh):
    script = """
        cd "$RINGLAB_CHECKPOINT_DIR"; [ -e latest ] && exec cat latest/part-0 latest/part-1 "$OLDPWD/../score"
        mkdir step-1; echo part $RANK > step-1/part-$RANK; ln -s step-1 latest; echo 0.9 > "$OLDPWD/../score"
        exec 3> ../outputs/unfinished; echo half >&3; echo started; sleep 100
    """
    controller = ssh.spawn("--json", *ssh.cluster, "--", "sh", "-c", script)
    ssh.wait_for_ranks()
    wait_for(lambda: len(list(ssh.archive.glob("nodes/*/checkpoints/latest/part-*"))) == 2, 30)
    wait_for(lambda: len(list(ssh.archive.glob("nodes/*/outputs/above-1/score"))) == 2, 30)
    assert not list(ssh.archive.glob("nodes/*/outputs/unfinished"))

    os.kill(controller.pid, signal.SIGKILL)
    for node in ssh.nodes:
        node.wipe()
    lost = json.loads(ssh.type("attach", "--json", status=1).stdout)
    assert ssh.ask("resume")["resume_of"] == lost["id"]
    assert [ssh.log(0), ssh.log(1)] == ["part 0\npart 1\n0.9\n"] * 2


def test_a_node_loses_its_old_copies_of_the_shards_that_another_has_saved_again(local):
    script = """
        cd "$RINGLAB_CHECKPOINT_DIR"
        if [ $LOCAL_WORLD_SIZE = 2 ]; then echo old | tee shard-$RANK slow best-$RANK; exit; fi
        echo new > shard-$RANK
        if [ $RANK = 0 ]; then echo new > slow; else rm best-0; fi
        for _ in $(seq 100); do [ -e shard-$((1 - RANK)) ] && sleep 0.1; done
        sleep 0.5; grep . *
    """
    local.run("nodes=1", "nproc=2", "--", "sh", "-c", script)
    local.ask("resume", "nodes=2", "nproc=1")
    assert local.log(0).split() == ["best-0:old", "best-1:old", "shard-0:new", "slow:new"]
    assert local.log(1).split() == ["best-1:old", "shard-1:new", "slow:old"]  # It may have yet to load that one.


def test_a_save_that_a_crash_cut_short_gives_way_to_the_one_before_on_every_node(ssh):
    script = """
        import os, pathlib, time, zipfile
        path = pathlib.Path(f"out/rank{os.environ['RANK']}.pt")
        if path.exists():
            raise SystemExit(print(zipfile.ZipFile(path).namelist()))
        path.parent.mkdir()
        for step in "12":
            with zipfile.ZipFile(path, "w") as file:
                file.writestr(step, bytes(1000))
            while not os.path.exists("go"):
                time.sleep(0.1)
        if os.environ["RANK"] == "1":
            os.truncate(path, 500)
            raise SystemExit(3)
    """
    ssh.write("train.py", script)
    controller = ssh.spawn("--json", *ssh.cluster, "--", "train.py")
    wait_for(lambda: len(list(ssh.path.glob("log_archives/2*/nodes/*/outputs/workdir/out/*.pt"))) == 2, 30)
    for folder in ssh.node_folders():
        (folder / "code/go").touch()
    (cut,) = json.loads(controller.communicate()[0])["findings"]
    assert (cut["kind"], cut["files"]) == ("save_cut_short", ["nodes/1/outputs/workdir/out/rank1.pt"])
    ssh.ask("resume")
    assert [ssh.log(0), ssh.log(1)] == ["['1']\n"] * 2
    assert not list(ssh.archive.glob("nodes/*/previous-save"))


def test_a_copy_is_archived_when_the_node_that_wrote_it_is_gone(ssh):
    script = """
        cd "$RINGLAB_CHECKPOINT_DIR"; [ -n "$AGAIN" ] && exec cat model
        [ -e model ] && echo started && sleep 100
        [ $RANK = 0 ] && echo weights > model && exit 3; sleep 100
    """
    ssh.run("--detach", "retries=1", "--", "sh", "-c", script)
    ssh.wait_for_ranks()
    ssh.nodes[0].wipe()
    ssh.ask("attach", status=1)
    ssh.ask("resume", "+env.AGAIN=1")
    assert [ssh.log(0), ssh.log(1)] == ["weights\n"] * 2
