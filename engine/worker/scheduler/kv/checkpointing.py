"""Saving for memory with recurrent state, whose rows are of use only with a checkpoint."""

import time
from collections.abc import Callable

from keepwarm.engine.ipc.quota import DELETED, Tag
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Snapshot
from keepwarm.engine.worker.scheduler.kv import checkpoints
from keepwarm.engine.worker.scheduler.kv.checkpoints import LONG_QUESTION, SHORT, before_reply
from keepwarm.engine.worker.scheduler.kv.reuse import Reuse
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import WORTH_SHARING, Sequence, Sequences
from keepwarm.engine.worker.scheduler.request import RUNNING, Job, Status

CHECKPOINT_EVERY = (2.0, 30.0)  # seconds; between these, a third of the prefill's time so far


class CheckpointSaver(Saver):
    needs_next_turn = True

    def __init__(self, sequences: Sequences, store: Store) -> None:
        super().__init__(sequences, store)
        self._stops: dict[Job, list[int]] = {}  # The positions of checkpoints yet to be reached.
        self._pending: Sequence | None = None  # Its turn's checkpoint is left to a read-ahead.

    def start(self, job: Job) -> None:
        super().start(job)
        sequence = self._sequences[job]
        if sequence.snapshot and sequence.snapshot.position != before_reply(job):
            sequence.snapshot = None

    def resumed(self, job: Job, reuse: Reuse) -> None:
        super().resumed(job, reuse)
        if job.session:
            points = job.prompt.branch_points if job.handle else ()
            self._stops[job] = checkpoints.plan(points, job.prompt_length, reuse)

    def stop(self, job: Job) -> int | None:
        return stops[0] if (stops := self._stops.get(job)) else None

    def before_step(self, job: Job) -> None:
        if turn := self._turns.get(job):
            self._writer.advance(turn.save)

    def after_step(self, job: Job) -> None:
        sequence, stops = self._sequences[job], self._stops.get(job, [])
        position = len(sequence.tokens)
        is_planned = position in stops
        stops[:] = [later for later in stops if later > position]
        if not sequence.save or self._store.why_unsaved:
            return
        # The state before a reply stays in memory, unless that would be a copy of everything.
        is_kept = is_planned and job.limit and self._sequences.memory.has_rows
        if is_kept and position == before_reply(job):
            sequence.snapshot = self._sequences.snapshot(sequence)
            if self._unsaved(sequence, position) >= LONG_QUESTION:
                self._store_snapshot(sequence)
        elif is_planned or self._is_late(job):
            self._store_state(sequence)
            self._turns[job].saved_at = time.monotonic()

    def pause(self, job: Job) -> None:
        sequence = self._sequences[job]
        if job.cancelled and sequence.snapshot:  # A cut-off reply is seldom sent back as it is.
            self._store_snapshot(sequence)
        else:
            self._store_state(sequence)

    def finish(self, job: Job, read_ahead: Job | None, *, is_alone: bool) -> None:
        sequence = self._sequences[job]
        if not (save := sequence.save) or save.failure:
            return
        position = len(sequence.tokens)
        before = min(before_reply(job), position)
        goes_on = read_ahead is not None and read_ahead.tokens[:before] == sequence.tokens[:before]
        if job.handle and checkpoints.is_due_before_reply(
            self._unsaved(sequence, before),
            job.generated,
            rewritten=read_ahead is not None,
            can_wait=is_alone and goes_on,
        ):
            self._store_snapshot(sequence)
        save.wanted = last_stored = position - self._unsaved(sequence, position)
        if read_ahead:
            self._pending = sequence if last_stored < before else None
        elif checkpoints.is_due_after_reply(last_stored, before, position):
            self._store_state(sequence)
            self._pending = None

    def save_pending(self) -> None:
        sequence, self._pending = self._pending, None
        if sequence and sequence.save:
            self._store_snapshot(sequence)
            self._writer.advance(sequence.save, wait=True)

    def hurry(self, job: Job, shared: int) -> None:
        sequence = self._sequences[job]
        if sequence.snapshot and WORTH_SHARING <= sequence.snapshot.position <= shared:
            self._store_snapshot(sequence)
            self._writer.advance(self._turns[job].save)

    def is_coming(self, job: Job, shared: int) -> bool:
        positions = [snapshot.position for snapshot in self._turns[job].save.snapshots]
        sequence = self._sequences[job]
        if sequence.snapshot and self._unsaved(sequence, sequence.snapshot.position):
            positions.append(sequence.snapshot.position)
        if job.status is Status.RESTORING:  # Its stops are not planned yet, but this is certain.
            positions.append(before_reply(job))
        elif job.status in RUNNING:
            positions += self._stops.get(job, ())
        return any(WORTH_SHARING <= position <= shared for position in positions)

    def close(self, job: Job, *, is_whole: bool) -> str | None:
        self._stops.pop(job, None)
        return super().close(job, is_whole=is_whole)

    def abandon(self, is_deleted: Callable[[Tag | None], bool]) -> None:
        if self._pending and self._pending.save and is_deleted(self._pending.session):
            self._pending.save.failure = DELETED
        super().abandon(is_deleted)

    def _is_late(self, job: Job) -> bool:
        """So that a kill costs only a part of a long prefill."""
        turn, sequence = self._turns[job], self._sequences[job]
        if turn.save.snapshots or job.generated:
            return False
        position, (soonest, latest) = len(sequence.tokens), CHECKPOINT_EVERY
        interval = min(max(soonest, (turn.saved_at - turn.began_at) / 2), latest)
        return (
            time.monotonic() - turn.saved_at >= interval
            and (self.stop(job) or job.prompt_length) - position > SHORT
            and self._unsaved(sequence, position) >= LONG_QUESTION
        )

    def _unsaved(self, sequence: Sequence, position: int) -> int:
        """The tokens before that position since a checkpoint that is on disk or on its way."""
        assert sequence.save
        stored = self._store.catalog.checkpoints(sequence.tokens[:position])
        queued = [each.position for each in sequence.save.snapshots if each.position <= position]
        return position - max([stored[-1].position if stored else 0, *queued])

    def _store_snapshot(self, sequence: Sequence) -> None:
        snapshot = sequence.snapshot
        if snapshot and sequence.is_saved and self._unsaved(sequence, snapshot.position):
            queue(sequence, snapshot)

    def _store_state(self, sequence: Sequence) -> None:
        if sequence.is_saved and self._unsaved(sequence, len(sequence.tokens)):
            queue(sequence, self._sequences.snapshot(sequence))


def queue(sequence: Sequence, snapshot: Snapshot) -> None:
    assert sequence.save
    sequence.save.snapshots.append(snapshot)
    sequence.save.wanted = max(sequence.save.wanted, snapshot.position)
