"""The step loop, and the commands that other threads give it."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from queue import Empty, SimpleQueue

from keepwarm.engine.ipc.messages import ClearMemory, FilesChanged, Rest
from keepwarm.engine.ipc.quota import Cleared
from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.status import RequestStatus
from keepwarm.engine.worker.scheduler import pacing
from keepwarm.engine.worker.scheduler.admission import Admission
from keepwarm.engine.worker.scheduler.encodings import Encodings
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.jobs import Jobs
from keepwarm.engine.worker.scheduler.outbox import Batch, Outbox
from keepwarm.engine.worker.scheduler.planner import Planner
from keepwarm.engine.worker.scheduler.runs import Runs
from keepwarm.engine.worker.scheduler.speculation import Speculation
from keepwarm.engine.worker.scheduler.stepper import Stepper

IDLE_MOMENT = 0.03  # seconds before a read-ahead, in which the reply reaches its client

Command = Job | FilesChanged | ClearMemory | Rest
URGENT = Job, ClearMemory  # somebody waits for these


class Scheduler:
    """Other threads may call `submit`, `requests`, `abort_if_unwanted` and `stop`."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        send: Callable[[Batch], None],
        prefill_rate: float | None = None,
    ) -> None:
        self._store, self._earlier_rate = store, prefill_rate
        self._pace = pace = pacing.Pace(runtime.batch - runtime.parallel)
        self._speculation = speculation = Speculation(runtime)
        self._interrupts = interrupts = Interrupts(runtime)
        self._jobs = jobs = Jobs(runtime, store, Outbox(send))
        self._admission = Admission(runtime, jobs)
        self._encodings = Encodings(jobs, store)
        self._planner = Planner(runtime, jobs, pace, speculation, interrupts, self._encodings)
        self._stepper = Stepper(runtime, jobs, pace, speculation, interrupts)
        self._runs = Runs(runtime, jobs, speculation, self._stepper)
        self._inbox: SimpleQueue[Command | None] = SimpleQueue()  # None only wakes the loop
        self._must_wipe = False
        self.busy_since: float | None = None  # the beginning of this turn's work
        store.writer.on_written = lambda: self._inbox.put(None)

    def turn(self, wait: bool = False) -> bool:
        """One round of the loop. False if there was nothing to do."""
        is_quiet = self._receive(wait)
        if has_stepped := self._runs.is_in_flight:
            self._runs.advance(may_go_on=not self._admission.next_move())
        else:
            self._jobs.drop_cancelled()
            self._admit()
            if is_quiet and not self._jobs.has_requests():
                self._admit_read_ahead()
            self._resume(self._jobs.resumptions.unfinished())
            self._encodings.advance(self._slice())
            entries = self._planner.plan()
            if (has_stepped := bool(entries)) and not self._runs.begin(entries):
                self._stepper.step(entries)
        self._jobs.conclude_saves()
        return has_stepped or self._jobs.has_requests() or bool(self._jobs.read_aheads)

    def run(self) -> None:
        jobs = self._jobs
        while not self._interrupts.stopping or self._runs.is_in_flight:
            if self._interrupts.stopping:
                self._runs.advance(may_go_on=False)
            else:
                self.turn(wait=True)
        jobs.save_policy.pay_what_is_owed()
        for job in list(jobs.running):
            jobs.pause(job)
        jobs.conclude_saves(wait=True)
        jobs.save_policy.pay_what_is_owed()
        self._store.writer.collect(wait=True)
        jobs.conclude_saves()

    def submit(self, command: Command) -> None:
        if isinstance(command, URGENT):
            self._interrupts.call()
        self._inbox.put(command)

    def requests(self) -> list[tuple[int, RequestStatus]]:
        running = {job: len(s.tokens) for job, s in self._jobs.running.copy().items()}
        jobs = dict.fromkeys([*running, *self._jobs.waiting])
        return [(job.handle.id, job.status(running.get(job))) for job in jobs if job.handle]

    def abort_if_unwanted(self) -> None:
        self._interrupts.abort_if_unwanted()

    def stop(self) -> None:
        self._interrupts.stopping = True
        self._inbox.put(None)
        self.abort_if_unwanted()

    def _receive(self, wait: bool) -> bool:
        """Whether nothing came for a moment."""
        jobs = self._jobs
        self._wipe_if_due()
        has_work = jobs.running or self._interrupts.stopping or (jobs.waiting and not jobs.saving)
        is_quiet, self.busy_since = True, None
        with suppress(Empty):
            timeout = IDLE_MOMENT if jobs.read_aheads and not jobs.has_requests() else None
            command = self._inbox.get(wait and not has_work, timeout)
            is_quiet = not wait
            while True:
                self._obey(command)
                command = self._inbox.get_nowait()
        self.busy_since = time.monotonic()
        self._store.writer.collect()
        self._wipe_if_due()
        return is_quiet

    def _obey(self, command: Command | None) -> None:
        if isinstance(command, URGENT):
            self._interrupts.acknowledge()
        match command:
            case Job() as job:
                self._jobs.add(job)
                self._store.catalog.retry()
            case FilesChanged():
                self._store.catalog.apply(command)
            case Rest(is_resting):
                self._jobs.rest(is_resting)
            case ClearMemory(deleted):
                self._clear_memory(deleted)

    def _clear_memory(self, deleted: Collection[str] | None) -> None:
        self._jobs.forget(deleted)
        self._must_wipe = True
        if deleted is None or deleted:
            self._store.quota.tell(Cleared())

    def _wipe_if_due(self) -> None:
        jobs = self._jobs
        if self._must_wipe and not (jobs.running or jobs.saving or jobs.writing):
            jobs.sequences.wipe()
            self._speculation.wipe()
            self._must_wipe = False

    def _admit(self) -> None:
        while move := self._admission.next_move():
            move.job.has_overtaken |= move.overtakes
            if move.displaced:
                self._jobs.displace(move.displaced)
                self._jobs.conclude_saves()
            else:
                self._start(move.job)

    def _admit_read_ahead(self) -> None:
        if not (job := self._jobs.read_aheads.take()):
            self._jobs.save_policy.pay_what_is_owed()
            job = self._jobs.read_aheads.take_cut()
        if job and self._inbox.empty():
            self._start(job)
        elif job:  # something came while it was being rendered
            self._jobs.read_aheads.put_back(job)

    def _start(self, job: Job) -> None:
        self._jobs.start(job)
        self._resume([job])

    def _resume(self, resuming: list[Job]) -> None:
        rate = self._pace.rate or self._earlier_rate
        for job in resuming:
            if self._jobs.resumptions.advance(job, self._slice(), rate):
                self._jobs.report_progress(job)

    def _slice(self) -> float:
        """Alone, short ones cost nothing, and a newcomer or a hang-up is noticed at once."""
        return pacing.BESIDE_OTHERS if len(self._jobs.running) > 1 else IDLE_MOMENT
