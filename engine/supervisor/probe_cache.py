"""Cache the result of probing a backend with a model, so that later loads skip the probe.

A file that cannot be read or written costs only another probe.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from keepwarm.engine.hardware import host
from keepwarm.engine.hardware.libraries import backend_libraries
from keepwarm.engine.state.files import read_json, write_json
from keepwarm.engine.supervisor.tuned import FOLDER, make_folder, shape
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import ModelSettings

SUFFIX = ".verdict"
VERSION = 1
REMEDY = "`keepwarm doctor --forget` gives it another try."
DRIVER_VARIABLES = ("GGML_", "VK_", "CUDA_", "OCL_")


@dataclass(frozen=True)
class ProbeResult:
    backend: str
    model: str
    objection: str | None


def path_of(state: Path, backend: str, info: ModelInfo, settings: ModelSettings) -> Path:
    """The file name is a hash of everything that may change the result."""
    subject = [
        *(backend, shape(info), *driver(backend)),
        [settings.gpu_layers, settings.flash_attention],
        [value for name, value in vars(settings).items() if name.startswith(backend)],
    ]
    return named_after(subject, state)


def path_of_gpus(state: Path, backend: str) -> Path:
    return named_after([backend, *driver(backend)], state)


def driver(backend: str) -> list[object]:
    return [*build(backend), host.graphics()]


def build(backend: str) -> list[object]:
    """With the kernel's release, because a phone's drivers are updated with its kernel."""
    builds = [file.stat() for file in backend_libraries()[backend]]
    return [
        os.uname().release,
        [(build.st_size, build.st_mtime_ns) for build in builds],
        sorted(item for item in os.environ.items() if item[0].startswith(DRIVER_VARIABLES)),
    ]


def named_after(subject: list[object], state: Path) -> Path:
    return state / FOLDER / (xxhash.xxh3_64_hexdigest(json.dumps(subject).encode()) + SUFFIX)


def read(path: Path) -> ProbeResult | None:
    match read_json(path):
        case {"backend": str(backend), "model": str(model), "objection": str() | None as why}:
            return ProbeResult(backend, model, why)
    return None


def write(path: Path, fields: Mapping[str, object]) -> None:
    with suppress(OSError):
        make_folder(path.parent.parent)
        write_json(path, {"version": VERSION, **fields})


def remembered(state: Path) -> list[ProbeResult]:
    return [*dict.fromkeys(filter(None, map(read, sorted((state / FOLDER).glob(f"*{SUFFIX}")))))]


def forget(state: Path) -> None:
    for path in (state / FOLDER).glob(f"*{SUFFIX}"):
        path.unlink(missing_ok=True)
