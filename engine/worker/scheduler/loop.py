"""The step loop: receive, admit, resume, plan, step, advance, and conclude the saves."""

import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue

from keepwarm.engine.ipc.messages import ClearMemory, FilesChanged
from keepwarm.engine.ipc.quota import Cleared
from keepwarm.engine.runtimes.protocol import BatchEntry, Runtime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Save
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import FinishReason, Progress
from keepwarm.engine.worker.scheduler import pacing
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.outbox import Batch, Outbox
from keepwarm.engine.worker.scheduler.read_ahead import ReadAheads
from keepwarm.engine.worker.scheduler.resumption import Resumptions
from keepwarm.engine.worker.scheduler.save_policy import SavePolicy
from keepwarm.engine.worker.scheduler.sequences import Sequence, Sequences
from keepwarm.engine.worker.scheduler.speculation import Speculation

IDLE_MOMENT = 0.03  # seconds before a read-ahead, in which the reply reaches its client
HEADROOM = 16  # cells for each running job, so that one just admitted is not displaced at once

Command = Job | FilesChanged | ClearMemory
URGENT = Job, ClearMemory  # somebody waits for these


class Scheduler:
    """Other threads may `submit`, `abort_if_unwanted` and `stop`. The rest is the loop's."""

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        send: Callable[[Batch], None],
        prefill_rate: float | None = None,
    ) -> None:
        self._runtime, self._store, self._earlier_rate = runtime, store, prefill_rate
        self._sequences = Sequences(runtime.kv_cache, store, runtime.parallel, runtime.context)
        self._resumptions = Resumptions(self._sequences)
        self._save_policy = SavePolicy(self._sequences)
        self._outbox = Outbox(send)
        self._pace = pacing.Pace(runtime.batch - runtime.parallel)
        self._speculation, self._interrupts = Speculation(runtime), Interrupts(runtime)

        self._inbox: SimpleQueue[Command | None] = SimpleQueue()  # None only wakes the loop
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Sequence] = {}  # oldest first
        self._saving: dict[Job, Sequence] = {}  # they have ended, and their rows are being copied
        self._writing: dict[Job, Save] = {}  # they wait only for their files
        self._read_aheads = ReadAheads(self._sequences, runtime.parallel, runtime.context)
        self._last_step = 0.0  # seconds
        self._must_wipe = False
        store.writer.on_written = lambda: self._inbox.put(None)

    def submit(self, command: Command) -> None:
        if isinstance(command, URGENT):
            self._interrupts.call()
        self._inbox.put(command)

    def abort_if_unwanted(self) -> None:
        self._interrupts.abort_if_unwanted()

    def stop(self) -> None:
        self._interrupts.stopping = True
        self._inbox.put(None)
        self.abort_if_unwanted()

    def run(self) -> None:
        while not self._interrupts.stopping:
            self.turn(wait=True)
        self._save_policy.pay_what_is_owed()
        for job in list(self._running):
            self._pause(job)
        self._conclude_saves(wait=True)
        self._save_policy.pay_what_is_owed()
        self._store.writer.collect(wait=True)
        self._conclude_saves()

    def turn(self, wait: bool = False) -> bool:
        """One round of the loop. False if there was nothing to do."""
        is_quiet = self._receive(wait)
        self._drop_cancelled()
        self._admit()
        if is_quiet and not self._has_requests():
            self._admit_read_ahead()
        self._resume()
        entries = self._plan()
        if entries and self._step(entries):
            self._advance(entries)
            self._speculation.conclude(entries, self._last_step)
        self._conclude_saves()
        return bool(entries or self._has_requests() or self._read_aheads)

    def _has_requests(self) -> bool:
        return bool(self._waiting or self._running or self._saving or self._writing)

    def _receive(self, wait: bool) -> bool:
        """Whether nothing came for a moment."""
        self._wipe_if_due()
        is_idle = not (
            self._running or self._interrupts.stopping or (self._waiting and not self._saving)
        )
        is_quiet = True
        with suppress(Empty):
            timeout = IDLE_MOMENT if self._read_aheads and not self._has_requests() else None
            command = self._inbox.get(wait and is_idle, timeout)
            is_quiet = not wait
            while True:
                self._obey(command)
                command = self._inbox.get_nowait()
        self._store.writer.collect()
        self._wipe_if_due()
        return is_quiet

    def _obey(self, command: Command | None) -> None:
        if isinstance(command, URGENT):
            self._interrupts.acknowledge()
        match command:
            case Job() as job:
                self._waiting.append(job)
                self._save_policy.pay_what_is_owed()
                self._interrupt_read_ahead()
                self._read_aheads.drop(job.session)
                self._store.catalog.retry()
            case FilesChanged():
                self._store.catalog.apply(command)
            case ClearMemory(deleted):
                self._clear_memory(deleted)

    def _clear_memory(self, deleted: Collection[str] | None) -> None:
        saves = {job: s.save for job, s in (self._running | self._saving).items()}
        jobs = {**dict.fromkeys(self._waiting), **self._writing, **saves}
        self._save_policy.forget(deleted, jobs)
        self._interrupt_read_ahead()
        self._read_aheads.clear()
        self._sequences.forget_idle()
        self._must_wipe = True
        if deleted is None or deleted:
            self._store.quota.tell(Cleared())

    def _wipe_if_due(self) -> None:
        if self._must_wipe and not (self._running or self._saving or self._writing):
            self._sequences.wipe()
            self._speculation.wipe()
            self._must_wipe = False

    def _interrupt_read_ahead(self) -> None:
        """What it has done waits in memory."""
        for job in [job for job in self._running if job.handle is None]:
            self._resumptions.close(job)
            self._sequences.release(self._running.pop(job))
            self._read_aheads.put_back(job)

    def _drop_cancelled(self) -> None:
        for job in [job for job in self._running if job.cancelled]:
            self._pause(job)
        for job in [job for job in self._waiting if job.cancelled]:
            self._waiting.remove(job)

    def _admit(self) -> None:
        for job in list(self._waiting):
            if len(others := self._running | self._saving) == self._runtime.parallel:
                break
            if job.session and job.may_be_aligned:
                job.tokens = self._sequences.align_tokens(job.prompt.tokens, job.session)
            if self._save_policy.must_wait(job, others):
                continue
            promised = sum(len(other.tokens) + HEADROOM for other in others)
            if promised + len(job.tokens) > self._runtime.context:
                break
            self._waiting.remove(job)
            self._start(job)

    def _admit_read_ahead(self) -> None:
        if not (job := self._read_aheads.take()):
            self._save_policy.pay_what_is_owed()
        elif self._inbox.empty():
            self._start(job)
        else:  # something came while it was being rendered
            self._read_aheads.put_back(job)

    def _start(self, job: Job) -> None:
        job.limit = min(job.limit, self._runtime.context - job.prompt_length)
        job.saved_at, job.has_ended = time.monotonic(), False
        self._writing.pop(job, None)  # if it was displaced, its new save waits for those files
        self._running[job] = self._resumptions.start(job)
        job.admitted_at = job.admitted_at or job.saved_at
        self._resume_one(job)

    def _resume(self) -> None:
        for job in self._resumptions.unfinished():
            self._resume_one(job)

    def _resume_one(self, job: Job) -> None:
        rate = self._pace.rate or self._earlier_rate
        # Alone, short slices cost nothing, and a newcomer or a hang-up is noticed at once.
        seconds = pacing.BESIDE_OTHERS if len(self._running) > 1 else IDLE_MOMENT
        if self._resumptions.advance(job, seconds, rate):
            self._report_progress(job)

    def _plan(self) -> dict[Job, BatchEntry]:
        """A token for each reply, and shares of what time allows for the prompts."""
        while self._running:
            undecoded = {job: self._undecoded(job) for job in self._running}
            prefilling = [job for job, count in undecoded.items() if count > 1]
            alone = len(prefilling) == len(undecoded) and all(job.handle for job in prefilling)
            budget = self._pace.budget(pacing.ALONE if alone else pacing.BESIDE_OTHERS)
            if alone and self._may_take_long():
                budget = self._pace.long_budget(sum(undecoded.values()))
            shares = pacing.share(budget, [undecoded[job] for job in prefilling])
            counts = undecoded | dict(zip(prefilling, shares, strict=True))
            entries = {job: self._entry(job, count) for job, count in counts.items() if count}
            entries = self._speculation.extend(entries, self._spare_cells())
            if self._sequences.make_room(sum(len(entry.tokens) for entry in entries.values())):
                return entries
            if not self._saving:
                self._pause(youngest := next(reversed(self._running)))
                youngest.was_displaced = youngest.reuse is not None
                self._waiting.appendleft(youngest)
            self._conclude_saves(wait=True)
        return {}

    def _may_take_long(self) -> bool:
        is_alone = len(self._running) == 1 and not (self._saving or self._writing)
        return is_alone and self._interrupts.allows_long_step()

    def _spare_cells(self) -> int:
        """A draft displaces nobody."""
        return self._runtime.context - sum(len(job.tokens) for job in self._running | self._saving)

    def _undecoded(self, job: Job) -> int:
        stops = [*job.checkpoints[:1], *self._resumptions.stops(job), len(job.tokens)]
        return min(stops) - len(self._running[job].tokens)

    def _entry(self, job: Job, count: int) -> BatchEntry:
        sequence = self._running[job]
        start = len(sequence.tokens)
        if job.is_scoring:
            count = min(count, 1 + self._runtime.spare_outputs // len(self._running))
        tokens = job.tokens[start : start + count]
        if job.is_scoring:
            return BatchEntry(sequence.id, start, tokens, outputs=count)
        if start + count < len(job.tokens) or not job.limit:
            return BatchEntry(sequence.id, start, tokens, outputs=0)
        return BatchEntry(sequence.id, start, tokens, 1, job.prompt.shortlist)

    def _step(self, entries: dict[Job, BatchEntry]) -> bool:
        tokens = sum(len(entry.tokens) for entry in entries.values())
        outputs = sum(entry.outputs for entry in entries.values())
        # A reply's first token never waits, and nothing waits through a prefill.
        steady = tokens == outputs and all(job.generated > 1 for job in entries)
        if not (steady and self._outbox.can_wait(self._last_step)):
            for job in self._running:
                self._outbox.post(job, job.reply.catch_up())
            self._outbox.flush()
        for job, sequence in self._running.items():
            self._save_policy.before_step(job, sequence)
        is_long = self._is_long(entries)
        began = time.monotonic()
        for job, entry in entries.items():
            if is_long or entry.outputs > 1:
                self._sequences.set_mark(self._running[job])
        with self._interrupts.stepping(entries, is_long):
            done = self._runtime.step(list(entries.values()))
        self._last_step = time.monotonic() - began
        for job, entry in entries.items():
            self._running[job].tokens += entry.tokens
            if not done:
                self._sequences.truncate(self._running[job], entry.start)
        if not done:
            self._pace.lose_step()
            return False
        self._speculation.follow(entries)
        if tokens > outputs and not all(job.generated for job in entries):
            self._pace.observe(tokens, self._last_step)
        return True

    def _is_long(self, entries: dict[Job, BatchEntry]) -> bool:
        """Whether it is one prompt's, and may take longer than anybody should wait."""
        first, *others = entries.values()
        is_lone_prompt = not others and len(first.tokens) > first.outputs
        return (
            self._runtime.interruptible and is_lone_prompt and self._pace.is_long(len(first.tokens))
        )

    def _advance(self, entries: dict[Job, BatchEntry]) -> None:
        end = 0
        for job, entry in entries.items():
            end += len(entry.tokens)
            try:
                rows = range(end - entry.outputs, end)
                rows = self._score(job, entry.start, rows) if job.is_scoring else rows
                reason = self._sample(job, rows) if rows else None
            except EngineError as error:  # such as a grammar with no way on
                self._sequences.truncate(self._running[job], 0)
                self._outbox.post(job, [error])
                self._pause(job)
                continue
            if reason:
                self._finish(job, reason)
            else:
                self._save_policy.after_step(job, self._running[job])
                self._report_progress(job)

    def _score(self, job: Job, start: int, rows: range) -> range:
        """Send the prompt's log probabilities. Returns the row for the reply, if it has come."""
        if not job.scored:  # nothing predicts the first token
            self._outbox.post(job, [replace(job.score(0, rows[0]), logprob=0, top=())])
        for position, row in enumerate(rows, start + 1):
            if job.scored <= position < len(job.tokens):
                self._outbox.post(job, [job.score(position, row)])
        return rows[-1:] if job.limit and start + len(rows) == len(job.tokens) else range(0)

    def _sample(self, job: Job, rows: range) -> FinishReason | None:
        """A token from each row, for as long as the tokens are the ones that were drafted."""
        sequence = self._running[job]
        for row in rows:
            events, reason = job.sample(row)
            self._outbox.post(job, events)
            position = len(job.tokens) - 1
            if reason or sequence.tokens[position : position + 1] != job.tokens[position:]:
                break
        if len(sequence.tokens) > position:
            self._sequences.take_back(sequence, position)
        return reason

    def _report_progress(self, job: Job) -> None:
        done = len(self._running[job].tokens)
        if not job.generated:
            self._outbox.post(
                job, [Progress(job.as_counted(done), job.cached, len(job.prompt.tokens))]
            )
            if done == len(job.tokens):
                self._finish(job, "length")

    def _finish(self, job: Job, reason: FinishReason) -> None:
        """The last event waits until the turn is in place, and the loop goes on meanwhile."""
        job.ending = reason, time.monotonic()
        self._outbox.post(job, job.reply.finish())
        self._outbox.flush()
        sequence = self._stop_running(job)
        sequence.undecoded = job.tokens[len(sequence.tokens) :]
        alone = not (self._running or self._waiting or self._read_aheads) and len(self._saving) == 1
        self._save_policy.finish(job, sequence, alone=alone)

    def _pause(self, job: Job) -> None:
        self._outbox.flush()
        self._save_policy.pause(job, self._stop_running(job))

    def _stop_running(self, job: Job) -> Sequence:
        self._resumptions.close(job)
        job.has_ended, self._saving[job] = True, self._running.pop(job)
        return self._saving[job]

    def _conclude_saves(self, *, wait: bool = False) -> None:
        """With `wait`, until their sequences are free."""
        writer = self._store.writer
        for job, sequence in list(self._saving.items()):
            if (save := sequence.save) and not writer.finish(save, wait=wait):
                continue
            self._sequences.release(self._saving.pop(job))
            if job.ending:
                self._read_aheads.add(job, sequence.tokens)
            if save:
                self._writing[job] = save
            else:
                self._send_last_event(job, None)
        for job in [job for job, save in self._writing.items() if writer.is_in_place(save)]:
            self._save_policy.tell_of_use(job, save := self._writing.pop(job))
            self._send_last_event(job, save.failure)

    def _send_last_event(self, job: Job, save_failure: str | None) -> None:
        if job.ending:
            self._outbox.post(job, [job.finished(save_failure)])
            self._outbox.flush()
