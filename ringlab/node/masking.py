"""Recognises secrets by their names and hides their values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

# Masking a shorter value would also blank ordinary words and numbers.
MIN_SECRET_LENGTH = 6

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|(api|access|private|secret|auth|license)[-_.]?key"
    r"|(^|[-_.])(pass|auth|pat)|^-+key|(?-i:_KEY))$|(^|[-_.])(secret|password)[-_.]",
    re.IGNORECASE,
)
_VOCABULARY_NAME = re.compile(r"(^|[-_.])(bos|eos|pad|unk|sep|cls|mask|stop|start|end|next)[-_]?token$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _VOCABULARY_NAME.search(name)


def url_passwords(text: str) -> list[str]:
    return _URL_PASSWORD.findall(text)


def secret_values(variables: Mapping[str, str]) -> list[str]:
    """Return the values worth masking: those with a secret's name, paths aside, and passwords in URLs."""
    found = [v for name, v in variables.items() if is_secret_name(name) and not v.startswith(("/", "~/"))]
    found += [password for value in variables.values() for password in url_passwords(value)]
    return [value for value in found if len(value) >= MIN_SECRET_LENGTH]


def mask_bytes(data: bytes, secrets: Iterable[bytes]) -> bytes:
    """Overwrite each secret with as many stars, so that offsets into a log stay valid."""
    for secret in sorted(secrets, key=len, reverse=True):
        data = data.replace(secret, b"*" * len(secret))
    return data


def unfinished_secret_length(data: bytes, secrets: Iterable[bytes]) -> int:
    """Count the bytes at the end of `data` that the next write could turn into a secret."""
    return max((n for s in secrets for n in range(1, len(s)) if data.endswith(s[:n])), default=0)


def read_masked(path: Path, offset: int, count: int, secrets: list[bytes], growing: bool) -> bytes:
    """Read up to `count` bytes. A secret is hidden even where it straddles either end of them."""
    margin = max(map(len, secrets), default=0)
    start = max(0, offset - margin)
    with path.open("rb") as file:
        file.seek(start)
        window = file.read(offset - start + count + margin)
    end = len(window) - (unfinished_secret_length(window, secrets) if growing else 0)
    return mask_bytes(window, secrets)[:end][offset - start :][:count]
