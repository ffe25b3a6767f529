"""Saving for memory with recurrent state, whose rows are of use only with a checkpoint."""

import time
from bisect import insort

from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Snapshot
from keepwarm.engine.worker.scheduler.kv import checkpoints
from keepwarm.engine.worker.scheduler.kv.checkpoints import (
    LONG_QUESTION,
    SHORT,
    WORTH_A_CHECKPOINT,
    before_reply,
)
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

    def start(self, job: Job) -> None:
        super().start(job)
        sequence = self._sequences[job]
        if sequence.save:
            sequence.save.lasting = [point for point in job.prompt.branch_points if point > 0]
        if sequence.snapshot and sequence.snapshot.position != before_reply(job):
            sequence.snapshot = None

    def resumed(self, job: Job, reuse: Reuse) -> None:
        super().resumed(job, reuse)
        if job.session:
            points = job.prompt.branch_points if job.handle else ()
            branch = self._sequences.public(job).of(reuse.matched)
            self._stops[job] = checkpoints.plan(points, job.prompt_length, reuse, branch)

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

    def finish(self, job: Job, *, is_rewritten: bool) -> None:
        """Whatever the next turn will have of this one is stored before the last event."""
        sequence = self._sequences[job]
        if not (save := sequence.save) or save.failure:
            return
        # A reply that is cut off at once is seldom sent back.
        if is_rewritten or job.limit == job.generated <= SHORT:
            self._store_snapshot(sequence)
        position = len(sequence.tokens)
        save.wanted = position - self._unsaved(sequence, position)
        is_mere_markup = job.handle and job.generated <= 1 and save.wanted >= before_reply(job)
        if not (is_rewritten or is_mere_markup):
            self._store_state(sequence)

    def hurry(self, job: Job, shared: int) -> None:
        sequence = self._sequences[job]
        if sequence.snapshot and WORTH_SHARING <= sequence.snapshot.position <= shared:
            self._store_snapshot(sequence)
            self._writer.advance(self._turns[job].save)
        if job.status is not Status.RESTORING and (stop := self._stop_for(job, shared)):
            insort(self._stops.setdefault(job, []), stop)

    def is_coming(self, job: Job, shared: int) -> bool:
        positions = [snapshot.position for snapshot in self._turns[job].save.snapshots]
        sequence = self._sequences[job]
        if sequence.snapshot and self._unsaved(sequence, sequence.snapshot.position):
            positions.append(sequence.snapshot.position)
        if job.status is Status.RESTORING:  # Its stops are not planned yet, but this is certain.
            positions.append(before_reply(job))
        elif job.status in RUNNING:
            positions += self._stops.get(job, ())
        is_planned = any(WORTH_SHARING <= position <= shared for position in positions)
        return is_planned or bool(self._stop_for(job, shared))

    def close(self, job: Job, *, is_whole: bool) -> str | None:
        self._stops.pop(job, None)
        return super().close(job, is_whole=is_whole)

    def _stop_for(self, job: Job, shared: int) -> int | None:
        """Where it should take one more checkpoint, for a job that shares that many tokens."""
        sequence = self._sequences[job]
        reached = len(sequence.tokens) + sequence.reserved
        if job.status not in RUNNING or not reached < shared < before_reply(job):
            return None
        if any(0 <= shared - stop < WORTH_A_CHECKPOINT for stop in self._stops.get(job, ())):
            return None
        stop = self._sequences.public(job).of(shared)
        unsaved = stop - reached if sequence.reserved else self._unsaved(sequence, stop)
        return stop if stop > reached and unsaved >= WORTH_A_CHECKPOINT else None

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
