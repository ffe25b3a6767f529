"""When a job's work goes to the writer. It waits only where rows would be lost otherwise."""

import sys
import time
from collections.abc import Collection, Mapping

from keepwarm.engine.ipc.quota import DELETED, Hold, Tag, Used
from keepwarm.engine.sessions.cache.writer import Save, Snapshot
from keepwarm.engine.worker.scheduler import checkpoints
from keepwarm.engine.worker.scheduler.checkpoints import LONG_QUESTION, SHORT
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.read_ahead import read_ahead_of
from keepwarm.engine.worker.scheduler.sequences import WORTH_SHARING, Sequence, Sequences

STREAM_SIZE = 4 << 20  # bytes of rows; the end of a turn waits for no more than this
SAVE_ROWS_EVERY = 1.0  # seconds of prefill
CHECKPOINT_EVERY = (2.0, 30.0)  # between these, a third of the prefill's time so far


class SavePolicy:
    def __init__(self, sequences: Sequences) -> None:
        self._sequences, self._store = sequences, sequences.store
        self._spec, self._writer = sequences.kv_cache.spec, sequences.store.writer
        self._owed: Sequence | None = None  # its turn's checkpoint is left to a read-ahead

    def must_wait(
        self, job: Job, others: Mapping[Job, Sequence], shared: Mapping[Job, int]
    ) -> bool:
        """Whether another job is about to store much of the same prompt. It is hurried along."""
        is_coming = self._checkpoint_is_coming if self._spec.checkpoints else self._rows_are_coming
        for other, length in shared.items():
            if (save := others[other].save) and not save.failure:
                if other.has_ended and other.session == job.session:
                    return True  # for its sequence
                if length >= WORTH_SHARING and is_coming(other, others[other], length):
                    return True
        return False

    def steps_before_saving(self, sequence: Sequence) -> int:
        """How many it can take before rows leave its window unsaved."""
        if not (self._spec.window and (save := sequence.save)) or save.failure:
            return sys.maxsize
        return self._spec.window - 1 - (len(sequence.tokens) - save.tip.position)

    def before_step(self, job: Job, sequence: Sequence) -> None:
        """Rows stream out while the model runs. Recurrent models' go with a checkpoint."""
        if not (save := sequence.save):
            return
        unsaved = (len(sequence.tokens) - save.tip.position) * self._spec.row_size
        is_due = unsaved >= STREAM_SIZE or (not job.generated and self._time_is_up(job))
        if is_due and not self._spec.checkpoints:
            save.wanted, job.saved_at = len(sequence.tokens), time.monotonic()
        self._writer.advance(save)

    def after_step(self, job: Job, sequence: Sequence) -> None:
        position, save = len(sequence.tokens), sequence.save
        planned = position in job.checkpoints
        job.checkpoints = [later for later in job.checkpoints if later > position]
        if not save or self._spec.why_unsaved:
            return
        if 0 < self._spec.window <= position - save.tip.position:
            save.wanted = position
            self._writer.advance(save, wait=True)
        elif planned and position == job.before_reply and job.limit and self._spec.row_size:
            sequence.snapshot = self._snapshot(sequence)
            if self._unsaved(sequence, position) >= LONG_QUESTION:
                self._store_snapshot(sequence)
        elif planned or self._checkpoint_is_late(job, sequence):
            self._store_checkpoint(sequence)
            job.saved_at = time.monotonic()

    def pause(self, job: Job, sequence: Sequence) -> None:
        """Keep what a cancelled or displaced job has done. A read-ahead can wait in memory."""
        if not (job.handle and (save := sequence.save)):
            return
        if not self._spec.checkpoints:
            save.wanted = len(sequence.tokens)
        elif job.cancelled and sequence.snapshot:  # a cut-off reply is seldom sent back as it is
            self._store_snapshot(sequence)
        else:
            self._store_checkpoint(sequence)

    def finish(self, job: Job, sequence: Sequence, *, alone: bool) -> None:
        if not (save := sequence.save) or save.failure:
            return
        if not self._spec.checkpoints:
            save.wanted = len(sequence.tokens)
            return
        before_reply = min(job.before_reply, len(sequence.tokens))
        rewrite = read_ahead_of(job, sequence.tokens, self._sequences)
        goes_on = rewrite and rewrite.tokens[:before_reply] == sequence.tokens[:before_reply]
        question = self._unsaved(sequence, before_reply)
        if job.handle and checkpoints.is_due_before_reply(
            question, job.generated, rewritten=bool(rewrite), can_wait=alone and bool(goes_on)
        ):
            self._store_snapshot(sequence)
        position = len(sequence.tokens)
        save.wanted = last_stored = position - self._unsaved(sequence, position)
        if rewrite:
            self._owed = sequence if last_stored < before_reply else None
        elif checkpoints.is_due_after_reply(last_stored, before_reply, position):
            self._store_checkpoint(sequence)
            self._owed = None

    def pay_what_is_owed(self) -> None:
        """The read-ahead will not end soon, so the last turn's checkpoint is written after all."""
        sequence, self._owed = self._owed, None
        if sequence and sequence.save:
            self._store_snapshot(sequence)
            self._writer.advance(sequence.save, wait=True)

    def forget(self, deleted: Collection[str] | None, jobs: Mapping[Job, Save | None]) -> None:
        """Save nothing more of these sessions, or of any, for the requests so far."""

        def is_deleted(session: Tag | None) -> bool:
            return session is not None and (deleted is None or session.id in deleted)

        for job in jobs:
            job.is_deleted |= is_deleted(job.session)
        for save in filter(None, [self._owed.save if self._owed else None, *jobs.values()]):
            if is_deleted(save.session):
                save.failure = DELETED
        self.pay_what_is_owed()

    def tell_of_use(self, job: Job, save: Save) -> None:
        """Of a client's request. A read-ahead, which may run much later, is no use."""
        if job.handle and job.session and not job.is_deleted:
            anchor = next((point for point in job.prompt.branch_points if point > 0), None)
            (position, segment), is_whole = save.tip, job.ending and not save.failure
            tip = Hold(job.session.id, segment.id, position) if segment and is_whole else None
            self._store.quota.tell(Used(job.session, job.reused, anchor, tip))
            for remember in job.on_stored if save.tip.position else ():
                remember(job.reply.message)

    def _rows_are_coming(self, job: Job, sequence: Sequence, shared: int) -> bool:
        save = sequence.save
        assert save
        if self._sequences.can_borrow:  # it can have the cells themselves
            return shared > max(len(sequence.tokens), save.tip.position) and not job.has_ended
        if shared >= save.tip.position + WORTH_SHARING:
            # What has been computed goes now, unless more of what is shared is about to follow.
            if shared >= len(sequence.tokens) + WORTH_SHARING:
                return not job.has_ended
            save.wanted = len(sequence.tokens)
            self._writer.advance(save)
        return shared >= save.tip.position + WORTH_SHARING and not save.is_handed_over

    def _checkpoint_is_coming(self, job: Job, sequence: Sequence, shared: int) -> bool:
        save = sequence.save
        assert save
        if sequence.snapshot and sequence.snapshot.position <= shared:
            self._store_snapshot(sequence)
            self._writer.advance(save)
        positions = [snapshot.position for snapshot in save.snapshots]
        if not job.has_ended:
            # Its stops are planned only after its restore, but this one is certain.
            positions += [job.before_reply] if sequence.reserved else job.checkpoints
        return not save.failure and any(WORTH_SHARING <= at <= shared for at in positions)

    def _unsaved(self, sequence: Sequence, position: int) -> int:
        """The tokens before that position since a checkpoint that is on disk or on its way."""
        assert sequence.save
        stored = self._store.catalog.checkpoints(sequence.tokens[:position])
        queued = [each.position for each in sequence.save.snapshots if each.position <= position]
        return position - max([stored[-1].position if stored else 0, *queued])

    def _snapshot(self, sequence: Sequence) -> Snapshot:
        return Snapshot(
            len(sequence.tokens), self._sequences.kv_cache.export_checkpoint(sequence.id)
        )

    def _store_snapshot(self, sequence: Sequence) -> None:
        snapshot, save = sequence.snapshot, sequence.save
        if snapshot and save and not save.failure and self._unsaved(sequence, snapshot.position):
            queue(save, snapshot)

    def _store_checkpoint(self, sequence: Sequence) -> None:
        save = sequence.save
        if save and not save.failure and self._unsaved(sequence, len(sequence.tokens)):
            queue(save, self._snapshot(sequence))

    def _checkpoint_is_late(self, job: Job, sequence: Sequence) -> bool:
        """So that a kill costs only a part of a long prefill."""
        assert sequence.save
        position = len(sequence.tokens)
        if not self._spec.checkpoints or sequence.save.snapshots or job.generated:
            return False
        to_next_stop = (job.checkpoints[0] if job.checkpoints else job.prompt_length) - position
        return (
            self._time_is_up(job)
            and to_next_stop > SHORT
            and self._unsaved(sequence, position) >= LONG_QUESTION
        )

    def _time_is_up(self, job: Job) -> bool:
        soonest, latest = CHECKPOINT_EVERY
        interval = min(max(soonest, (job.saved_at - job.admitted_at) / 2), latest)
        waited = time.monotonic() - job.saved_at
        return waited >= (interval if self._spec.checkpoints else SAVE_ROWS_EVERY)


def queue(save: Save, snapshot: Snapshot) -> None:
    save.snapshots.append(snapshot)
    save.wanted = max(save.wanted, snapshot.position)
