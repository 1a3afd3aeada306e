"""`rerun` and `resume` of projects that keep data and checkpoints where git ignores them."""

import shutil

import pytest

from tests.support.lab import run

# Counts its starts in out/, and fails at the first.
MAIN = """
import pathlib, sys
saved = pathlib.Path("out/ckpt.pt")
count = int(saved.read_text()) + 1 if saved.exists() else 1
saved.parent.mkdir(exist_ok=True)
saved.write_text(str(count))
print("old", count, open("settings.txt").read(), *sorted(path.name for path in pathlib.Path("data").glob("*")))
sys.exit(count == 1)
"""
JOB = ("nodes=1", "--", "main.py")


@pytest.fixture
def gpt(project):
    for name, text in {"main.py": MAIN, "settings.txt": "set", "data/train.bin": "x" * 9000}.items():
        project.write(name, text)
    # The rules are those of a repository above the project, so that a copy of the project has none.
    (project.path.parent / ".gitignore").write_text("*.bin\nout/\n")
    run("git", "init", "-q", project.path.parent)
    return project


def test_a_run_with_included_data_is_repeated_and_resumed(gpt):
    first = gpt.run("code.include=[data]", "snapshot_limit=4KiB", *JOB, status=1)["id"]
    assert list(gpt.ask("explain")["next"]) == ["Log", "Resume"]
    gpt.write("main.py", MAIN.replace("old", "new"))
    gpt.write("data/later.bin", "")
    gpt.type("rerun", status=1)
    assert gpt.log(0) == "old 1 set train.bin\n"
    gpt.type("resume", "code.include=[data/*.bin]")
    assert gpt.log(0) == "old 2 set later.bin train.bin\n"
    gpt.type("resume", first)
    assert gpt.log(0) == "new 2 set later.bin train.bin\n"
    shutil.rmtree(gpt.path / "data")
    assert "the archive has no copy: data/later.bin, data/train.bin." in gpt.ask("rerun", status=2)["error"]
    assert "data, in code.include, matches nothing" in gpt.ask("rerun", "--mix-code", status=2)["error"]


def test_away_from_the_project_a_rerun_misses_only_the_files_that_its_scripts_name(project):
    project.write("main.py", "import os\nprint(os.path.exists('meta.pkl'))")
    project.write("meta.pkl", "")
    project.write("LICENSE", "")
    project.run("nodes=1", "--", "main.py")
    elsewhere = project.path.with_name("elsewhere")
    elsewhere.mkdir()
    shutil.move(project.path / "log_archives", elsewhere / "log_archives")
    shutil.rmtree(project.path)
    project.path = elsewhere
    assert "the archive has no copy: meta.pkl." in project.ask("rerun", status=2)["error"]
    project.type("rerun", "--mix-code")
    assert project.log(0) == "False\n"


def test_a_run_in_place_is_repeated_and_resumed_there(gpt):
    first = gpt.run("code.in_place=true", *JOB, status=1)["id"]
    assert list(gpt.ask("explain")["next"]) == ["Log", "Resume"]
    gpt.type("resume")
    gpt.type("rerun", first)
    assert (gpt.path / "out/ckpt.pt").read_text() == "3"
    gpt.write("main.py", MAIN.replace("old", "new"))
    assert "have changed since" in gpt.ask("rerun", first, status=2)["error"]
    gpt.type("rerun", first, "code.in_place=false", "code.include=[data]", status=1)
    assert gpt.log(0) == "old 1 set train.bin\n"
    assert "a sweep cannot run in place" in gpt.ask("-m", "repeats=2", "code.in_place=true", *JOB, status=2)["error"]


def test_the_summary_says_where_the_files_are(project):
    said = project.run("nodes=1", "--", "sh", "-c", "touch here ../above ../../higher")["said"]
    folders = [line.rpartition("/")[2] for line in said.splitlines() if "what the ranks wrote" in line]
    assert folders == ["workdir", "above-1", "above-2"]
