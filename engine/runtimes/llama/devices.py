"""The devices to compute on. Only the chosen backend is loaded, since a bad driver may crash."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from keepwarm.engine.hardware import drivers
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
    if backend == "opencl":  # it takes any device with Intel in its name, a processor too
        found = [device for device in found if not drivers.is_software(device.description)]
    if not found:
        raise unusable(backend, "It found no device that it supports.")
    return [device for device in found if not device.integrated] or found


def own_memory(settings: ModelSettings) -> int:
    """Of the devices that do not share the machine's, less a margin on each."""
    cards = [gpu for gpu in choose(settings) if not gpu.integrated]
    if not all(card.memory for card in cards):  # as CUDA answers while a card is full
        raise ModelError("Its driver does not tell how much memory it has.")
    real = (card for card in cards if not drivers.is_software(card.description))
    return sum(max(0, card.memory - GPU_MARGIN) for card in real)


def unusable(backend: str, why: str) -> ModelError:
    return ModelError(f"{why} {drivers.missing_step(backend)}".strip())


def sizes_that_fit(load: Load) -> Sizes | None:
    """None if the planned ones will do."""
    if not load.smaller or load.memory <= (room := free_memory(choose(load.settings)) + WORKER):
        return None
    fitting = (each for each in load.smaller if each.memory + load.companion_memory <= room)
    return next(fitting, load.smaller[-1])


def free_memory(gpus: list[Device]) -> int:
    return sum(gpu.free - GPU_MARGIN for gpu in gpus)


def driver_variables(settings: ModelSettings) -> dict[str, str]:
    # Where the NPU finds the half of the Hexagon backend that runs on it.
    npu_folders = [str(LIBRARIES), *os.environ.get("ADSP_LIBRARY_PATH", "").split(";")]
    variables = {
        "GGML_VK_DISABLE_DEVICE_ADDRESS": settings.vulkan_device_address is False,
        "GGML_VK_SUBMIT_MFLOPS": settings.vulkan_submit_mflops,
        "GGML_VK_QUEUE_PRIORITY": settings.vulkan_priority,
        "GGML_VK_SPLIT_ROWS": settings.vulkan_split_rows,
        "ADSP_LIBRARY_PATH": ";".join(dict.fromkeys(filter(None, npu_folders))),
    }
    return {name: str(value) for name, value in variables.items() if value}


@cache
def devices_of(backend: str, servers: tuple[str, ...]) -> list[Device]:
    """The devices that loading the backend adds. Its ggml name differs from its library's name."""
    known = len(from_json(bridge.kw_devices()))
    drivers.load_vendors_driver(backend)
    try:
        load(backend)
    except NativeError as error:
        raise unusable(backend, f"Its library cannot be loaded: {error}.") from error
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
