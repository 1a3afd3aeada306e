"""Plans a run again from its archive: the same config, and the code as it was."""

import contextlib
import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ringlab.archive.folder import RunFolder
from ringlab.archive.reading import read_config
from ringlab.archive.sources import kept_sources
from ringlab.config.saved import restore
from ringlab.control.collect import safe_path
from ringlab.errors import Refusal
from ringlab.node.wire import CHUNK_BYTES
from ringlab.plan import Plan, make_plan
from ringlab.report.summary import some
from ringlab.studies.secrets import refill_secrets


@contextlib.contextmanager
def plan_again(run: RunFolder, overrides: Sequence[str], command: Sequence[str]) -> Iterator[Plan]:
    record, config = run.read(), read_config(run)
    original = Path(run.read_json("provenance.json")["workdir"])
    workdir = original if original.is_dir() else Path.cwd()
    config["archive_dir"] = str(run.path.parent)
    if config.get("command"):
        config["command"] = record["roles"][0]["command"]  # There the script's path is relative to the code.
    config["trace"] = str(run.path) if record.get("replay") else None
    composed = restore(config, overrides, workdir, command)
    refill_secrets(composed.settings)
    with tempfile.TemporaryDirectory() as scratch:
        code_dir = Path(scratch).resolve()
        if config.get("command"):
            notes = _rebuild_code(run, Path(run.read_json("provenance.json").get("code_dir") or workdir), code_dir)
        else:
            notes = _changed_input(run, composed.settings.data.file, workdir)
        plan = make_plan(composed, workdir, code_dir=code_dir if config.get("command") else None)
        if (record["workload"] or {}).get("shortened") and plan.training and "train.steps" not in composed.overridden:
            plan = dataclasses.replace(plan, training=dataclasses.replace(plan.training, shortened=True))
        yield dataclasses.replace(plan, rerun_of=run.id).noting(f"This repeats {run.id}.", *notes)


def _digest(path: Path) -> str | None:
    digest = hashlib.sha256()
    with contextlib.suppress(OSError), path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
        return digest.hexdigest()
    return None


def _changed_input(run: RunFolder, file: str | None, workdir: Path) -> list[str]:
    changed = file and _digest(workdir / os.path.expanduser(file)) not in run.read_json("code.json").values()
    return [f"{file} has CHANGED since that run."] if changed else []


def _rebuild_code(run: RunFolder, source: Path, target: Path) -> list[str]:
    """Scripts come from the archive. Any other file can only come from where it was."""
    kept, edited, changed = kept_sources(run), [], []
    for name, digest in run.read_json("code.json").items():
        if os.path.isabs(name) or ".." in name.split("/"):
            raise Refusal(f"{run.path / 'code.json'} is damaged: it names {name!r}.")
        path, same = safe_path(target, name), _digest(source / name) == digest
        if name in kept:
            path.write_bytes(kept[name][0])
            path.chmod(kept[name][1])
            edited += [name] * (not same)
            continue
        changed += [name] * (not same)
        if (source / name).is_file():
            path.symlink_to(source / name)  # A link to a file is shipped as that file.
    # Empty folders and links to folders have no digest, and a script may still need them.
    for entry in source.iterdir() if source.is_dir() else []:
        if entry.is_dir() and not os.path.lexists(target / entry.name):
            if entry.is_symlink():
                (target / entry.name).symlink_to(entry.resolve())
            elif not any(entry.iterdir()):
                (target / entry.name).mkdir()
    notes = [f"The archive's copies are used of {some(edited)}, which have changed since."] * bool(edited)
    return notes + [f"These have CHANGED or gone since that run, and the archive has no copy: {some(changed)}."] * bool(
        changed
    )
