"""Plans a run again from its archive: the same config, and either the code as it was or its checkpoints."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ringlab.archive.folder import RunFolder
from ringlab.archive.reading import main_role, read_config
from ringlab.archive.sources import kept_sources
from ringlab.config.saved import restore
from ringlab.config.schema import Composed
from ringlab.errors import Refusal
from ringlab.node.transfer import safe_path
from ringlab.plan import Plan, make_plan
from ringlab.report.summary import some
from ringlab.studies.changes import changed_code, changed_inputs, digest, folders_of
from ringlab.studies.refitting import Refit, fitted_keys, reopen
from ringlab.studies.resuming import resuming
from ringlab.studies.secrets import refill_secrets


def compose_again(
    run: RunFolder, overrides: Sequence[str], command: Sequence[str], resumes: bool
) -> tuple[Composed, Refit]:
    record, config = run.read(), read_config(run)
    config["archive_dir"] = str(run.path.parent)
    for role in record["roles"]:  # There a script's path is relative to the code.
        own = config.get("roles", {}).get(role["name"], {})
        holder = own if own.get("command") else config if role is main_role(record) else {}
        holder["command"] = holder.get("command") and role["command"]
    config["trace"] = str(run.path) if record.get("replay") else None
    composed = restore(config, overrides, folders_of(run)[0], command)
    refill_secrets(composed.settings)
    shortened = bool((record["workload"] or {}).get("shortened"))
    return composed, reopen(composed, fitted_keys(run, record, config), shortened, resumes)


@contextlib.contextmanager
def plan_again(
    run: RunFolder, overrides: Sequence[str], command: Sequence[str], resumes: bool = False
) -> Iterator[Plan]:
    """A run that `resumes` takes the code as it is now, since that may have been mended."""
    composed, refit = compose_again(run, overrides, command, resumes)
    config, (workdir, source) = read_config(run), folders_of(run)
    has_code = config["command"] or any(role["command"] for role in config.get("roles", {}).values())
    with tempfile.TemporaryDirectory() as scratch:
        code_dir, notes = None, []
        if has_code and resumes and source.is_dir() and run.read_json("provenance.json").get("code_dir"):
            code_dir = source
            if edited := changed_code(run, source):
                notes.append(f"These have changed since, and are used as they are now: {some(edited)}.")
        elif has_code:
            code_dir = Path(scratch).resolve()
            notes += _rebuild_code(run, source, code_dir)
        plan = refit.applied_to(make_plan(composed, workdir, code_dir=code_dir))
        if resumes:
            yield resuming(plan, run).noting(*notes)
        else:
            notes += [f"{file} has CHANGED since that run." for file in changed_inputs(run, workdir, composed.settings)]
            yield dataclasses.replace(plan, rerun_of=run.id).noting(f"This repeats {run.id}.", *notes)


def _rebuild_code(run: RunFolder, source: Path, target: Path) -> list[str]:
    """Scripts come from the archive. Any other file can only come from where it was."""
    kept, edited, changed = kept_sources(run), [], []
    for name, was in run.read_json("code.json").items():
        if os.path.isabs(name) or ".." in name.split("/"):
            raise Refusal(f"{run.path / 'code.json'} is damaged: it names {name!r}.")
        path, same = safe_path(target, name), digest(source / name) == was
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
