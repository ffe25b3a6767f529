"""The first release's name for the library. It gives way to any other `engine` on the path."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

# Python finds this file before a folder without `__init__.py`, and before later path entries.
here = Path(__file__).resolve().parent
spec = PathFinder.find_spec(__name__, [path for path in sys.path if Path(path).resolve() != here])
if spec and spec.loader:
    sys.modules[__name__] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
elif spec and any(any(Path(f).rglob("*.py")) for f in spec.submodule_search_locations or ()):
    sys.modules[__name__] = module_from_spec(spec)
else:
    sys.modules[__name__] = import_module("keepwarm")
