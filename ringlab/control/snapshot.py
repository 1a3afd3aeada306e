"""Chooses the files of the working directory that travel to the nodes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from ringlab.archive.git import git
from ringlab.config.units import describe_size
from ringlab.errors import Refusal

MAX_FILES = 50_000

_NEVER_SHIPPED = {".git", ".hg", ".svn", "__pycache__", "log_archives", ".ringlab"}

# Ignore rules, each with the folder that its patterns are relative to. Later ones win.
_Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass(frozen=True)
class Snapshot:
    root: Path
    names: list[str]
    size_bytes: int


def take_snapshot(root: Path, limit_bytes: int, left_out: list[Path], needed: list[str]) -> Snapshot:
    """List what git would not ignore, and `needed` regardless, or refuse as soon as it is too much."""
    tracked = (git(root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") or "").split("\0")
    extra = [name for name in (*tracked, *needed) if name and os.path.isfile(root / name)]
    sizes: dict[str, int] = {}
    total = 0
    for names in (_walk(root, root, _inherited_rules(root), left_out), extra):
        for name in names:
            path = root / name
            if name in sizes or _inside_link(root, path):
                continue
            sizes[name] = path.stat().st_size if path.is_file() else 0
            total += sizes[name]
            if total > limit_bytes or len(sizes) > MAX_FILES:
                raise _too_much(root, sizes, limit_bytes)
    return Snapshot(root, sorted(sizes), total)


def _inside_link(root: Path, path: Path) -> bool:
    return path.parent.resolve() != root.resolve() / path.parent.relative_to(root)


def _read_rules(folder: Path, file: Path) -> _Rules:
    try:
        data = file.read_bytes()
    except OSError:
        return []
    utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # As PowerShell's `>` writes it.
    lines = data.decode("utf-16", "replace") if utf16 else data.decode("utf-8-sig", "surrogateescape")
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines.splitlines())))]


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except Exception:  # git passes over a malformed line, too.
        return False
    return True


def _inherited_rules(root: Path) -> _Rules:
    """Return the rules from above `root` in its repository, unless they ignore `root` itself."""
    top = Path((git(root, "rev-parse", "--show-toplevel") or "").rstrip("\n"))
    if not top.is_absolute() or not root.is_relative_to(top):
        return []
    default = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    personal = (git(root, "config", "--path", "core.excludesFile") or str(default)).rstrip("\n")
    private = (git(root, "rev-parse", "--git-path", "info/exclude") or "").rstrip("\n")
    rules = _read_rules(top, Path(personal)) + _read_rules(top, root / private)
    for folder in reversed([parent for parent in root.parents if parent.is_relative_to(top)]):
        rules += _read_rules(folder, folder / ".gitignore")
    return [] if root != top and _ignored(root, True, rules) else rules


def _ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _is_environment_or_run(folder: Path) -> bool:
    has = [os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta", "run.json", "provenance.json")]
    return has[0] or has[1] or (has[2] and has[3])


def _walk(root: Path, folder: Path, rules: _Rules, left_out: list[Path]) -> Iterator[str]:
    rules = rules + _read_rules(folder, folder / ".gitignore")
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise Refusal(f"cannot read {folder} to ship it: {error.strerror}.\nAdd it to .gitignore.") from error
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if entry.name in _NEVER_SHIPPED or path in left_out or _ignored(path, is_folder, rules):
            continue
        if is_folder and not _is_environment_or_run(path):
            yield str(path.relative_to(root))
            yield from _walk(root, path, rules, left_out)
        elif entry.is_symlink() or entry.is_file():
            yield str(path.relative_to(root))


def _too_much(root: Path, sizes: dict[str, int], limit_bytes: int) -> Refusal:
    too_many = len(sizes) > MAX_FILES
    weights: dict[str, int] = {}
    for name, size in sizes.items():
        top = name.partition("/")[0]
        weights[top] = weights.get(top, 0) + (1 if too_many else size)
    largest = sorted(weights, key=weights.__getitem__, reverse=True)[:3]
    shown = ", ".join(
        f"{n} ({weights[n]:,} files)" if too_many else f"{n} ({describe_size(weights[n])})" for n in largest
    )
    limit = f"{MAX_FILES:,} files" if too_many else f"snapshot_limit={describe_size(limit_bytes)}"
    return Refusal(
        f"{root} is too much to ship to the nodes: over {limit}.\nLargest so far: {shown}.\n"
        "List what the ranks do not need in .gitignore, and give data an absolute path."
    )
