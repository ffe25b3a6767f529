"""`import engine`, the first release's name for `import keepwarm`.

Any other `engine` on the path is imported instead, so that installing keepwarm hides nothing.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def is_ours(folder: Path) -> bool:
    """An editable install has this file on the path twice."""
    return folder == Path(__file__).resolve().parent or (folder / "keepwarm/py.typed").exists()


# Python finds this file before later path entries, and before any folder without `__init__.py`.
entries = [Path(entry).resolve() for entry in sys.path]
spec = PathFinder.find_spec(__name__, [str(entry) for entry in entries if not is_ours(entry)])
if spec and spec.origin and spec.loader:
    sys.modules[__name__] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
elif folders := [str(e / __name__) for e in entries if any((e / __name__).rglob("*.py"))]:
    spec = ModuleSpec(__name__, None)  # a namespace package
    spec.submodule_search_locations = folders
    sys.modules[__name__] = module_from_spec(spec)
else:
    sys.modules[__name__] = import_module("keepwarm")
