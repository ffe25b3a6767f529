"""The step loop. `turn` is the whole story."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor

from keepwarm.engine.ipc.messages import Arrived, ClearMemory, FilesChanged, Rest
from keepwarm.engine.ipc.quota import Cleared
from keepwarm.engine.runtimes.protocol import Prompt, Runtime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.status import RequestStatus
from keepwarm.engine.worker.scheduler.encodings import Encodings
from keepwarm.engine.worker.scheduler.inbox import Command, Inbox
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.kv.checkpointing import CheckpointSaver
from keepwarm.engine.worker.scheduler.kv.read_ahead import ReadAheads
from keepwarm.engine.worker.scheduler.kv.restoring import Restorer
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import Entries, Sequences
from keepwarm.engine.worker.scheduler.lifecycle import Lifecycle
from keepwarm.engine.worker.scheduler.line import Line
from keepwarm.engine.worker.scheduler.output.outbox import Batch
from keepwarm.engine.worker.scheduler.output.reporter import Reporter
from keepwarm.engine.worker.scheduler.planner import Planner
from keepwarm.engine.worker.scheduler.policy.admission import Move, Pool
from keepwarm.engine.worker.scheduler.policy.pacing import BESIDE_OTHERS, Pace
from keepwarm.engine.worker.scheduler.request import IN_LINE, RUNNING, Job, Status
from keepwarm.engine.worker.scheduler.speculation.speculator import Speculator
from keepwarm.engine.worker.scheduler.steps import Outcomes, Steps

IDLE_MOMENT = 0.03  # seconds before a read-ahead, in which the reply reaches its client


class Scheduler:
    """Other threads may call `submit`, `requests`, `abort_if_unwanted` and `stop`."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        send: Callable[[Batch], None],
        prefill_rate: float | None = None,
        renderer: Executor | None = None,
        on_read_ahead: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._on_read_ahead = on_read_ahead  # It is given the tokens of each such step.
        self._store, self._earlier_rate = store, prefill_rate
        self._renderer = renderer or ThreadPoolExecutor(2, "keepwarm-render")
        self._interrupts = interrupts = Interrupts(runtime)
        self._inbox = Inbox(interrupts)
        self._pace = pace = Pace(runtime.batch - runtime.parallel)
        self._reporter = reporter = Reporter(send)

        pool = Pool(runtime.parallel, runtime.context)
        self._sequences = sequences = Sequences(runtime.kv_cache, store, pool)
        self._restorer = restorer = Restorer(sequences, store)
        saver = (Saver if sequences.memory.rolls_back else CheckpointSaver)(sequences, store)
        self._saver, self._read_aheads = saver, ReadAheads(sequences, self._render)

        self._line = Line(sequences, saver)
        self._life = Lifecycle(self._line, sequences, restorer, saver, self._read_aheads, reporter)
        self._encodings = encodings = Encodings(store, reporter)
        self._planner = Planner(sequences, restorer, saver, encodings, pace, runtime.spare_outputs)
        self._speculator = speculator = Speculator(runtime, sequences)
        self._steps = Steps(runtime, sequences, saver, reporter, speculator, pace, interrupts)

        self._must_wipe = False
        self.busy_since: float | None = None  # When this turn's work began.
        store.writer.on_written = self._inbox.wake

    def turn(self, wait: bool = False) -> bool:
        """One round of the loop. False if there was nothing to do."""
        is_quiet = self._receive(wait)
        if has_stepped := self._steps.is_in_flight:
            may_go_on = not (self._interrupts.stopping or self._advance_line())
            self._settle(self._steps.continue_run(may_go_on=may_go_on))
        else:
            self._admit(is_quiet)
            if restoring := self._restorer.unfinished():
                self._restore(restoring)
                self._advance_line()  # Their first step must not pass what others wait for.
            self._encode()
            if has_stepped := bool(entries := self._plan()):
                self._settle(self._steps.run(entries, self._life.having(*RUNNING)))
            if ahead := sum(len(entry.tokens) for job, entry in entries.items() if not job.handle):
                self._on_read_ahead(ahead)
        self._life.conclude()
        return has_stepped or bool(self._life.jobs or self._read_aheads)

    def run(self) -> None:
        """Until it is stopped. What is under way then is saved."""
        while not self._interrupts.stopping or self._steps.is_in_flight:
            self.turn(wait=True)
        for job in list(self._life.jobs):
            self._life.cancel(job)
        self._life.conclude(wait=True)
        self._store.writer.collect(wait=True)
        self._life.conclude()

    def submit(self, command: Command) -> None:
        if isinstance(command, Job):
            self._reporter.open(command)
        self._inbox.put(command)

    def requests(self) -> list[tuple[int, RequestStatus]]:
        tallies, sequences = self._reporter.tallies.copy(), dict(self._sequences.jobs)
        return [
            (job.handle.id, tally.status(len(sequences[job].tokens) if job in sequences else 0))
            for job, tally in tallies.items()
            if job.handle and job.status in (*RUNNING, *IN_LINE)
        ]

    def abort_if_unwanted(self) -> None:
        self._interrupts.abort_if_unwanted()

    def stop(self) -> None:
        self._interrupts.stopping = True
        self._inbox.wake()
        self.abort_if_unwanted()

    def _receive(self, wait: bool) -> bool:
        """Obey the commands that have come. Whether none came for a moment."""
        self._wipe_if_due()
        life, self.busy_since = self._life, None
        can_admit = life.having(*IN_LINE) and not self._sequences.jobs
        has_work = life.having(*RUNNING) or can_admit or self._interrupts.stopping
        timeout = IDLE_MOMENT if self._read_aheads and not life.jobs else None
        commands = self._inbox.take(timeout if wait and not has_work else 0)
        self.busy_since = time.monotonic()
        for command in commands:
            self._obey(command)
        self._store.writer.collect()
        self._wipe_if_due()
        return not (wait and commands)

    def _obey(self, command: Command | None) -> None:
        match command:
            case Job() as job:
                self._store.catalog.retry()
                self._life.add(job)
            case FilesChanged():
                self._store.catalog.apply(command)
            case Arrived():
                self._store.inquiries.hear(command)
            case Rest(is_resting):
                self._life.rest(is_resting)
            case ClearMemory(deleted):
                self._life.forget(deleted)
                self._must_wipe = True
                if deleted is None or deleted:
                    self._store.quota.tell(Cleared())

    def _wipe_if_due(self) -> None:
        if self._must_wipe and not self._life.having(*RUNNING, Status.PAUSED, Status.SAVING):
            self._sequences.wipe()
            self._speculator.wipe()
            self._must_wipe = False

    def _decide(self) -> tuple[Move | None, list[Job]]:
        waiting = [job for job in self._life.having(*IN_LINE) if not job.cancelled]
        return self._line.decide(waiting) if waiting else (None, [])

    def _advance_line(self) -> Move | None:
        """Store what the waiting jobs wait for. Gives the next move."""
        move, awaiting = self._decide()
        self._line.hurry(awaiting)
        return self._decide()[0] if awaiting else move

    def _admit(self, is_quiet: bool) -> None:
        life, line = self._life, self._line
        for job in life.jobs:
            if job.cancelled:
                life.cancel(job)
        while move := self._advance_line():
            if line.align(job := line.job(move.job)):
                continue
            if move.overtakes:
                line.overtake(job)
            if move.displaced is None:
                self._start(job)
            else:
                life.pause(line.job(move.displaced))
                life.conclude()
        if is_quiet and not life.jobs:
            self._read_ahead()

    def _read_ahead(self) -> None:
        if job := self._read_aheads.take():
            self._reporter.open(job)
            self._life.add(job)
            self._start(job)

    def _start(self, job: Job) -> None:
        self._life.start(job)
        self._restore([job])

    def _restore(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._life.restore(job, self._slice(), self._pace.rate or self._earlier_rate)

    def _encode(self) -> None:
        """While a job waits for an image, the projector has the cores to itself for a while."""
        running = self._life.having(*RUNNING)
        due = {job: placed for job in running if (placed := self._planner.chunk_due(job))}
        if waiting := self._encodings.fetch(due):
            self._reporter.send(running)
            for job in waiting:
                self._saver.before_step(job)
            self._encodings.wait(self._slice())
        self._settle(self._encodings.collect(due))

    def _plan(self) -> Entries:
        """If the cells run out, the last in line is paused."""
        life, sequences = self._life, self._sequences
        while running := {job: self._line.rank(job) for job in life.having(*RUNNING)}:
            is_alone = len(sequences.jobs) == 1 and not life.having(Status.SAVING)
            may_take_long = is_alone and self._interrupts.allows_long_step()
            planned = self._planner.entries(running, self._line.followed, may_take_long)
            entries = self._speculator.extend(planned)
            if sequences.make_room(sum(len(entry.tokens) for entry in entries.values())):
                self._planner.record(entries, running)
                return entries
            if len(running) == len(sequences.jobs):
                life.pause(max(running, key=lambda job: running[job].place))
            life.conclude(wait=True)
        return {}

    def _settle(self, outcomes: Outcomes) -> None:
        for job, outcome in outcomes.items():
            self._life.settle(job, outcome)

    def _render(self, render: Callable[[], Prompt]) -> Future[Prompt]:
        rendering = self._renderer.submit(render)
        rendering.add_done_callback(lambda _: self._inbox.wake())
        return rendering

    def _slice(self) -> float:
        """Alone, short ones cost nothing, and a newcomer or a hang-up is noticed at once."""
        return BESIDE_OTHERS if len(self._life.having(*RUNNING)) > 1 else IDLE_MOMENT
