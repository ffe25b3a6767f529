"""Pick the library and the kernels that run on the CPU: the best that have passed their check here.

One file for each build and processor remembers what passed and what was set aside, so a later load
checks nothing. A path is set aside there only once another has done what it could not. So a fault
in one model cannot leave the others without a path.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from keepwarm.engine.hardware import host
from keepwarm.engine.hardware.libraries import backend_libraries
from keepwarm.engine.ipc.messages import CpuPath, Load
from keepwarm.engine.models.header import HeaderError, read_header
from keepwarm.engine.models.stamps import files_stamp
from keepwarm.engine.models.tensor_types import TENSOR_TYPES
from keepwarm.engine.state.files import read_json
from keepwarm.engine.supervisor import cpu_check, probe_cache
from keepwarm.engine.supervisor.probe_cache import REMEDY
from keepwarm.engine.supervisor.probes import Adopt
from keepwarm.engine.types.errors import WorkerError

log = logging.getLogger("keepwarm.engine")

# Values of KEEPWARM_KERNELS, in the order in which they are tried.
KERNELS = ("default", "stock-matrices", "0", "plain")

Faults = Mapping[CpuPath, str]


class CpuPaths:
    def __init__(self, state: Path) -> None:
        subject = ["cpu", host.processor(), host.instruction_sets(), *probe_cache.build("cpu")]
        self._file = probe_cache.named_after(subject, state)
        self.set_aside: dict[str, str] = {}  # why, by the path's name
        self._passed: dict[str, str] = {}  # a path's name, by what was asked of it
        match read_json(self._file):
            case {"set_aside": dict(set_aside), "passed": dict(passed)}:
                self.set_aside, self._passed = set_aside, passed

    def candidates(self, tuned: str | None, adopt: Adopt = lambda _: None) -> Iterator[CpuPath]:
        """Those that are not set aside, the best first."""
        return filter(self._is_open, paths_of(cpu_check.suitable_libraries(adopt), tuned))

    def choose(self, load: Load, crashed: Faults, adopt: Adopt = lambda _: None) -> CpuPath:
        """`crashed` has the paths that passed their check, and then failed with this model."""
        threads = min(load.prefill_threads.count, 2)  # more would run no other code
        key = f"{files_stamp(load.all_files)} {wanted(load.kernels)} {threads}"
        for path in paths_of(backend_libraries()["cpu"], load.kernels):
            if str(path) == self._passed.get(key) and self._is_open(path) and path not in crashed:
                return path
        faults, types = dict[CpuPath, str](), weight_types(load)
        for path in self.candidates(load.kernels, adopt):
            if path in crashed:
                continue
            if objection := cpu_check.objection(path, types, threads, adopt):
                faults[path] = objection
                continue
            if not crashed:  # those are not set aside yet, and come first again after a restart
                self._passed[key] = str(path)
            self.reject(faults, instead=path)
            return path
        raise nothing_works(load.model, {**crashed, **faults})

    def reject(self, faults: Faults, instead: CpuPath) -> None:
        for path, why in faults.items():
            self.set_aside[str(path)] = why
            log.warning("%s is set aside, and %s runs instead: %s %s", path, instead, why, REMEDY)
        probe_cache.write(self._file, {"set_aside": self.set_aside, "passed": self._passed})

    def _is_open(self, path: CpuPath) -> bool:
        return str(path) not in self.set_aside


def wanted(tuned: str | None) -> str:
    return os.environ.get("KEEPWARM_KERNELS") or tuned or KERNELS[0]


def paths_of(libraries: Iterable[Path], tuned: str | None) -> list[CpuPath]:
    kernels = dict.fromkeys([wanted(tuned), *KERNELS])
    return [CpuPath(library, name) for library in libraries for name in kernels]


def weight_types(load: Load) -> list[int]:
    found: set[int] = set()
    for file in load.all_files:
        with suppress(HeaderError, OSError):  # loading it will say so
            found |= {t.type for t in read_header(file).tensors.values() if len(t.shape) > 1}
    return sorted(found & TENSOR_TYPES.keys())


def nothing_works(model: str, faults: Faults) -> WorkerError:
    cause = next((f"{path}: {why}" for path, why in faults.items()), "None of it suits this CPU.")
    return WorkerError(
        f"None of this build's CPU code can run {model} here. {cause} Download it again, or try "
        "another model. If none runs, build keepwarm on this machine with another compiler or with "
        "CMAKE_ARGS=-DKEEPWARM_PORTABLE=ON."
    )
