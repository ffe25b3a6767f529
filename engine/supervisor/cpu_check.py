"""Try a CPU library in a process of its own. It needs no llama.cpp, so it is quick."""

import sys
from collections.abc import Iterable
from pathlib import Path

from keepwarm.engine.hardware.libraries import backend_libraries, ggml_library, library_folder
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc.messages import CpuPath
from keepwarm.engine.supervisor import probes
from keepwarm.engine.supervisor.probes import Adopt, KilledError
from keepwarm.engine.types.errors import WorkerError

# To import keepwarm would take several times as long as the check.
PYTHON = [sys.executable, "-P", "-S", "-c"]
CALL = """
import ctypes, os, sys
*_, checker = map(ctypes.CDLL, sys.argv[1:4])
checker[sys.argv[4]](*map(os.fsencode, sys.argv[5:]))
"""
TIMEOUT = 30.0  # seconds


def suitable_libraries(adopt: Adopt = lambda _: None) -> list[Path]:
    """Those that this processor has the instructions for, the best first."""
    if len(libraries := backend_libraries()["cpu"]) == 1:
        return libraries
    scores = {library: score(library, adopt) for library in libraries}
    return sorted(filter(scores.get, libraries), key=scores.__getitem__, reverse=True)


def score(library: Path, adopt: Adopt) -> int:
    try:
        return int(call("kw_print_score", CpuPath(library), adopt))
    except KilledError:
        raise
    except WorkerError:
        return sys.maxsize  # so it is checked first, and set aside with its reason


def objection(
    path: CpuPath, weight_types: Iterable[int], threads: int, adopt: Adopt = lambda _: None
) -> str | None:
    types = " ".join(map(str, weight_types))
    try:
        return call("kw_print_objection", path, adopt, str(threads), types) or None
    except KilledError:
        raise
    except WorkerError as error:
        return str(error)


def timing(path: CpuPath, model: Path, threads: Threads, adopt: Adopt) -> list[float]:
    """Products a second in prefill and in decode, and the cores that it had. Or nothing."""
    numbers = " ".join(map(str, [threads.count, *threads.cores]))
    return [*map(float, call("kw_print_timing", path, adopt, str(model), numbers).split())]


def call(function: str, path: CpuPath, adopt: Adopt, *arguments: str) -> str:
    checker = str(library_folder() / "libkeepwarm-cpu-check.so")
    ggml = [str(ggml_library(name)) for name in ("ggml-base", "ggml")]
    command = [*PYTHON, CALL, *ggml, checker, function, str(path.library), *arguments]
    return probes.output_of(command, b"", TIMEOUT, adopt, path).decode()
