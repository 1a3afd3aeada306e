"""Reads pickles of plain data and integer arrays, and cannot be made to run anything.

A pickle names the functions that rebuild its objects. Here the few names that numpy uses lead to inert
stand-ins, so not even numpy's own code sees the file's bytes until they have been checked.
"""

from __future__ import annotations

import pickle
import re
from typing import IO, Any

import numpy as np


class _Recipe:
    """Remembers how the pickle wanted something built."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Type(_Recipe):
    def build(self) -> np.dtype[Any]:
        code = "".join(p.decode() if isinstance(p, bytes) else p for p in (self.state[1], self.arguments[0]))
        if not re.fullmatch(r"[<>|=][iu][1248]", code):
            raise pickle.UnpicklingError(f"it holds an array of {code}, not of integers")
        return np.dtype(code)


class _Array(_Recipe):
    def build(self) -> np.ndarray:
        if self.state:
            _, shape, kind, column_major, data = self.state
        else:
            data, kind, shape, order = self.arguments
            column_major = order == "F"
        return np.frombuffer(data, _Type.build(kind)).reshape(shape, order="F" if column_major else "C")


class _Scalar(_Recipe):
    def build(self) -> int:
        return int(np.frombuffer(self.arguments[1], _Type.build(self.arguments[0]))[0])


_STAND_INS = {
    "dtype": _Type,
    "ndarray": _Recipe,
    "_reconstruct": _Array,
    "_frombuffer": _Array,
    "scalar": _Scalar,
}


class _Unpickler(pickle._Unpickler):
    """The pure-Python reader, since one damaged byte can make the C one allocate many gigabytes."""

    def find_class(self, module: str, name: str) -> Any:
        # Each is made afresh, since a pickle can also set attributes on what it is given.
        if module.partition(".")[0] == "numpy" and name in _STAND_INS:
            return lambda *arguments: _STAND_INS[name](*arguments[:4])
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes for Python 2.
            return lambda text, _: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name} to be run")


def _build(value: Any) -> Any:
    return value.build() if isinstance(value, (_Array, _Scalar)) else value


def load_fields(file: IO[bytes]) -> dict[str, Any]:
    """Read a pickled dict, from Python 2 or 3, whose values are plain data, arrays, or lists of them."""
    return {
        key.decode() if isinstance(key, bytes) else key: (
            [_build(item) for item in value] if isinstance(value, list) else _build(value)
        )
        for key, value in _Unpickler(file, encoding="bytes").load().items()
    }
