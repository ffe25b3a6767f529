"""How much memory of their own a model's GPUs have."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from keepwarm.engine.hardware.libraries import backend_libraries, backends_to_try
from keepwarm.engine.ipc.probe_tasks import MeasureGpus
from keepwarm.engine.state.files import read_json
from keepwarm.engine.supervisor import probe_cache, probes
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.settings import ModelSettings


def gpu_memory(chosen: ModelSettings, state: Path) -> int:
    """In bytes, less a margin. 0 for the CPU, for a GPU that shares its memory, and for RPC."""
    backend = backends_to_try(chosen.backend)[0]
    if backend in ("cpu", "rpc") or backend not in backend_libraries():
        return 0
    return measured(backend, probe_cache.path_of_gpus(state, backend))


@cache
def measured(backend: str, path: Path) -> int:
    """It is kept on disk, as a driver takes a second to start."""
    match read_json(path):
        case {"memory": int(memory)}:
            return memory
    memory = 0
    with suppress(EngineError, OSError):  # loading the model will tell what is wrong
        memory = probes.run(MeasureGpus(ModelSettings(backend=backend)), probes.TIMEOUT)
        probe_cache.write(path, {"memory": memory})
    return memory
