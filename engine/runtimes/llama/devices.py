"""The devices to compute on. Only the chosen backend is loaded, since a bad driver may crash."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from keepwarm.engine.hardware.libraries import backend_libraries
from keepwarm.engine.ipc.messages import Load, Sizes
from keepwarm.engine.models.footprint import GPU_MARGIN, WORKER
from keepwarm.engine.runtimes.llama.native import (
    LIBRARIES,
    NativeError,
    bridge,
    checked,
    from_json,
    to_json,
)
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.settings import ModelSettings


@dataclass(frozen=True)
class Device:
    handle: int
    description: str
    gpu: bool
    integrated: bool
    memory: int  # bytes; 0 if it is unknown
    free: int  # when its backend was loaded


def choose(settings: ModelSettings) -> list[Device]:
    """The devices to put layers on: none for the CPU, and discrete ones if there are any."""
    load_cpu()
    if (backend := settings.backend or "cpu") == "cpu":
        return []
    os.environ.update(driver_variables(settings))
    found = [device for device in devices_of(backend, tuple(settings.rpc or ())) if device.gpu]
    if not found:
        raise ModelError("It found no device that it supports.")
    return [device for device in found if not device.integrated] or found


def sizes_that_fit(load: Load) -> Sizes | None:
    """None if the planned ones will do."""
    if not load.smaller or load.memory <= (room := free_memory(choose(load.settings)) + WORKER):
        return None
    fitting = (each for each in load.smaller if each.memory + load.companion_memory <= room)
    return next(fitting, load.smaller[-1])


def free_memory(gpus: list[Device]) -> int:
    return sum(gpu.free - GPU_MARGIN for gpu in gpus)


def driver_variables(settings: ModelSettings) -> dict[str, str]:
    variables = {
        "GGML_VK_DISABLE_DEVICE_ADDRESS": settings.vulkan_device_address is False,
        "GGML_VK_SUBMIT_MFLOPS": settings.vulkan_submit_mflops,
        "GGML_VK_QUEUE_PRIORITY": settings.vulkan_priority,
        "GGML_VK_SPLIT_ROWS": settings.vulkan_split_rows,
        # Where the Hexagon backend finds the libraries that it runs on the NPU.
        "ADSP_LIBRARY_PATH": os.environ.get("ADSP_LIBRARY_PATH") or LIBRARIES,
    }
    return {name: str(value) for name, value in variables.items() if value}


@cache
def devices_of(backend: str, servers: tuple[str, ...]) -> list[Device]:
    """The devices that loading the backend adds. Its ggml name differs from its library's name."""
    known = len(from_json(bridge.kw_devices()))
    try:
        load(backend)
    except NativeError as error:
        raise ModelError(f"Its library cannot be loaded: {error}.") from error
    for address in servers if backend == "rpc" else ():
        if not bridge.kw_add_rpc_server(address.encode()):
            raise ModelError(f"No RPC server of this version answers at {address}.")
    return [Device(**found) for found in from_json(bridge.kw_devices())[known:]]


@cache
def load_cpu() -> Path:
    """Load the CPU library that the supervisor chose, or else the best for this processor."""
    if "blas" in backend_libraries():
        load("blas")
    return load("cpu", os.environ.get("KEEPWARM_CPU_LIBRARY"))


def cpu_features() -> list[str]:
    load_cpu()
    return list(from_json(bridge.kw_cpu_features()))


def load(backend: str, library: str | None = None) -> Path:
    libraries = [library] if library else [str(path) for path in backend_libraries()[backend]]
    return Path(os.fsdecode(checked(bridge.kw_load_best_backend(to_json(libraries)))))
