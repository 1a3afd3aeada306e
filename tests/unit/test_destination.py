"""A report replaces only what an earlier one wrote."""

import tempfile
from pathlib import Path

import pytest

from ringlab.errors import Refusal
from ringlab.report.destination import Destination


def put(folder, kind="report", **files):
    with tempfile.TemporaryDirectory() as drafts:
        for name, text in files.items():
            Path(drafts, name).write_text(text)
        Destination(folder, kind).replace_with(Path(drafts))


def shown(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()}


def test_earlier_files_are_replaced_or_removed_and_others_stay(tmp_path):
    (tmp_path / "paper").write_text("mine")
    put(tmp_path, page="1", old="1", edited="1")
    put(tmp_path, "prediction", figure="1")
    (tmp_path / "edited").write_text("mine")
    put(tmp_path, page="2")
    assert shown(tmp_path) == {"paper": "mine", "page": "2", "edited": "mine", "figure": "1"}


@pytest.mark.parametrize(
    "make",
    [Path.touch, Path.mkdir, lambda path: path.symlink_to("nowhere"), lambda path: path.symlink_to("page")],
    ids=["file", "folder", "dangling link", "link"],
)
def test_nothing_is_written_if_a_name_is_taken(tmp_path, make):
    put(tmp_path, page="1")
    make(tmp_path / "loss")
    before = shown(tmp_path)
    with pytest.raises(Refusal, match="would overwrite loss in"):
        put(tmp_path, page="2", loss="2")
    assert shown(tmp_path) == before


def test_a_file_that_was_edited_is_no_longer_ours(tmp_path):
    put(tmp_path, table="1")
    (tmp_path / "table").write_text("with my column")
    with pytest.raises(Refusal, match="would overwrite table in"):
        put(tmp_path, table="2")
