"""The first code that a node runs: it loads the agent from standard input, and writes nothing to disk."""

import importlib
import importlib.util
import json
import sys
import types
import zlib


class _MemoryImporter:
    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: object) -> object:
        if name not in self.sources:
            return None
        return importlib.util.spec_from_loader(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), module.__dict__)


def main() -> None:
    packed = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
    if sys.version_info[:2] < (3, 9):
        sys.exit(sys.executable + " is Python " + sys.version.split()[0] + "; ringlab needs 3.9 or later")
    sys.meta_path.insert(0, _MemoryImporter(json.loads(zlib.decompress(packed))))  # type: ignore[arg-type]
    importlib.import_module("ringlab_node.agent").serve()


if __name__ == "__main__":
    main()
