"""Pick the backends that a model runs on. One that fails is skipped, and the CPU comes last."""

import logging
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from keepwarm.engine.hardware.libraries import backends_to_try
from keepwarm.engine.ipc.messages import CpuPath, Load
from keepwarm.engine.models.stamps import files_stamp
from keepwarm.engine.supervisor import backend_check
from keepwarm.engine.supervisor.cpu_paths import CpuPaths
from keepwarm.engine.supervisor.plan import Plan
from keepwarm.engine.supervisor.probes import Adopt, ending, was_killed
from keepwarm.engine.supervisor.timings import Timings
from keepwarm.engine.types.errors import (
    EngineError,
    InsufficientMemoryError,
    ModelError,
    WorkerError,
)
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.status import LoadState

log = logging.getLogger("keepwarm.engine")

MOST_DEATHS = 2
GIVEN_UP = (
    "That has happened twice while it loaded, so it is not tried again until its files change or "
    "keepwarm restarts. The log has its last words. Download it again, or try another model."
)


@dataclass(frozen=True)
class Death:
    """How a worker ended, when it had not been told to."""

    status: int
    stage: LoadState
    complaint: EngineError | None = None  # its last words


@dataclass
class Placement:
    """Picks where one model runs, and remembers what has failed until the engine closes."""

    info: ModelInfo
    state: Path
    _crashed: dict[str, str] = field(default_factory=dict)  # why, by backend
    _crashed_paths: dict[CpuPath, str] = field(default_factory=dict)
    _planned: str = ""  # the load with which those paths crashed
    _deaths: dict[str, list[Death]] = field(default_factory=dict)  # by load, since it last worked

    def attempts(self, plan: Plan, adopt: Adopt) -> Iterator[Load]:
        """The loads to try in turn until one succeeds, each with its backends filled in."""
        if self._planned != (planned := identity(plan.load)):
            self._planned, self._crashed_paths = planned, {}
        while True:  # until a round in which no CPU path has crashed
            cpu, known = None, len(self._crashed_paths)
            if self.info.format == "gguf":
                cpu = CpuPaths(self.state).choose(plan.load, self._crashed_paths, adopt)
            for load in self._backends(plan, cpu, adopt):
                deaths = self._deaths.get(identity(load), [])
                if not deaths or deaths.count(deaths[-1]) < MOST_DEATHS:
                    yield load
                elif backend_name(load) == "cpu":
                    raise self._error(load, deaths[-1])
                else:
                    self._skip(backend_name(load), "It has crashed twice while it loaded.")
            if len(self._crashed_paths) == known:
                return

    def loaded(self, load: Load) -> None:
        self._deaths.pop(identity(load), None)
        if load.cpu and self._crashed_paths and backend_name(load) == "cpu":
            CpuPaths(self.state).reject(self._crashed_paths, instead=load.cpu)
            self._crashed_paths.clear()

    def died(self, load: Load, death: Death) -> EngineError | None:
        """The error for the open requests, or None if the next attempt may answer them."""
        ended = death.complaint or self._ending(death)
        is_loading = death.stage != "ready"
        if was_killed(death.status):
            return self._error(load, death)
        if is_loading and not death.complaint:
            self._deaths.setdefault(identity(load), []).append(death)
        if backend_name(load) != "cpu":
            if is_loading:
                self._skip(backend_name(load), str(ended))
                return None
            # Not on disk, as the fault may lie elsewhere. An RPC server may come back.
            for backend in set(backend_name(load).split("+")) - {"cpu", "rpc"}:
                self._crashed[backend] = f"{ended} Restart keepwarm to give it another try."
        elif load.cpu and is_the_cpu_codes_fault(death):
            self._crashed_paths[load.cpu] = str(ended)
            if is_loading:
                return None
        return self._error(load, death)

    def _backends(self, plan: Plan, cpu: CpuPath | None, adopt: Adopt) -> Iterator[Load]:
        load = replace(plan.load, cpu=cpu)

        def usable(backend: str) -> bool:
            why = self._crashed.get(backend)
            if why := why or backend_check.objection(backend, self.info, load, self.state, adopt):
                self._skip(backend, why)
            return not why

        def on(backend: str, prefill: str | None = None) -> Load:
            settings = replace(load.settings, backend=backend, prefill_backend=prefill)
            return replace(load, settings=settings)

        prefill = load.settings.prefill_backend
        for backend in filter(usable, backends_to_try(load.settings.backend)):
            if backend == "cpu" and plan.needs_rpc:
                raise InsufficientMemoryError(
                    f"{self.info.id} is too large for this machine alone, and its RPC servers "
                    f"could not take it: {', '.join(load.settings.rpc or ())}. The log says why.",
                    "model",
                )
            if backend == "cpu" and plan.on_cpu:
                if plan.on_cpu.refusal:
                    raise plan.on_cpu.refusal
                load = replace(plan.on_cpu.load, cpu=cpu)
            if backend == "cpu" and cpu:
                load = self._timed(load, adopt)
            if prefill and prefill != backend and usable(prefill):
                yield on(backend, prefill)
            prefill = None
            yield on(backend)

    def _timed(self, load: Load, adopt: Adopt) -> Load:
        timings = Timings(self.state, self.info)
        timings.complete(load, adopt)
        if (timed := timings.applied(load)) == load:
            return load
        return replace(timed, cpu=CpuPaths(self.state).choose(timed, self._crashed_paths, adopt))

    def _skip(self, backend: str, why: str) -> None:
        log.warning("%s is set aside for %s: %s", backend, self.info.id, why)

    def _ending(self, death: Death) -> str:
        return f"The process that ran {self.info.id} ended with {ending(death.status)}."

    def _error(self, load: Load, death: Death) -> EngineError:
        if death.complaint:
            return death.complaint
        is_loading, cause = death.stage != "ready", -death.status
        has_given_up = self._deaths.get(identity(load), []).count(death) >= MOST_DEATHS
        if is_loading and cause in (signal.SIGABRT, signal.SIGFPE):
            return ModelError(
                f"llama.cpp gave up on {load.files[0].name} while loading it. The file may be "
                "damaged, or of a kind that is not supported. "
                + (GIVEN_UP if has_given_up else "The log has its words."),
                "model",
            )
        advice = "The next request starts a new one, and the conversation comes back from disk."
        if is_loading and cause == signal.SIGKILL:
            advice += " If memory ran out, close other programs or lower --context."
        return WorkerError(f"{self._ending(death)} {GIVEN_UP if has_given_up else advice}")


def is_the_cpu_codes_fault(death: Death) -> bool:
    """Outside the warm-up, a bad file or a bad request can cause a SIGSEGV too."""
    is_first_step = death.stage == "warm-up"
    return -death.status == signal.SIGILL or (-death.status == signal.SIGSEGV and is_first_step)


def identity(load: Load) -> str:
    """What may decide whether it crashes."""
    return repr([files_stamp(load.all_files), load.settings, load.context, load.cpu])


def backend_name(load: Load) -> str:
    """The backend's name, or "PREFILL+DECODE" if the two phases run on different backends."""
    return "+".join(filter(None, [load.settings.prefill_backend, load.settings.backend or "cpu"]))
