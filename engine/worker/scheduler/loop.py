"""The step loop: receive, admit, plan, step, advance."""

import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue

from keepwarm.engine.ipc.messages import Forget
from keepwarm.engine.runtimes.protocol import BatchEntry, Runtime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import FinishReason, Progress
from keepwarm.engine.worker.scheduler import pacing
from keepwarm.engine.worker.scheduler.drafts import DraftCost
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.outbox import Batch, Outbox
from keepwarm.engine.worker.scheduler.save_policy import SavePolicy
from keepwarm.engine.worker.scheduler.sequences import Sequence, Sequences

IDLE_MOMENT = 0.03  # seconds before reading ahead, in which the reply reaches its client
HEADROOM = 16  # cells for each running job, so that one just admitted is not displaced at once


class Scheduler:
    """Other threads may `submit`, `abort_if_unwanted` and `stop`. The rest is the loop's."""

    def __init__(self, runtime: Runtime, store: Store, send: Callable[[Batch], None]) -> None:
        self._runtime, self._store = runtime, store
        self._sequences = Sequences(runtime.kv_cache, store, runtime.parallel, runtime.context)
        self._save_policy = SavePolicy(self._sequences, runtime.kv_cache.spec)
        self._outbox = Outbox(send)
        self._pace, self._draft_cost = pacing.Pace(runtime.batch - runtime.parallel), DraftCost()

        self._inbox: SimpleQueue[Job | Forget | None] = SimpleQueue()
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Sequence] = {}  # oldest first
        self._ended: deque[tuple[Job, list[int]]] = deque(maxlen=runtime.parallel)
        self._read_aheads: deque[Job] = deque(maxlen=runtime.parallel)
        self._stepping: list[Job] = []
        self._stepping_lock = threading.Lock()
        self._last_step = 0.0  # seconds
        self._must_wipe = self._stopping = False

    def submit(self, command: Job | Forget) -> None:
        self._inbox.put(command)

    def abort_if_unwanted(self) -> None:
        """An abort would leave recurrent state half updated, so there a step runs to its end."""
        with self._stepping_lock:
            unwanted = self._stopping or all(job.cancelled for job in self._stepping)
            if unwanted and not self._runtime.kv_cache.spec.checkpoints:
                self._runtime.set_abort(True)

    def stop(self) -> None:
        self._stopping = True
        self._inbox.put(None)
        self.abort_if_unwanted()

    def run(self) -> None:
        while not self._stopping:
            self.turn(wait=True)
        for job in list(self._running):
            self._pause(job)

    def turn(self, wait: bool = False) -> bool:
        """One round of the loop. False if there was nothing to do."""
        self._receive(wait)
        self._drop_cancelled()
        self._admit()
        entries = self._plan()
        if entries and self._step(entries):
            self._advance(entries)
        return bool(entries or self._has_work())

    def _has_work(self) -> bool:
        return bool(self._running or self._waiting or self._ended or self._read_aheads)

    def _receive(self, wait: bool) -> None:
        while True:
            if self._must_wipe and not self._running:
                self._sequences.wipe()
                self._must_wipe = False
            idle = wait and not (self._running or self._waiting or self._stopping)
            if not idle and self._inbox.empty():
                return
            try:
                command = self._inbox.get(timeout=IDLE_MOMENT if self._has_work() else None)
            except Empty:
                return
            match command:
                case Job() as job:
                    self._waiting.append(job)
                    self._interrupt_read_ahead(job)
                case Forget(None):
                    self._interrupt_read_ahead(None)
                    self._store.reload()
                    self._sequences.forget_idle()
                    self._must_wipe = True
                case Forget(list(names)):
                    self._store.forget(names)

    def _interrupt_read_ahead(self, cause: Job | None) -> None:
        """It goes on later, unless its chat has now moved on or may have been deleted."""
        for job in [job for job in self._running if job.handle is None]:
            self._pause(job)
            self._read_aheads.append(job)
        for ended in [e for e in self._ended if cause is None or e[0].session == cause.session]:
            self._ended.remove(ended)
        for job in [j for j in self._read_aheads if cause is None or j.session == cause.session]:
            self._read_aheads.remove(job)

    def _drop_cancelled(self) -> None:
        for job in [job for job in self._running if job.cancelled]:
            self._pause(job)
        for job in [job for job in self._waiting if job.cancelled]:
            self._waiting.remove(job)

    def _admit(self) -> None:
        for job in list(self._waiting):
            if len(self._running) == self._runtime.parallel:
                break
            if job.session and job.may_be_aligned:
                job.tokens = self._sequences.align_tokens(job.prompt.tokens, job.session)
            if self._save_policy.should_wait(job, self._running):
                continue
            promised = sum(len(other.tokens) + HEADROOM for other in self._running)
            if promised + len(job.tokens) > self._runtime.context:
                break
            self._waiting.remove(job)
            self._start(job)
        if not self._running and not self._waiting:
            self._admit_read_ahead()

    def _admit_read_ahead(self) -> None:
        job = self._save_policy.read_ahead(*self._ended.pop()) if self._ended else None
        if job and len(job.tokens) < self._runtime.context:
            self._read_aheads.append(job)
        if self._read_aheads and self._inbox.empty():
            self._start(self._read_aheads.pop())

    def _start(self, job: Job) -> None:
        job.limit = min(job.limit, self._runtime.context - job.prompt_length)
        self._running[job] = self._save_policy.start(job, self._running)
        self._report_progress(job)

    def _plan(self) -> dict[Job, BatchEntry]:
        """A token for each reply, and shares of what time allows for the prompts."""
        while self._running:
            unread = {job: self._unread(job) for job in self._running}
            reading = [job for job, count in unread.items() if count > 1]
            alone = len(reading) == len(unread) and all(job.handle for job in reading)
            budget = self._pace.budget(pacing.ALONE if alone else pacing.BESIDE_OTHERS)
            shares = pacing.share(budget, [unread[job] for job in reading])
            counts = unread | dict(zip(reading, shares, strict=True))
            entries = {job: self._entry(job, count) for job, count in counts.items() if count}
            if self._sequences.make_room(sum(len(entry.tokens) for entry in entries.values())):
                return entries
            self._pause(youngest := next(reversed(self._running)))
            self._waiting.appendleft(youngest)
        return {}

    def _unread(self, job: Job) -> int:
        end = job.checkpoints[0] if job.checkpoints else len(job.tokens)
        return end - len(self._running[job].tokens)

    def _entry(self, job: Job, count: int) -> BatchEntry:
        sequence = self._running[job]
        start = len(sequence.tokens)
        tokens = job.tokens[start : start + count]
        if start + count < len(job.tokens) or not job.limit:
            return BatchEntry(sequence.id, start, tokens, outputs=0)
        most = min(self._runtime.longest_draft, job.limit - job.generated - 1)
        draft = []
        if most > 0 and job.generated and count == len(self._running) == 1:
            forced = job.prompt.sampler.forced()
            draft = job.drafter.draft(job.tokens, forced, self._draft_cost.relative, most)
        return BatchEntry(sequence.id, start, tokens + draft, 1 + len(draft), job.prompt.shortlist)

    def _step(self, entries: dict[Job, BatchEntry]) -> bool:
        tokens = sum(len(entry.tokens) for entry in entries.values())
        outputs = sum(entry.outputs for entry in entries.values())
        # A reply's first token never waits, and nothing waits through a prefill.
        steady = tokens == outputs and all(job.generated > 1 for job in entries)
        if not (steady and self._outbox.can_wait(self._last_step)):
            for job in self._running:
                self._outbox.post(job, job.reply.catch_up())
            self._outbox.flush()
        with self._stepping_lock:
            self._stepping = list(entries)
            self._runtime.set_abort(False)
        self.abort_if_unwanted()
        began = time.monotonic()
        done = self._runtime.step(list(entries.values()))
        self._last_step, self._stepping = time.monotonic() - began, []
        for job, entry in entries.items():
            self._running[job].tokens += entry.tokens
            if not done:
                self._sequences.truncate(self._running[job], entry.start)
        if done and tokens > outputs:
            self._pace.observe(tokens, self._last_step)
        elif done and len(entries) == 1:
            self._draft_cost.observe(tokens - 1, self._last_step)
        return done

    def _advance(self, entries: dict[Job, BatchEntry]) -> None:
        end = 0
        for job, entry in entries.items():
            end += len(entry.tokens)
            try:
                reason = (
                    self._sample(job, range(end - entry.outputs, end)) if entry.outputs else None
                )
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
            self._sequences.truncate(sequence, position)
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
        ended_at, sequence = time.monotonic(), self._running.pop(job)
        self._outbox.post(job, job.reply.finish())
        self._outbox.flush()
        self._save_policy.finish(job, sequence)
        self._outbox.post(job, [job.finished(reason, ended_at, sequence.save_failure)])
        self._outbox.flush()
        if job.generated and job.session:
            self._ended.append((job, list(sequence.tokens)))

    def _pause(self, job: Job) -> None:
        self._save_policy.pause(job, self._running.pop(job))
        self._outbox.flush()
