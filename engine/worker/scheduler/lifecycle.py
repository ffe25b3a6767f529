"""A job's life, from its arrival to its last event. Nothing else changes its status."""

from collections.abc import Collection

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.inputs import Inputs
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.worker.scheduler.kv.read_ahead import NextTurn, ReadAheads
from keepwarm.engine.worker.scheduler.kv.restoring import Restorer
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import Sequences
from keepwarm.engine.worker.scheduler.line import Line
from keepwarm.engine.worker.scheduler.output.reporter import Reporter
from keepwarm.engine.worker.scheduler.request import IN_LINE, RUNNING, Job, Outcome, Status


class Lifecycle:
    """
    WAITING -> RESTORING <-> PREFILLING -> DECODING -> SAVING -> DONE
                   ^------------ PAUSED <------'

    A job has its sequence while it runs, and afterwards until its rows have been copied.
    """

    def __init__(
        self,
        line: Line,
        sequences: Sequences,
        restorer: Restorer,
        saver: Saver,
        read_aheads: ReadAheads,
        reporter: Reporter,
    ) -> None:
        self._line, self._sequences, self._restorer = line, sequences, restorer
        self._saver, self._read_aheads, self._reporter = saver, read_aheads, reporter
        self.jobs: list[Job] = []
        self._finishing: dict[Job, NextTurn | None] = {}  # Their saves are not planned yet.

    def having(self, *statuses: Status) -> list[Job]:
        return [job for job in self.jobs if job.status in statuses]

    def add(self, job: Job) -> None:
        if job.handle:
            self._stop_reading_ahead()
            self._read_aheads.drop(lambda session: session == job.session)  # It has moved on.
        self._line.join(job, self.having(*IN_LINE, *RUNNING))
        self.jobs.append(job)

    def start(self, job: Job) -> None:
        if job.prompt.spans or job.prompt.adapters:
            job.inputs = Inputs.of(job.tokens, job.prompt.spans, job.prompt.adapters)
        job.limit = min(job.limit, self._sequences.pool.cells - job.prompt_length)
        self._reporter.tallies[job].admit()
        self._line.start(job)
        self._restorer.start(job)
        self._saver.start(job)
        self._move(job, Status.RESTORING)

    def restore(self, job: Job, seconds: float, prefill_rate: float | None) -> None:
        if reuse := self._restorer.advance(job, seconds, prefill_rate):
            self._reporter.tallies[job].count_reuse(reuse)
            self._saver.resumed(job, reuse)
            self._go_on(job)
        elif self._restorer.is_restoring(job):
            self._move(job, Status.RESTORING)
        else:
            self._move(job, Status.DECODING if job.generated else Status.PREFILLING)

    def settle(self, job: Job, outcome: Outcome | None) -> None:
        """After any step, draft or run, when its tokens have been taken and none is in flight."""
        sequence = self._sequences[job]
        if isinstance(outcome, EngineError):
            self._restorer.close(job)
            self._sequences.roll_back(sequence, 0)
            self._reporter.end(job, outcome)
            self._stop(job, Status.SAVING)
            return
        if job.generated:  # The step may have decoded tokens that the reply does not have.
            self._sequences.take_back(sequence, len(job.tokens) - 1)
        if outcome:
            self._finish(job, outcome)
        else:
            self._saver.after_step(job)
            self._go_on(job)

    def pause(self, job: Job) -> None:
        self._reporter.tallies[job].pause()
        self._line.pause(job)
        self._stop(job, Status.PAUSED)

    def cancel(self, job: Job) -> None:
        """What it has done is kept."""
        if job.status in RUNNING:
            self._keep_transcript(job)
            self._stop(job, Status.SAVING)
        elif job.status in IN_LINE:
            self._move(job, Status.SAVING)

    def conclude(self, *, wait: bool = False) -> None:
        """Move on those that have stopped. With `wait`, until their sequences are free."""
        for job in self.having(Status.PAUSED, Status.SAVING):
            if job in self._sequences.jobs:
                if not (self._plan_save(job, wait) and self._saver.hand_over(job, wait=wait)):
                    continue
                self._sequences.release(job)
            if job.status is Status.SAVING and self._saver.is_in_place(job):
                self._close(job)

    def rest(self, is_resting: bool) -> None:
        self._read_aheads.is_paused = is_resting
        if is_resting:
            self._stop_reading_ahead()

    def forget(self, deleted: Collection[str] | None) -> None:
        """All that is only kept for later, and the saves of these sessions, or of all."""

        def is_deleted(session: Tag | None) -> bool:
            return session is not None and (deleted is None or session.id in deleted)

        for job in self.jobs:
            job.is_deleted |= is_deleted(job.session)
        self._saver.abandon(is_deleted)
        self._stop_reading_ahead()
        self._read_aheads.drop(lambda _: True)
        self._sequences.forget_idle()

    def _go_on(self, job: Job) -> None:
        self._move(job, Status.DECODING if job.generated else Status.PREFILLING)
        if not job.generated:
            done = len(self._sequences[job].tokens)
            self._reporter.show_progress(job, done)
            if done == len(job.tokens):
                self._finish(job, "length")

    def _finish(self, job: Job, outcome: Outcome) -> None:
        """The last event waits until the turn is in place, and the loop goes on meanwhile."""
        self._reporter.end(job, outcome)
        self._restorer.close(job)
        self._keep_transcript(job)
        self._finishing[job] = self._read_aheads.after(job, self._reporter.message(job))
        self._move(job, Status.SAVING)

    def _keep_transcript(self, job: Job) -> None:
        """Before the turn's last files are claimed, so that it is in place when they are."""
        if not job.is_deleted:
            job.conversation.keep(self._reporter.message(job))

    def _stop(self, job: Job, status: Status) -> None:
        self._reporter.send([job])
        self._restorer.close(job)
        if job.handle:  # A read-ahead can wait in memory.
            self._saver.pause(job)
        self._move(job, status)

    def _plan_save(self, job: Job, wait: bool) -> bool:
        """False while that depends on the next turn, and this is still being rendered."""
        if job not in self._finishing:
            return True
        read_aheads, turn, read_ahead = self._read_aheads, self._finishing[job], None
        if turn and self._saver.needs_next_turn and self._sequences[job].is_saved:
            if not read_aheads.render(turn, wait=wait):
                return False
            read_ahead = read_aheads.job_for(turn)
        del self._finishing[job]
        self._saver.finish(job, is_rewritten=read_ahead is not None)
        if turn and not job.is_deleted:
            read_aheads.add(turn, job.conversation.after_cut)
        return True

    def _stop_reading_ahead(self) -> None:
        for job in [job for job in self.having(*RUNNING) if not job.handle]:
            self._restorer.close(job)
            self._sequences.release(job)
            self._close(job)
            self._read_aheads.put_back(job)

    def _close(self, job: Job) -> None:
        is_whole = self._reporter.tallies[job].reason is not None
        failure = self._saver.close(job, is_whole=is_whole)
        self._move(job, Status.DONE)
        self._reporter.close(job, failure)

    def _move(self, job: Job, status: Status) -> None:
        job.status = status
        if status is Status.DONE:
            self.jobs.remove(job)
            self._line.leave(job)
