"""Reads a command together with the shell scripts that it names. Nothing is executed."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

_MAX_SCRIPTS = 20
_MAX_SCRIPT_BYTES = 1 << 20
_ONLY_TALK = re.compile(r"(?:^|[;&|])\s*(?:echo|printf)\s(?:\"[^\"]*\"|'[^']*'|[^;&|\n])*", re.MULTILINE)
_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?<!\S)#.*""")
_SHEBANG = re.compile(rb"#!.*\b(ba|da|z|k)?sh\b")
_PYTHON_PATH = re.compile(r"\bPYTHONPATH=(\S*)|\b(?:unset|-u)\s+PYTHONPATH\b")


def shell_text(argv: Sequence[str], workdir: Path) -> str:
    """Return the command's text, and that of each shell script that it leads to."""
    texts, seen = [(_plain(" ".join(argv)), workdir)], set[str]()
    for text, folder in texts:
        words = re.findall(r"[\w./+@-]+", re.sub(r"\$\w+", " ", text))
        names = ["Makefile", *words] if "make" in words else words
        # In "$HERE/train.sh", the variable is most often the script's folder.
        paths = [base / part for name in names for base in (workdir, folder) for part in (name, name.lstrip("/"))]
        paths += [workdir / word for word in argv if "\n" not in word]
        for path in dict.fromkeys(paths):
            if len(seen) < _MAX_SCRIPTS and os.path.realpath(path) not in seen and (script := _read_script(path)):
                seen.add(os.path.realpath(path))
                texts.append((_plain(script), path.parent))
    return "\n".join(text for text, _ in texts)


def _read_script(path: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES and path.suffix != ".py":
            content = path.read_bytes()
            named = path.suffix in (".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".pbs") or path.name == "Makefile"
            return content.decode(errors="replace") if named or _SHEBANG.match(content) else None
    return None


def _plain(script: str) -> str:
    """Join continued lines, and drop comments and messages."""
    joined = re.sub(r"\\\r?\n", " ", _COMMENT.sub(lambda match: match[1] or "", script))
    return _ONLY_TALK.sub("", joined)


def replaces_python_path(text: str) -> bool:
    """Whether a Python that it starts may miss the start-up hook, which is found through PYTHONPATH."""
    return any("PYTHONPATH" not in value for value in _PYTHON_PATH.findall(text))
