"""Which files are shipped, and how they arrive."""

import os

import pytest

from ringlab.control import snapshot
from ringlab.control.bundle import Code, pack_bundle
from ringlab.control.snapshot import take_snapshot
from ringlab.errors import Refusal
from ringlab.node.folder import NodeFolder, unpack
from ringlab.node.results import HOME, find_results
from tests.support.lab import run


def make(root, **files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def shipped(root, needed=(), limit_bytes=1 << 20):
    names = take_snapshot(root, limit_bytes, [root / "results"], list(needed)).names
    return [name for name in names if not (root / name).is_dir()]


FILES = dict.fromkeys(
    ["a.py", "a.log", "keep.log", "data/x", "data/keep.log", "src/data/y", "src/b.tmp", "src/c.log", "b.tmp"], b""
)
RULES = {".gitignore": b"*.log\n!keep.log\n\n/data/\n", "src/.gitignore": b"*.tmp\n!c.log\n"}


def test_it_agrees_with_git_from_any_folder(tmp_path):
    make(tmp_path, **FILES, **RULES, **{"src/forced.tmp": b"", "src/d.log": b"", "src/private": b""})
    run("git", "init", "-q", tmp_path)
    run("git", "-C", tmp_path, "add", "-f", "src/forced.tmp")
    make(tmp_path, **{".git/info/exclude": b"private\n"})
    for root in (tmp_path, tmp_path / "src"):
        assert shipped(root) == sorted(run("git", "-C", root, "ls-files", "-co", "--exclude-standard").split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ignore_files_work_without_git_and_however_they_were_saved(tmp_path, encoding):
    rules = {name: (text.decode() + "bad\\\n").replace("\n", "\r\n").encode(encoding) for name, text in RULES.items()}
    make(tmp_path, **FILES, **rules)
    assert shipped(tmp_path) == [".gitignore", "a.py", "b.tmp", "keep.log", "src/.gitignore", "src/c.log", "src/data/y"]


def test_archives_and_environments_stay_behind_and_the_script_goes_regardless(tmp_path):
    left = [
        "any/pyvenv.cfg",
        "conda/conda-meta/x",
        "log_archives/x",
        "results/x",
        "old/run.json",
        "old/provenance.json",
    ]
    make(tmp_path, **dict.fromkeys([*left, "try.py"], b""), **{".gitignore": b"try.py"})
    os.mkfifo(tmp_path / "pipe")
    assert shipped(tmp_path, needed=["try.py"]) == [".gitignore", "try.py"]


def test_too_much_is_refused_by_name(tmp_path, monkeypatch):
    make(tmp_path, **{"weights/big": bytes(2048), "a": b"", "b": b""})
    with pytest.raises(Refusal, match=r"(?s)snapshot_limit=1KiB.*weights \(2KiB\)"):
        shipped(tmp_path, limit_bytes=1024)
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    with pytest.raises(Refusal, match="over 2 files"):
        shipped(tmp_path)


def test_links_modes_and_empty_folders_arrive(tmp_path):
    root, node = tmp_path / "work", NodeFolder(tmp_path / "node")
    make(tmp_path, **{"work/lib/go.sh": b"go", "common.py": b"shared", "sets/big": b"", "node/bundle.tar.gz": b""})
    (root / "lib/go.sh").chmod(0o755)
    (root / "empty").mkdir()
    for name, target in {"common.py": "../common.py", "data": "../sets", "alias": root / "lib"}.items():
        (root / name).symlink_to(target)
    pack_bundle(node.bundle, Code(take_snapshot(root, 1 << 20, [], []), {}, None, root), {})
    unpack(node, root, in_place=False)

    assert (node.code / "common.py").read_text() == "shared"
    assert [os.readlink(node.code / name) for name in ("data", "alias")] == [str(tmp_path / "sets"), "lib"]
    assert os.access(node.code / "lib/go.sh", os.X_OK)
    assert (node.code / "empty").is_dir()


def test_a_containers_home_comes_back_without_its_caches_and_logins(tmp_path):
    node = NodeFolder(tmp_path / "node")
    make(node.home, **dict.fromkeys(["out/model.pt", ".project/state", ".cache/hub/token", ".netrc"], b""))
    (node.home / "data").symlink_to(tmp_path)
    (node.home / "latest.pt").symlink_to("out/model.pt")
    found = [entry.name.removeprefix(f"{HOME}/") for entry in find_results(node) if not entry.is_folder]
    assert found == [".project/state", "latest.pt", "out/model.pt"]
