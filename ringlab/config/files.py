"""Reads a YAML config file as its author meant it."""

import codecs
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ringlab.errors import Refusal

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 10_000


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type, so 12:00:00, no and 012 stay what was written."""

    yaml_implicit_resolvers: ClassVar[dict[str, list[tuple[str, re.Pattern[str]]]]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def decode(data: bytes) -> str:
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def read_text_file(path: Path, limit_bytes: int = MAX_FILE_BYTES, fallback: str | None = None) -> str:
    """A `fallback` encoding is for files in which only prose can be other than ASCII."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise Refusal(f"{path} is larger than {limit_bytes >> 20} MiB, the limit for such a file.")
        text = decode(data)
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        if not fallback:
            line = data[: error.start].count(b"\n") + 1
            raise Refusal(f"{path}, line {line}: this is not UTF-8.\nSave the file as UTF-8.") from error
        text = data.decode(fallback)
    return text.rstrip("\x1a")  # A DOS end-of-file mark.


def read_config(path: Path) -> tuple[dict[str, Any], str | None]:
    """Return a file's content and the package that its header names."""
    # Editors leave tabs at line ends, where YAML allows none.
    text = re.sub(r"[ \t]+(?=[\r\n]|\Z)", "", read_text_file(path))
    try:
        content = _normalise(yaml.load(text, _TextLoader) or {}, [MAX_VALUES], path)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Check indents and quotes."
        raise Refusal(f"{path}, line {line}: {error.problem}.\n{advice}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise Refusal(f"{path} is not YAML that can be read: {str(error).splitlines()[0]}") from error
    if not isinstance(content, dict):
        raise Refusal(f"{path} must hold `key: value` lines, with a space after each colon.")
    header = re.search(r"^#\s*@package\s+(\S+)", text, re.MULTILINE | re.IGNORECASE)
    return content, header[1].lower() if header else None


def _normalise(value: Any, budget: list[int], path: Path, keep_case: bool = False) -> Any:
    """Put keys in lower case, variables' names aside, and stop aliases from expanding without end."""
    budget[0] -= 1
    if budget[0] < 0:
        raise Refusal(f"{path} holds more than {MAX_VALUES:,} values, the limit for a config file.")
    if isinstance(value, list):
        return [_normalise(item, budget, path) for item in value]
    if not isinstance(value, dict):
        return value
    named = (
        (str(key) if keep_case or str(key).lstrip("+").startswith("env.") else str(key).lower(), item)
        for key, item in value.items()
    )
    return {key: _normalise(item, budget, path, keep_case=key == "env") for key, item in named}


def interpolation_advice(key: str, value: object) -> str:
    escaped = str(value).replace("${", "\\${")
    return f"{key} holds ${{...}}, which here must name another config key.\nTo keep it as text, write {escaped}"
