"""When a job's work goes to the writer. The loop waits only where rows would be lost otherwise."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from keepwarm.engine.ipc.quota import DELETED, Hold, Tag, Used
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Save
from keepwarm.engine.worker.scheduler.kv.reuse import Reuse
from keepwarm.engine.worker.scheduler.kv.sequences import WORTH_SHARING, Sequences
from keepwarm.engine.worker.scheduler.request import RUNNING, Job

STREAM_SIZE = 4 << 20  # bytes of rows; the end of a turn waits for no more than this
SAVE_ROWS_EVERY = 1.0  # seconds of prefill


@dataclass
class Turn:
    """A job's save, from its start until its files are in place."""

    save: Save
    began_at: float
    saved_at: float
    is_own: bool = False  # It goes on from tokens of its own session.


class Saver:
    """For memory that is all rows, which stream out while the model runs."""

    needs_next_turn = False  # Whether `finish` must know if the template rewrites the turn.

    def __init__(self, sequences: Sequences, store: Store) -> None:
        self._sequences, self._store, self._writer = sequences, store, store.writer
        self._turns: dict[Job, Turn] = {}

    def start(self, job: Job) -> None:
        """If it was paused, its new save waits for the files of the last."""
        if save := self._sequences[job].save:
            self._turns[job] = Turn(save, now := time.monotonic(), now)

    def resumed(self, job: Job, reuse: Reuse) -> None:
        if turn := self._turns.get(job):
            turn.is_own = reuse.is_own

    def stop(self, job: Job) -> int | None:
        """Where its prefill must pause to be saved."""
        return None

    def steps_before_saving(self, job: Job) -> int:
        """How many it can take before rows leave its window unsaved."""
        if not self._sequences[job].is_saved:
            return sys.maxsize
        return self._sequences.memory.most_unsaved - 1 - self._unsaved_rows(job)

    def before_step(self, job: Job) -> None:
        if not (turn := self._turns.get(job)):
            return
        is_late = not job.generated and time.monotonic() - turn.saved_at >= SAVE_ROWS_EVERY
        if is_late or self._unsaved_rows(job) * self._store.row_size >= STREAM_SIZE:
            turn.save.wanted, turn.saved_at = len(turn.save.tokens), time.monotonic()
        self._writer.advance(turn.save)

    def after_step(self, job: Job) -> None:
        if self.steps_before_saving(job) < 0:
            self.pause(job)
            self._writer.advance(self._turns[job].save, wait=True)

    def pause(self, job: Job) -> None:
        """Keep what it has done so far."""
        if turn := self._turns.get(job):
            turn.save.wanted = len(turn.save.tokens)

    def finish(self, job: Job, *, is_rewritten: bool) -> None:
        self.pause(job)

    def hurry(self, job: Job, shared: int) -> None:
        """Another job waits for that many of its tokens."""
        save, computed = self._turns[job].save, len(self._sequences[job].tokens)
        # What has been computed goes now, unless more of what is shared is about to follow.
        is_due = save.tip.position <= shared - WORTH_SHARING < computed
        if is_due and not self._sequences.memory.can_borrow:
            save.wanted = computed
            self._writer.advance(save)

    def is_coming(self, job: Job, shared: int) -> bool:
        """Whether another job will soon be able to resume from much more of that many tokens."""
        save, computed = self._turns[job].save, len(self._sequences[job].tokens)
        if self._sequences.memory.can_borrow:  # It can have the cells themselves.
            return shared > max(computed, save.tip.position) and job.status in RUNNING
        is_unsaved = shared >= save.tip.position + WORTH_SHARING
        return is_unsaved and (shared < computed + WORTH_SHARING or job.status in RUNNING)

    def hand_over(self, job: Job, *, wait: bool) -> bool:
        """For a job that has stopped. Whether its sequence is now free for other use."""
        return job not in self._turns or self._writer.finish(self._turns[job].save, wait=wait)

    def is_in_place(self, job: Job) -> bool:
        return job not in self._turns or self._writer.is_in_place(self._turns[job].save)

    def close(self, job: Job, *, is_whole: bool) -> str | None:
        """Tell the manager of a client's request that has ended. Gives why it was not saved."""
        if not (turn := self._turns.pop(job, None)):
            return None
        save, (position, segment) = turn.save, turn.save.tip
        if job.handle and not job.is_deleted:
            anchor = next((point for point in job.prompt.branch_points if point > 0), None)
            tip = Hold(save.session.id, segment.id, position) if segment else None
            tip = tip if is_whole and not save.failure else None
            self._store.quota.tell(Used(save.session, turn.is_own, anchor, tip))
        return save.failure

    def abandon(self, is_deleted: Callable[[Tag | None], bool]) -> None:
        for turn in self._turns.values():
            if is_deleted(turn.save.session):
                turn.save.failure = DELETED

    def _unsaved_rows(self, job: Job) -> int:
        save = self._turns[job].save
        return len(save.tokens) - save.tip.position
