"""Which backends a model runs on. One that fails is set aside, and in the end there is the CPU."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from keepwarm.engine.hardware import host
from keepwarm.engine.hardware.libraries import accelerators
from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.supervisor import backend_check
from keepwarm.engine.supervisor.plan import Plan
from keepwarm.engine.supervisor.probes import Adopt
from keepwarm.engine.types.errors import EngineError, InsufficientMemoryError
from keepwarm.engine.types.model_info import ModelInfo

log = logging.getLogger("keepwarm.engine")


def default_backends() -> list[str]:
    """A phone's GPU is often slower than its CPU, so there it has to win a tuning first."""
    return ["cpu"] if host.is_android() else [*accelerators(), "cpu"]


def backends_to_try(named: str | None) -> list[str]:
    return list(dict.fromkeys([named, "cpu"])) if named else default_backends()


@dataclass
class Placement:
    """Of one model, for as long as the engine runs."""

    info: ModelInfo
    state: Path
    _crashed: dict[str, str] = field(default_factory=dict)

    def attempts(self, plan: Plan, adopt: Adopt) -> Iterator[Load]:
        """What to try in turn, until one loads. Each names its backends."""
        load, wanted = plan.load, plan.load.settings

        def usable(backend: str) -> bool:
            why = self._crashed.get(backend)
            if why := why or backend_check.objection(backend, self.info, load, self.state, adopt):
                log.warning("%s is set aside for %s: %s", backend, self.info.id, why)
            return not why

        def on(backend: str, reader: str | None = None) -> Load:
            return replace(load, settings=replace(wanted, backend=backend, prefill_backend=reader))

        reader = wanted.prefill_backend
        for backend in filter(usable, backends_to_try(wanted.backend)):
            if backend == "cpu" and plan.needs_rpc:
                raise InsufficientMemoryError(
                    f"{self.info.id} is too large for this machine alone, and its RPC servers "
                    f"could not take it: {', '.join(wanted.rpc or ())}. The log has the cause.",
                    "model",
                )
            if reader and reader != backend and usable(reader):
                yield on(backend, reader)
            reader = None
            yield on(backend)

    def failed_to_load(self, load: Load, error: EngineError) -> None:
        log.warning("%s is set aside for %s: %s", backend_name(load), self.info.id, error)

    def crashed(self, load: Load, error: EngineError) -> None:
        """Not remembered on disk, as the fault may lie elsewhere. An RPC server may come back."""
        for backend in {load.settings.backend, load.settings.prefill_backend} - {"cpu", "rpc"}:
            if backend:
                self._crashed[backend] = f"{error} Restart keepwarm to give it another try."


def backend_name(load: Load) -> str:
    """The one that reads, if it is another, then the one that writes."""
    return "+".join(filter(None, [load.settings.prefill_backend, load.settings.backend or "cpu"]))
