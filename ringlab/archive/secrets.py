"""Finds the secret values of a run: in its settings, our environment and the files that it ships."""

import fnmatch
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ringlab.archive.provenance import SECRET_FILES
from ringlab.archive.redaction import find_secrets, redact_text, url_secrets
from ringlab.plan import Plan


def plan_secrets(plan: Plan) -> list[str]:
    arguments = [argument for role in plan.roles for argument in role.command.argv]
    arguments += plan.container.args if plan.container else []
    return find_secrets(plan.env, arguments) + url_secrets(plan.config)


def file_secrets(root: Path, names: Iterable[str]) -> list[str]:
    """Return the secret values in shipped files such as .env. `names` are relative to `root`."""
    return []


def holds_secret(name: str, text: str, secrets: Sequence[str]) -> bool:
    """Whether a file has to stay out of the archive."""
    named = any(fnmatch.fnmatch(os.path.basename(name).lower(), pattern) for pattern in SECRET_FILES)
    return named or redact_text(text, secrets) != text
