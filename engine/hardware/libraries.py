"""Find the compiled libraries, without loading any backend."""

import ctypes
import os
import re
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from keepwarm.engine.hardware import host

# Hexagon's htp libraries run on the NPU itself.
BACKEND_LIBRARY = re.compile(r"libggml-(?!base\.|htp)([a-z]+).*\.so")
NOT_ACCELERATORS = ("cpu", "blas", "rpc")
FALLBACKS = ("vulkan", "opencl", "hexagon")  # a GPU maker's own backend is faster than these


def library_folder() -> Path:
    bindings = find_spec("keepwarm.engine.runtimes.llama._native.llama_cpp")
    if not (bindings and bindings.origin):
        raise ImportError("keepwarm's native parts have not been built. Run `make install`.")
    return Path(bindings.origin).parent / "lib"


def ggml_library(name: str) -> Path:
    """Load it before whatever needs it, which would take another's from LD_LIBRARY_PATH."""
    return next(library_folder().glob(f"lib{name}.*"))


def load_headers_library() -> ctypes.CDLL:
    ctypes.CDLL(str(ggml_library("ggml-base")))
    return ctypes.CDLL(str(library_folder() / "libkeepwarm-headers.so"))


def backend_libraries() -> dict[str, list[Path]]:
    """By backend. A portable build has a CPU library for each generation of processors."""
    found = defaultdict(list)
    added = Path(os.environ.get("GGML_BACKEND_PATH", ""))  # a backend that was built separately
    for path in [*sorted(library_folder().iterdir()), *filter(Path.is_file, [added.absolute()])]:
        if name := BACKEND_LIBRARY.fullmatch(path.name):
            found[name[1]].append(path)
    return dict(found)


def accelerators() -> list[str]:
    """The GPU and NPU backends of this build, the most promising first."""
    built = backend_libraries()
    own = [name for name in built if name not in (*NOT_ACCELERATORS, *FALLBACKS)]
    return own + [name for name in FALLBACKS if name in built]


def default_backends() -> list[str]:
    """A phone's GPU is often slower than its CPU, so it is used only if named or tuned."""
    return ["cpu"] if host.is_android() else [*accelerators(), "cpu"]


def backends_to_try(named: str | None) -> list[str]:
    return list(dict.fromkeys([named, "cpu"])) if named else default_backends()


def patches() -> list[str]:
    """The names of the patches that llama.cpp was built with."""
    return (library_folder().parent / "patches.txt").read_text().split()
