"""Where each job is: waiting, running, saving, then writing. And its moves between those."""

import itertools
import time
from collections.abc import Collection

from keepwarm.engine.runtimes.inputs import Inputs
from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Save
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import FinishReason, Progress
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.outbox import Outbox
from keepwarm.engine.worker.scheduler.read_ahead import ReadAheads
from keepwarm.engine.worker.scheduler.resumption import Resumptions
from keepwarm.engine.worker.scheduler.save_policy import SavePolicy
from keepwarm.engine.worker.scheduler.sequences import Sequence, Sequences


class Jobs:
    def __init__(self, runtime: Runtime, store: Store, outbox: Outbox) -> None:
        self._context, self._writer, self.outbox = runtime.context, store.writer, outbox
        self.sequences = Sequences(runtime.kv_cache, store, runtime.parallel, runtime.context)
        self.resumptions, self.save_policy = Resumptions(self.sequences), SavePolicy(self.sequences)
        self.read_aheads = ReadAheads(self.sequences, runtime.parallel, runtime.context)
        self.waiting: list[Job] = []
        self.running: dict[Job, Sequence] = {}
        self.saving: dict[Job, Sequence] = {}  # they have ended, and their rows are being copied
        self.writing: dict[Job, Save] = {}  # they wait only for their files
        self.ended = 0  # how many have left their sequences
        self._arrivals = itertools.count()

    def has_requests(self) -> bool:
        return bool(self.waiting or self.running or self.saving or self.writing)

    def add(self, job: Job) -> None:
        self.save_policy.pay_what_is_owed()
        self._interrupt_read_ahead()
        self.read_aheads.drop(job.session)
        job.arrival, others = next(self._arrivals), (*self.waiting, *self.running)
        job.is_twin = any(other.prompt.tokens == job.prompt.tokens for other in others)
        self.waiting.append(job)

    def start(self, job: Job) -> None:
        if job.handle:
            self.waiting.remove(job)
        if job.prompt.spans or job.prompt.adapters:
            job.inputs = Inputs.of(job.tokens, job.prompt.spans, job.prompt.adapters)
        job.shown = 0
        job.limit = min(job.limit, self._context - job.prompt_length)
        job.saved_at, job.has_ended = time.monotonic(), False
        if job.displaced_at:
            job.safe_until = job.saved_at + (job.saved_at - job.displaced_at)
        self.writing.pop(job, None)  # if it was displaced, its new save waits for those files
        self.running[job] = self.resumptions.start(job)
        job.admitted_at = job.admitted_at or job.saved_at

    def report_progress(self, job: Job) -> None:
        done = len(self.running[job].tokens)
        if not job.generated:
            self._show(job, max(done, job.shown))
            if done == len(job.tokens):
                self.finish(job, "length")

    def report_encoding(self, job: Job, fraction: float) -> None:
        """Encoding counts for the first half of a chunk's tokens."""
        if (placed := job.inputs.chunk_at(len(self.running[job].tokens))) and not job.generated:
            done = placed.start + int(fraction * placed.chunk.rows / 2)
            if done > max(job.shown, len(self.running[job].tokens)):
                self._show(job, done)
                job.shown = done

    def send_events(self) -> None:
        for job in self.running:
            self.outbox.post(job, job.reply.catch_up())
        self.outbox.flush()

    def finish(self, job: Job, reason: FinishReason) -> None:
        """The last event waits until the turn is in place, and the loop goes on meanwhile."""
        job.ending = reason, time.monotonic()
        self.outbox.post(job, job.reply.finish())
        self.outbox.flush()
        sequence = self._stop_running(job)
        sequence.undecoded = job.tokens[len(sequence.tokens) :]
        alone = not (self.running or self.waiting or self.read_aheads) and len(self.saving) == 1
        self.save_policy.finish(job, sequence, alone=alone and not self.read_aheads.is_paused)

    def fail(self, job: Job, error: EngineError) -> None:
        self.sequences.truncate(self.running[job], 0)
        self.outbox.post(job, [error])
        self.pause(job)

    def pause(self, job: Job) -> None:
        self.outbox.post(job, job.reply.catch_up())
        self.outbox.flush()
        self.save_policy.pause(job, self._stop_running(job))

    def displace(self, job: Job) -> None:
        self.pause(job)
        job.was_displaced, job.displaced_at = job.reuse is not None, time.monotonic()
        job.has_overtaken = False
        self.waiting.append(job)

    def drop_cancelled(self) -> None:
        for job in [job for job in self.running if job.cancelled]:
            self.pause(job)
        self.waiting = [job for job in self.waiting if not job.cancelled]

    def rest(self, is_resting: bool) -> None:
        self.read_aheads.is_paused = is_resting
        if is_resting:
            self.save_policy.pay_what_is_owed()
            self._interrupt_read_ahead()

    def forget(self, deleted: Collection[str] | None) -> None:
        """All that is only kept for later, and the saves of these sessions, or of all."""
        saves = {job: sequence.save for job, sequence in (self.running | self.saving).items()}
        self.save_policy.forget(deleted, {**dict.fromkeys(self.waiting), **self.writing, **saves})
        self._interrupt_read_ahead()
        self.read_aheads.clear()
        self.sequences.forget_idle()

    def conclude_saves(self, *, wait: bool = False) -> None:
        """With `wait`, until their sequences are free."""
        for job, sequence in list(self.saving.items()):
            if (save := sequence.save) and not self._writer.finish(save, wait=wait):
                continue
            self.sequences.release(self.saving.pop(job))
            self.ended += 1
            if job.ending:
                self.read_aheads.add(job, sequence.tokens)
            if save:
                self.writing[job] = save
            else:
                self._post_last_event(job, None)
        for job in [job for job, save in self.writing.items() if self._writer.is_in_place(save)]:
            self.save_policy.tell_of_use(job, save := self.writing.pop(job))
            self._post_last_event(job, save.failure)

    def _show(self, job: Job, done: int) -> None:
        self.outbox.post(job, [Progress(job.as_counted(done), job.cached, len(job.prompt.tokens))])

    def _post_last_event(self, job: Job, save_failure: str | None) -> None:
        if job.ending:
            self.outbox.post(job, [job.finished(save_failure)])
            self.outbox.flush()

    def _stop_running(self, job: Job) -> Sequence:
        self.resumptions.close(job)
        job.has_ended, self.saving[job] = True, self.running.pop(job)
        return self.saving[job]

    def _interrupt_read_ahead(self) -> None:
        """What it has done waits in memory."""
        for job in [job for job in self.running if job.handle is None]:
            self.resumptions.close(job)
            self.sequences.release(self.running.pop(job))
            self.read_aheads.put_back(job)
