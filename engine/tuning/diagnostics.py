"""What this device and this build offer, and what stands in the way."""

import os
import platform
from dataclasses import dataclass, replace

from keepwarm.engine.hardware import android, drivers, host, threads
from keepwarm.engine.hardware.battery import read_battery
from keepwarm.engine.hardware.libraries import (
    accelerators,
    backend_libraries,
    backends_to_try,
    default_backends,
    patches,
)
from keepwarm.engine.ipc.probe_tasks import Cpu, DescribeCpu, ListDevices
from keepwarm.engine.supervisor import probe_cache, probes
from keepwarm.engine.supervisor.cpu_paths import CpuPaths
from keepwarm.engine.supervisor.plan import memory_budget
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.settings import ModelSettings, Settings, named_backend

OPTIONAL = ("cuda", "vulkan", "opencl", "hexagon", "rpc")


@dataclass(frozen=True)
class Backend:
    name: str
    devices: list[str]
    unused_because: str | None = None
    set_aside: tuple[str, ...] = ()  # for which models, and why


@dataclass(frozen=True, kw_only=True)
class Findings:
    """`keepwarm doctor --json` prints these names."""

    processor: str
    cores: int
    allowed_cores: list[int]
    big_cores: list[int]
    threads: int
    cpu_library: str
    cpu_kernels: str  # a value of KEEPWARM_KERNELS
    cpu_set_aside: list[str]  # which library and kernels, and why
    instruction_sets: list[str]
    backends: list[Backend]
    memory: int
    available_memory: int
    memory_for_models: int
    patches: list[str]
    advice: list[str]

    def describe_cores(self) -> str:
        allowed, big = threads.spans(self.allowed_cores), threads.spans(self.big_cores)
        return f"{self.cores}; allowed {allowed}; big {big}; threads {self.threads}"


def describe_backends(settings: ModelSettings) -> str:
    """The order in which a model that has not been tuned tries the backends."""
    order = backends_to_try(named_backend(settings))
    prefill = f"; prompts on {settings.prefill_backend}" if settings.prefill_backend else ""
    return ", or else ".join(order) + prefill


def describe_device() -> dict[str, str]:
    """Nothing that tells one device from another of its kind."""
    if not host.is_android():
        return {"system": f"{platform.system()} {platform.machine()}"}
    names = "product.manufacturer", "product.model", "soc.model", "build.version.release"
    maker, model, chip, release = (android.system_property(f"ro.{name}") for name in names)
    state = "not told"
    if battery := read_battery():
        source = "plugged in" if battery.is_plugged else "unplugged"
        state = f"{battery.percent:.0f}%, {battery.celsius:.0f} \N{DEGREE SIGN}C, {source}"
    return {"system": f"Android {release}", "device": f"{maker} {model}, {chip}", "battery": state}


def diagnose(settings: Settings, *, forget_probes: bool = False) -> Findings:
    """`forget_probes` gives whatever was set aside another try."""
    if forget_probes:
        probe_cache.forget(settings.state)
    paths = CpuPaths(settings.state)
    path = next(paths.candidates(None), None)
    try:
        cpu = probes.run(DescribeCpu(), probes.TIMEOUT, cpu=path)
    except EngineError as error:
        cpu = Cpu(f"{path or 'No library'} does not load. {error}", [])
    names = dict.fromkeys([*accelerators(), *OPTIONAL])
    return Findings(
        processor=" ".join(
            [*host.processor(), host.sysctl_text("machdep.cpu.brand_string")]
        ).strip(),
        cores=os.cpu_count() or 1,
        allowed_cores=sorted(host.allowed_cores()),
        big_cores=sorted(host.best_cores()),
        threads=threads.usual(settings.defaults.threads).count,
        cpu_library=cpu.library,
        cpu_kernels=path.kernels if path else "none",
        cpu_set_aside=[f"{name}: {why}" for name, why in paths.set_aside.items()],
        instruction_sets=cpu.instruction_sets,
        backends=[diagnose_backend(name, settings) for name in names],
        memory=host.total_memory(),
        available_memory=host.available_memory(),
        memory_for_models=memory_budget(settings),
        patches=patches(),
        advice=android.advice(),
    )


def diagnose_backend(name: str, settings: Settings) -> Backend:
    own = settings.defaults
    if name not in backend_libraries():
        return Backend(name, [], "It is not in this build.")
    if name == "rpc" and not own.rpc:
        return Backend(name, [], "No servers are named with --rpc.")
    try:
        devices = probes.run(ListDevices(replace(own, backend=name)), probes.TIMEOUT)
    except EngineError as error:
        return Backend(name, [], str(error))
    if name != "rpc":
        devices = [f"{d} (software, not a GPU)" if drivers.is_software(d) else d for d in devices]
    named, because = named_backend(own), None
    if name not in (named, (own.prefill_backend or "").lower()):
        if named:
            because = f"The settings choose {named}."
        elif name not in default_backends():
            because = "On Android it runs only if you name it, or `keepwarm tune` finds it faster."
    objections = [
        v for v in probe_cache.remembered(settings.state) if v.backend == name and v.objection
    ]
    return Backend(name, devices, because, tuple(f"{v.model}: {v.objection}" for v in objections))
