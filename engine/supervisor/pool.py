"""The loaded models: one worker each, within a budget of memory."""

import logging
import math
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from keepwarm.engine.hardware import host
from keepwarm.engine.hardware.threads import pinned
from keepwarm.engine.ipc.messages import ClearMemory, ReadAhead, Ready, Rest, Result, Work
from keepwarm.engine.models.stamps import files_stamp
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.state.digest_cache import DigestCache
from keepwarm.engine.state.savings import Savings
from keepwarm.engine.supervisor import gpus
from keepwarm.engine.supervisor.backend_selection import Placement
from keepwarm.engine.supervisor.cancellation import current
from keepwarm.engine.supervisor.companions import Companions, companions_of, with_companions
from keepwarm.engine.supervisor.draft_model import with_draft_model
from keepwarm.engine.supervisor.plan import Plan, make_plan, memory_budget, require_possible
from keepwarm.engine.supervisor.process import WorkerProcess
from keepwarm.engine.supervisor.stream import Inbox
from keepwarm.engine.supervisor.timings import Timings
from keepwarm.engine.supervisor.tuned import delete_heads, recall
from keepwarm.engine.types.errors import (
    BusyError,
    InvalidRequestError,
    ModelError,
    StoppedError,
    WorkerError,
)
from keepwarm.engine.types.events import Finished, Statistics
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.request import LARGEST_SCALE
from keepwarm.engine.types.settings import Settings
from keepwarm.engine.types.status import ModelStatus

log = logging.getLogger("keepwarm.engine")


@dataclass(eq=False)
class Resident:
    worker: WorkerProcess
    info: ModelInfo
    planned: Plan
    companions: Companions
    keep_for: float | None = None  # seconds idle, in place of `unload_after`

    @property
    def plan(self) -> Plan:
        has_fallen_back = self.worker.load.settings.backend == "cpu"
        return self.planned.on_cpu if has_fallen_back and self.planned.on_cpu else self.planned


