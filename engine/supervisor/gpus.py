"""How much memory of their own a model's GPUs have."""

import time
from pathlib import Path

from keepwarm.engine.hardware.drivers import shares_memory
from keepwarm.engine.hardware.libraries import backend_libraries, backends_to_try
from keepwarm.engine.ipc.probe_tasks import MeasureGpus
from keepwarm.engine.state.files import read_json
from keepwarm.engine.supervisor import probe_cache, probes
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.settings import ModelSettings

RECENT = 10  # seconds for which a failed measurement stands even for a load

_measured: dict[Path, int] = {}
_failed_at: dict[Path, float] = {}


def gpu_memory(chosen: ModelSettings, state: Path) -> int:
    """In bytes, less a margin. 0 for the CPU, for a GPU that shares its memory, and for RPC."""
    backend = backends_to_try(chosen.backend)[0]
    if backend in ("cpu", "rpc") or backend not in backend_libraries() or shares_memory(backend):
        return 0
    path = probe_cache.path_of_gpus(state, backend)
    if path not in _measured and path not in _failed_at:
        try:
            _measured[path] = measure(backend, path)
        except (EngineError, OSError):  # loading the model will tell what is wrong
            _failed_at[path] = time.monotonic()
    return _measured.get(path, 0)


def forget_failures() -> None:
    """For a load. A list of models, which clients ask for often, must not start a driver."""
    for path, when in list(_failed_at.items()):
        if time.monotonic() - when >= RECENT:
            _failed_at.pop(path, None)


def measure(backend: str, path: Path) -> int:
    """It is kept on disk, as a driver takes a second to start."""
    match read_json(path):
        case {"memory": int(memory)}:
            return memory
    memory = probes.run(MeasureGpus(ModelSettings(backend=backend)), probes.TIMEOUT)
    probe_cache.write(path, {"memory": memory})
    return memory
