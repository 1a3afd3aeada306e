"""Chooses the files of the working directory that travel to the nodes."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ringlab.archive.git import git
from ringlab.config.units import describe_size
from ringlab.control.ignore_rules import Rules, inherited_rules, is_ignored, read_rules
from ringlab.errors import Refusal

MAX_FILES = 50_000

_NEVER_SHIPPED = {".git", ".hg", ".svn", "__pycache__", "log_archives", ".ringlab"}

_SCRIPT_ENDINGS = (".py", ".sh")
_GLANCE_ENTRIES = 2_000


@dataclass(frozen=True)
class Snapshot:
    root: Path
    names: list[str]
    size_bytes: int
    included: frozenset[str] = frozenset()  # Those of `names` that only code.include brought in.
    left_out: list[str] = field(default_factory=list)  # A folder's name ends in a slash.
    followed: frozenset[str] = frozenset()  # Links to folders outside `root` that travel as those folders.
    links: dict[str, str] = field(default_factory=dict)  # Those that stay links, with their targets.
    also_seen: list[str] = field(default_factory=list)  # In place, the ranks can read what git ignores too.


def take_snapshot(
    root: Path,
    limit_bytes: int,
    never: Sequence[Path],
    needed: Sequence[str],
    include: Sequence[str] = (),
    nodes_lack: Callable[[str], bool] = lambda _: False,
) -> Snapshot:
    """List what git would not ignore, and `needed` regardless, or refuse as soon as it is too much.

    What `include` matches comes on top, and counts towards no limit but the number of files.
    """
    walker, sizes = _Walker(root, never), _Sizes(root, limit_bytes)
    sizes.add(walker.walk(root, inherited_rules(root)))
    tracked = (git(root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") or "").split("\0")
    sizes.add(name for name in (*tracked, *needed) if name and os.path.isfile(root / name))
    chosen = [name for pattern in include for name in _matches(root, pattern)]
    on_the_way = {str(part) for name in chosen for part in (Path(name), *Path(name).parents[:-1])}
    followed, links = _follow_links(walker, sizes, on_the_way, nodes_lack)
    regular = set(sizes.by_name)
    sizes.add(on_the_way, counted=False)
    for name in chosen:
        if (root / name).is_dir() and not _is_link_to_inside(root, root / name):
            sizes.add(walker.walk(root / name, None), counted=False)
    links |= {name: _target(root / name) for name in walker.take_links() if name not in {*followed, *links}}
    followed |= {name for name in on_the_way if _is_link_to_outside(root, root / name)}
    links = {name: target for name, target in links.items() if name not in followed}
    names = sorted(name for name in sizes.by_name if not _is_under_link(root, name, followed))
    left_out = sorted(_left_out(root, walker.ignored, names))
    included = frozenset(names) - regular
    return Snapshot(root, names, sum(sizes.by_name.values()), included, left_out, frozenset(followed), links)


def list_in_place(root: Path, never: Sequence[Path], needed: Sequence[str]) -> Snapshot:
    """Nothing travels, so the list is only for the archive, and ends where a snapshot would be refused."""
    walker = _Walker(root, never)
    names = sorted({*itertools.islice(walker.walk(root, inherited_rules(root)), MAX_FILES), *needed})
    return Snapshot(root, names, 0, also_seen=walker.ignored)


def is_script(name: str) -> bool:
    return name.endswith(_SCRIPT_ENDINGS)


class _Sizes:
    def __init__(self, root: Path, limit_bytes: int) -> None:
        self.by_name: dict[str, int] = {}
        self._root, self._limit_bytes, self._counted_bytes = root, limit_bytes, 0

    def add(self, names: Iterable[str], counted: bool = True) -> None:
        """Add all of them, or refuse and add none."""
        added, total = dict[str, int](), self._counted_bytes
        for name in (name for name in names if name not in self.by_name and name not in added):
            path = self._root / name
            added[name] = path.stat().st_size if path.is_file() else 0
            total += added[name] if counted else 0
            if total > self._limit_bytes or len(self.by_name) + len(added) > MAX_FILES:
                raise _too_much(self._root, self.by_name | added, self._limit_bytes)
        self.by_name |= added
        self._counted_bytes = total


class _Walker:
    def __init__(self, root: Path, never: Sequence[Path]) -> None:
        self.root, self._never = root, never
        self.ignored: list[str] = []
        self._links: list[str] = []

    def take_links(self) -> list[str]:
        """Name the links to folders outside the project that have been met since the last call."""
        links, self._links = self._links, []
        return links

    def walk(self, folder: Path, rules: Rules | None) -> Iterator[str]:
        """Without `rules`, ignore files count for nothing."""
        if rules is not None:
            rules = rules + read_rules(folder, folder / ".gitignore")
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise Refusal(f"cannot read {folder} to ship it: {error.strerror}.\nAdd it to .gitignore.") from error
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            name = str(path.relative_to(self.root))
            if entry.name in _NEVER_SHIPPED or path in self._never:
                continue
            if (rules and is_ignored(path, is_folder, rules)) or (is_folder and _is_environment_or_run(path)):
                self.ignored.append(name)
            elif is_folder:
                yield name
                yield from self.walk(path, rules)
            elif entry.is_symlink() or entry.is_file():
                if entry.is_symlink() and _is_link_to_outside(self.root, path):
                    self._links.append(name)
                yield name


def _follow_links(
    walker: _Walker, sizes: _Sizes, included: set[str], nodes_lack: Callable[[str], bool]
) -> tuple[set[str], dict[str, str]]:
    """Ship the folder behind a link if it holds code, which must not change under the run, or if a node lacks it."""
    followed, kept = set[str](), dict[str, str]()
    pending = walker.take_links()
    while pending:
        name = pending.pop()
        path, target = walker.root / name, _target(walker.root / name)
        loops = any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents)
        if loops or name in included or not (_holds_code(path) or nodes_lack(target)):
            kept[name] = target
            continue
        try:
            sizes.add(walker.walk(path, read_rules(walker.root, walker.root / ".gitignore")))
            followed.add(name)
            pending += walker.take_links()
        except Refusal:  # Too much to ship, so every node has to have it.
            kept[name] = target
            walker.take_links()
    return followed, kept


def _matches(root: Path, pattern: str) -> list[str]:
    name = os.path.relpath(root / os.path.expanduser(pattern), root)
    if name == ".." or name.startswith("../"):
        raise Refusal(
            f"{pattern}, in code.include, is outside {root}.\n"
            "Put a link to it in the project, or use code.in_place=true where the nodes see this folder."
        )
    if name == ".":
        return [entry for entry in sorted(os.listdir(root)) if entry not in _NEVER_SHIPPED]
    if os.path.lexists(root / name):
        return [name]
    if found := sorted(glob.glob(name, root_dir=root, recursive=True)):
        return [os.path.normpath(match) for match in found]
    raise Refusal(f"{pattern}, in code.include, matches nothing in {root}.")


def _target(link: Path) -> str:
    return os.path.abspath(link.parent.resolve() / os.readlink(link))


def _is_link_to_inside(root: Path, path: Path) -> bool:
    return path.is_symlink() and path.resolve().is_relative_to(root.resolve())


def _is_link_to_outside(root: Path, path: Path) -> bool:
    return path.is_symlink() and path.is_dir() and not _is_link_to_inside(root, path)


def _is_under_link(root: Path, name: str, followed: set[str]) -> bool:
    return any(str(parent) not in followed and (root / parent).is_symlink() for parent in Path(name).parents[:-1])


def _holds_code(folder: Path) -> bool:
    """Look only at its top two levels, since it may be a data set of millions of files."""
    names = itertools.chain(glob.iglob("*", root_dir=folder), glob.iglob("*/*", root_dir=folder))
    return any(map(is_script, itertools.islice(names, _GLANCE_ENTRIES)))


def _left_out(root: Path, ignored: list[str], names: list[str]) -> Iterator[str]:
    """An ignored folder of which a part is shipped stands for its other entries."""
    shipped = {*names, *(str(parent) for name in names for parent in Path(name).parents)}
    pending = list(dict.fromkeys(ignored))
    for name in pending:
        is_folder = (root / name).is_dir()
        if name not in shipped:
            yield f"{name}/" if is_folder else name
        elif is_folder and not _is_link_to_inside(root, root / name):
            pending += [f"{name}/{entry}" for entry in os.listdir(root / name) if entry not in _NEVER_SHIPPED]


def _is_environment_or_run(folder: Path) -> bool:
    has = [os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta", "run.json", "provenance.json")]
    return has[0] or has[1] or (has[2] and has[3])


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
        "List what the ranks do not need in .gitignore. "
        "Where the nodes see this folder, code.in_place=true ships nothing."
    )