class Pool:
    def __init__(self, settings: Settings, storage: StorageManager) -> None:
        delete_heads(settings.state)
        self.digests, self.savings = DigestCache(settings.state), Savings(settings.state)
        self.last_statistics: Statistics | None = None
        self.scales: dict[str, list[tuple[int, float]]] = {}  # of adapters, over the settings
        self._needless_misses: Counter[str] = Counter()
        self._settings, self._storage = settings, storage
        self._budget = memory_budget(settings)
        self._lock = threading.RLock()
        self._residents: list[Resident] = []  # the retired ones too, until they have ended
        self._placements: dict[str, Placement] = {}
        self._allowed_cores = host.allowed_cores()
        self._closed = self._is_resting = False

    def ask(self, info: ModelInfo, work: Work[Result]) -> Inbox[Result]:
        companions = self._companions(info)
        with self._lock:
            own = [resident for resident in self._residents if resident.info.id == info.id]
            if sum(resident.worker.status.requests for resident in own) >= self._settings.max_queue:
                raise BusyError(
                    f"{info.id} has {self._settings.max_queue} requests running or waiting, which "
                    "is its limit (max_queue). Try again shortly."
                )
            # One that must make way for another model takes requests until it has loaded.
            joined = (r.worker.ask_if_loading(work) for r in own if r.info == info)
            inbox = next(filter(None, joined), None) or self._worker(info, companions).ask(work)
        if cancellation := current.get():
            cancellation.cover(inbox.close)
        return inbox

    def worker(self, info: ModelInfo) -> WorkerProcess:
        companions = self._companions(info)
        with self._lock:
            return self._worker(info, companions)

    def status(self, info: ModelInfo) -> ModelStatus:
        status, scales = self._status(info), dict(self.scales.get(info.id, ()))
        adapters = [replace(a, scale=scales.get(n, a.scale)) for n, a in enumerate(status.adapters)]
        return replace(
            status, adapters=tuple(adapters), needless_misses=self._needless_misses[info.id]
        )

    def scale_adapters(self, info: ModelInfo, scales: dict[int, float]) -> None:
        numbers = range(len(self._status(info).adapters))
        if not all(n in numbers and abs(scale) <= LARGEST_SCALE for n, scale in scales.items()):
            raise InvalidRequestError(
                f"{info.id} has {len(numbers)} adapters, counted from 0, "
                f"and a scale is between -{LARGEST_SCALE} and {LARGEST_SCALE}."
            )
        self.scales[info.id] = [(number, scales.get(number, 0)) for number in numbers]

    def loaded(self) -> list[ModelStatus]:
        living = [r for r in self._residents if not r.worker.ended.is_set()]
        busy = {r.info.id: r for r in living if r.worker.status.requests}  # though it is leaving
        stuck = {r.info.id: r for r in living if r.worker.status.stuck}  # others wait for these
        return [
            replace(resident.worker.status, unloads_in=self._time_left(resident))
            for resident in (busy | self._active() | stuck).values()
        ]

    def _time_left(self, resident: Resident) -> float | None:
        worker, timeout = resident.worker, resident.keep_for
        if timeout is None:
            timeout = self._settings.unload_after or math.inf
        is_idle = not worker.status.requests and worker.settled.is_set()
        idle_for = time.monotonic() - worker.last_used if is_idle else 0
        return None if timeout == math.inf else timeout - idle_for

    def plan(self, info: ModelInfo) -> Plan:
        return make_plan(info, self._settings, recall(self._settings.state, info))

    def unload(self, model: str, force: bool = False) -> None:
        """Without `force`, its open requests are answered first."""
        with self._lock:
            workers = [r.worker for r in self._residents if r.info.id == model]
            for worker in workers:
                if force:
                    worker.stop(StoppedError(f"{model} was stopped, and this request with it."))
                else:
                    worker.retire()
        for worker in workers:
            worker.ended.wait()

    def keep_loaded(self, model: str, seconds: float) -> None:
        if resident := self._active().get(model):
            resident.keep_for = seconds

    def unload_idle(self) -> None:
        with self._lock:
            for name, resident in self._active().items():
                if (self._time_left(resident) or 0) < 0:
                    log.info("Unloading %s, which has been idle", name)
                    resident.worker.retire()

    def ping(self) -> None:
        for resident in self._residents:
            resident.worker.ping()

    def follow_cores(self) -> None:
        """Android withholds the big cores from an app in the background, and gives them back."""
        allowed, before = host.allowed_cores(), self._allowed_cores
        self._allowed_cores = allowed
        for resident in self._active().values() if allowed != before else ():
            timings = Timings(self._settings.state, resident.info)
            load = timings.applied(self.plan(resident.info).load)
            resident.worker.rethread(*map(pinned, [load.decode_threads, load.prefill_threads]))

    def rest(self, is_resting: bool) -> None:
        with self._lock:
            self._is_resting = is_resting
            for resident in self._active().values():
                resident.worker.send(Rest(is_resting))

    def forget(self) -> None:
        for resident in self._active().values():
            resident.worker.send(ClearMemory())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for resident in self._residents:
                resident.worker.stop()
        for resident in self._residents:
            resident.worker.ended.wait()

    def _status(self, info: ModelInfo) -> ModelStatus:
        if loaded := next((m for m in self.loaded() if m.info.id == info.id), None):
            named = replace(loaded.info, short_name=info.short_name, copies=info.copies)
            return replace(loaded, info=named)
        if not info.trained_context:
            return ModelStatus(info, 0)
        load = self.plan(info).load
        status = ModelStatus(info, load.context, parallel=load.parallel)
        with suppress(ModelError):  # loading it will say so
            companions = companions_of(info, self._settings)
            modalities = companions.projector.modalities if companions.projector else ()
            return replace(status, modalities=modalities, adapters=companions.scaled_files)
        return status

    def _companions(self, info: ModelInfo) -> Companions:
        """Call it without the lock: finding an adapter by its id walks the models folders."""
        try:
            return companions_of(info, self._settings)
        except ModelError:
            resident = self._active().get(info.id)
            if resident and resident.info == info:  # it has its files already
                return resident.companions
            raise

    def _worker(self, info: ModelInfo, companions: Companions) -> WorkerProcess:
        if self._closed:
            raise WorkerError("The engine has been closed.")
        if resident := self._active().get(info.id):
            if (resident.info, resident.companions) == (info, companions):
                return resident.worker
            log.info("Loading %s again, as its files have changed", info.id)
            resident.worker.retire()
        return self._start(info, companions)

    def _active(self) -> dict[str, Resident]:
        return {r.info.id: r for r in self._residents if not r.worker.retired}

    def _start(self, info: ModelInfo, companions: Companions) -> WorkerProcess:
        gpus.forget_failures()
        plan = with_draft_model(self.plan(info), info, self._settings)
        plan = with_companions(plan, companions, self._settings)
        require_possible(plan)
        stamp = files_stamp(info.files)
        self._make_room(plan, info.id)
        self._residents = [r for r in self._residents if not r.worker.ended.is_set()]
        crowded = bool(self._in_the_way(plan, self._residents))
        leaving = [
            r.worker
            for r in self._residents
            if r.worker.retired and (crowded or r.info.id == info.id)
        ]
        load = replace(
            plan.load,
            weights_digest=self.digests.digest(stamp),
            weights_stamp=stamp,
            is_shared=bool(self._settings.shared_store),
            prefill_rate=self.savings.prefill_rate(info.id),
        )
        status = ModelStatus(
            info,
            load.context,
            state="weights",
            threads=load.decode_threads.count,
            parallel=load.parallel,
            modalities=load.projector.modalities if load.projector else (),
            adapters=load.adapters,
        )

        def observe(message: Ready | ReadAhead | Finished) -> None:
            if isinstance(message, ReadAhead):
                self.savings.add_read_ahead(info.id, message.tokens)
                return
            if isinstance(message, Finished):
                self.last_statistics = message.statistics
                self._needless_misses[info.id] += message.statistics.needless_miss
                self.digests.remember(info.id)
                self.savings.add(info.id, message.statistics)
                return
            for warning in message.warnings:
                log.warning("%s", warning)
            if message.weights_digest and message.weights_stamp:
                self.digests.remember(info.id, {message.weights_stamp: message.weights_digest})

        placement = self._placements.setdefault(stamp, Placement(info, self._settings.state))
        worker = WorkerProcess(
            replace(plan, load=load), placement, status, self._storage, leaving, observe
        )
        if self._is_resting:
            worker.send(Rest(True))
        self._residents.append(Resident(worker, info, plan, companions))
        return worker

    def _make_room(self, plan: Plan, newcomer: str) -> None:
        """Idle models go first. A busy one answers its open requests, and the newcomer waits."""
        staying = sorted(
            self._active().values(),
            key=lambda r: (r.worker.status.requests > 0, r.worker.last_used),
        )
        while crowd := self._in_the_way(plan, staying):
            staying.remove(leaving := crowd[0])
            log.info("Unloading %s to make room for %s", leaving.info.id, newcomer)
            leaving.worker.retire()

    def _in_the_way(self, plan: Plan, residents: list[Resident]) -> list[Resident]:
        """Those that hold the kind of memory of which there is too little."""
        if plan.memory + sum(resident.plan.memory for resident in residents) > self._budget:
            return residents
        on_gpu = [resident for resident in residents if resident.plan.gpu_memory]
        taken = sum(resident.plan.gpu_memory for resident in on_gpu)
        return on_gpu if plan.gpu_memory and plan.gpu_memory + taken > plan.gpu_budget else []
