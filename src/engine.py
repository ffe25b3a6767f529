"""The first release's name for the library. It gives way to any other `engine` on the path."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def is_ours(folder: Path) -> bool:
    return folder == Path(__file__).resolve().parent or (folder / "keepwarm/py.typed").exists()


# Python finds this file before a folder without `__init__.py`, and before later path entries.
spec = PathFinder.find_spec(__name__, [p for p in sys.path if not is_ours(Path(p).resolve())])
if spec and spec.origin and spec.loader:
    sys.modules[__name__] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
elif spec and any(any(Path(f).rglob("*.py")) for f in spec.submodule_search_locations or ()):
    sys.modules[__name__] = module_from_spec(spec)
else:
    sys.modules[__name__] = import_module("keepwarm")
