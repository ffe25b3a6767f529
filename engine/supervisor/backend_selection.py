"""Pick the backends that a model runs on. One that fails is skipped, and the CPU comes last."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from keepwarm.engine.hardware.libraries import backends_to_try
from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.supervisor import backend_check
from keepwarm.engine.supervisor.plan import Plan
from keepwarm.engine.supervisor.probes import Adopt
from keepwarm.engine.types.errors import EngineError, InsufficientMemoryError
from keepwarm.engine.types.model_info import ModelInfo

log = logging.getLogger("keepwarm.engine")


@dataclass
class Placement:
    """Picks one model's backends, and remembers which have crashed until the engine closes."""

    info: ModelInfo
    state: Path
    _crashed: dict[str, str] = field(default_factory=dict)

    def attempts(self, plan: Plan, adopt: Adopt) -> Iterator[Load]:
        """The loads to try in turn until one succeeds, each with its backends filled in."""
        load, wanted = plan.load, plan.load.settings

        def usable(backend: str) -> bool:
            why = self._crashed.get(backend)
            if why := why or backend_check.objection(backend, self.info, load, self.state, adopt):
                log.warning("%s is set aside for %s: %s", backend, self.info.id, why)
            return not why

        def on(backend: str, prefill: str | None = None) -> Load:
            return replace(load, settings=replace(wanted, backend=backend, prefill_backend=prefill))

        prefill = wanted.prefill_backend
        for backend in filter(usable, backends_to_try(wanted.backend)):
            if backend == "cpu" and plan.needs_rpc:
                raise InsufficientMemoryError(
                    f"{self.info.id} is too large for this machine alone, and its RPC servers "
                    f"could not take it: {', '.join(wanted.rpc or ())}. The log has the cause.",
                    "model",
                )
            if backend == "cpu" and plan.on_cpu:
                if plan.on_cpu.refusal:
                    raise plan.on_cpu.refusal
                load, wanted = plan.on_cpu.load, plan.on_cpu.load.settings
            if prefill and prefill != backend and usable(prefill):
                yield on(backend, prefill)
            prefill = None
            yield on(backend)

    def failed_to_load(self, load: Load, error: EngineError) -> None:
        log.warning("%s is set aside for %s: %s", backend_name(load), self.info.id, error)

    def crashed(self, load: Load, error: EngineError) -> None:
        """Not remembered on disk, as the fault may lie elsewhere. An RPC server may come back."""
        for backend in {load.settings.backend, load.settings.prefill_backend} - {"cpu", "rpc"}:
            if backend:
                self._crashed[backend] = f"{error} Restart keepwarm to give it another try."


def backend_name(load: Load) -> str:
    """The backend's name, or "PREFILL+DECODE" if the two phases run on different backends."""
    return "+".join(filter(None, [load.settings.prefill_backend, load.settings.backend or "cpu"]))
