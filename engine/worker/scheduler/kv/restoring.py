"""Bringing a sequence as far along its job's tokens as memory and the disk allow.

Usually that is one restore. Where a range has been lost, the job prefills it and the restore goes
on behind it. Where the disk is slower than prefill, the job prefills until it meets a prefetch.
"""

from typing import NamedTuple

from keepwarm.engine.sessions.cache.catalog import Catalog
from keepwarm.engine.sessions.cache.restore import Plan, Prefetch, Restore
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.tree import ORIGIN, Point, end_of_run
from keepwarm.engine.types.events import CacheSource
from keepwarm.engine.worker.scheduler.kv.fetching import Fetching
from keepwarm.engine.worker.scheduler.kv.reuse import Reuse
from keepwarm.engine.worker.scheduler.kv.sequences import Sequences
from keepwarm.engine.worker.scheduler.request import Job

# How far a restore may fall behind a prefill before it gives way to one.
LEAST_GRACE = 0.2  # seconds
GRACE = 0.03  # of the whole prefill's time


class Found(NamedTuple):
    """What is stored of a job's tokens, as far as its sender may know."""

    matched: tuple[int, bool]  # How many, and whether that conversation goes on differently.
    resumable: int
    tip: Point  # Its save goes on from here.
    is_own: bool


def look_up(job: Job, sequences: Sequences, catalog: Catalog) -> Found:
    spans = catalog.cover(job.tokens)
    matched, tip = spans[-1].end if spans else 0, end_of_run(spans)
    turn_end = ORIGIN if job.request.is_owner else catalog.last_end(job.tokens)
    shown = sequences.disclosure(job).of(matched, turn_end.position)
    goes_on = shown != turn_end.position
    if job.request.is_owner:
        goes_on = bool(spans) and catalog.tree.goes_on(spans[-1])
    return Found(
        max((shown, goes_on), sequences.nearest(job)),
        sequences.resumable(job).of(matched, turn_end.position),
        # Its turn continues that one in the tree, whatever else begins with the same tokens.
        turn_end if 0 < shown == turn_end.position <= tip.position else tip,
        any(job.session and span.segment.session == job.session.id for span in spans),
    )


class Resumption:
    def __init__(self, job: Job, found: Found, sequences: Sequences, store: Store) -> None:
        """Gives a job with a session its sequence."""
        self._sequences, self._store, self._memory = sequences, store, sequences.memory
        self._job = job
        self._most = most = job.reusable
        self._found, self._wanted = found, job.tokens[: min(most, found.resumable)]
        self._plan: Plan | None = (plan := self._planned(0))
        self._sequence = sequence = sequences.take(job, most, found.tip.position, plan.end)
        assert sequence.save
        self._save = sequence.save
        self._save.tip, self._save.marks_end = found.tip, not job.request.is_owner
        sequences.report_holding()

        self._stop: int | None = len(sequence.tokens)  # The job may prefill up to here.
        self._resumed, self._prefilled, self._from_disk = len(sequence.tokens), 0, False
        self._restore: Restore | None = None
        self._prefetch: Prefetch | None = None
        self._may_give_way = True
        self._fault = store.catalog.take_fault()
        self._fetching: Fetching | None = None
        if job.inquiry and not job.inquiry.is_spent:
            usable, here = sequences.resumable(job), max(plan.end, len(sequence.tokens))
            self._fetching = Fetching(job.inquiry, usable, self._memory, store.row_size, here)

    @property
    def stop(self) -> int | None:
        """Where its prefill must pause for a restore."""
        if self.is_restoring:
            return len(self._sequence.tokens)
        stops = self._stop, self._fetching.stop if self._fetching else None
        return min((stop for stop in stops if stop is not None), default=None)

    @property
    def is_restoring(self) -> bool:
        return bool(self._restore or (self._fetching and self._fetching.is_waiting))

    @property
    def is_over(self) -> bool:
        is_past = len(self._sequence.tokens) >= len(self._wanted)
        is_fetched = not self._fetching or self._fetching.is_over
        return self.stop is None and is_fetched and (is_past or not self._prefetch)

    @property
    def reuse(self) -> Reuse:
        source: CacheSource
        source = "disk" if self._from_disk else "memory" if self._resumed else "none"
        if self._from_disk and self._fetching and self._fetching.arrived:
            source = "shared"
        matched, diverged = self._found.matched
        return Reuse(
            source,
            self._resumed,
            max(matched, self._resumed),
            diverged,
            self._prefilled,
            self._fault,
            slow_disk=not self._may_give_way,
            is_own=self._found.is_own,
        )

    def advance(self, seconds: float, prefill_rate: float | None) -> None:
        """Restore what is due, for about that long."""
        if (fetching := self._fetching) and not self._restore:
            self._follow(fetching)
        self._restore_due(seconds, prefill_rate)
        if fetching and not self._restore:
            fetching.wait(len(self._sequence.tokens), prefill_rate)

    def _follow(self, fetching: Fetching) -> None:
        """Plan again if files have come from the shared store."""
        if fetching.take_news(self._save, self._found.tip, self._most) and not self._prefetch:
            self._found = found = look_up(self._job, self._sequences, self._store.catalog)
            self._wanted = self._job.tokens[: min(self._most, found.resumable)]
            self._plan, self._stop = None, len(self._sequence.tokens)

    def _restore_due(self, seconds: float, prefill_rate: float | None) -> None:
        while restore := self._restore or self._next_restore():
            lead = self._lead(restore, prefill_rate)
            outcome = restore.advance(self._sequence.id, self._wanted, max(0, min(seconds, lead)))
            if outcome == "restored":
                self._end(restore.plan.end)
                self._stop = restore.plan.next_start
            elif outcome == "failed":
                self._end_early()
                self._save.tip, self._fault = ORIGIN, self._store.catalog.take_fault()
            elif self._lead(restore, prefill_rate) > 0:
                return
            else:
                self._give_way(restore)

    def close(self) -> None:
        if self._restore:
            self._end_early()
        if self._prefetch:
            self._prefetch.wanted = False
        if self._fetching:
            self._fetching.close()

    def _planned(self, start: int, end: int | None = None) -> Plan:
        return self._memory.plan(self._store.catalog, self._wanted[:end], start)

    def _next_restore(self) -> Restore | None:
        start = len(self._sequence.tokens)
        if self._prefetch and self._prefetch.frontier <= start:
            self._prefetch.wanted, self._prefetch, self._stop = False, None, start
        if self._stop is None or self._stop > start:  # A chunk may have taken it past the stop.
            return None
        plan = self._plan if self._plan and not start else self._planned(start)
        self._plan, self._stop = None, plan.next_start
        if plan.end == start or not self._sequences.make_room(plan.end - start):
            return None
        if start and self._memory.first_needed(plan.end):  # Its rows are about to leave the window.
            self._save.wanted = start
            self._store.writer.advance(self._save, wait=True)
        self._sequence.reserved = plan.end - start
        self._restore = self._store.restore(plan)
        return self._restore

    def _lead(self, restore: Restore, prefill_rate: float | None) -> float:
        """The seconds by which it is ahead of a prefill that began with it, and its grace."""
        if not (prefill_rate and self._may_give_way):
            return float("inf")
        start, end = restore.plan.start, restore.plan.end
        grace = max(LEAST_GRACE, GRACE * (end - start) / prefill_rate)
        return grace + (restore.position - start) / prefill_rate - restore.seconds

    def _give_way(self, restore: Restore) -> None:
        self._end_early()
        self._may_give_way, self._prefetch = False, self._store.prefetch(restore.plan)
        if self._memory.rolls_back and len(self._sequence.tokens) < restore.position:
            # What it had read was of no use, but is now in the page cache.
            self._plan = self._planned(0, restore.position)._replace(next_start=None)
        else:
            self._stop = None

    def _end_early(self) -> None:
        assert self._restore
        self._end(self._memory.left_of(self._restore.plan, self._restore.position))
        self._sequences.roll_back(self._sequence, len(self._sequence.tokens))
        self._stop = len(self._sequence.tokens)

    def _end(self, position: int) -> None:
        assert self._restore
        self._restore.close()
        self._restore, self._sequence.reserved = None, 0
        if position > (length := len(self._sequence.tokens)):
            self._prefilled += length - self._resumed
            self._resumed, self._from_disk = position, True
            self._sequences.append(self._sequence, self._wanted[length:position])
        elif position < length:
            self._sequences.roll_back(self._sequence, 0)
            self._resumed, self._prefilled, self._from_disk = 0, 0, False


class Restorer:
    """The resumptions of the running jobs."""

    def __init__(self, sequences: Sequences, store: Store) -> None:
        self._sequences, self._store = sequences, store
        self._open: dict[Job, Resumption | None] = {}  # A job without a session has none.
        self._unreported: set[Job] = set()

    def start(self, job: Job) -> None:
        self._unreported.add(job)
        if job.session:
            found = look_up(job, self._sequences, self._store.catalog)
            self._open[job] = Resumption(job, found, self._sequences, self._store)
        else:
            self._open[job] = None
            self._sequences.take_empty(job)

    def unfinished(self) -> list[Job]:
        return list(self._open)

    def stop(self, job: Job) -> int | None:
        return resumption.stop if (resumption := self._open.get(job)) else None

    def is_restoring(self, job: Job) -> bool:
        return bool((resumption := self._open.get(job)) and resumption.is_restoring)

    def advance(self, job: Job, seconds: float, prefill_rate: float | None) -> Reuse | None:
        """Gives what it has reused, if that is news."""
        if not (resumption := self._open[job]):
            self.close(job)
            return Reuse()
        sequence = self._sequences[job]
        before = len(sequence.tokens)
        resumption.advance(seconds, prefill_rate)
        if len(sequence.tokens) != before:
            self._unreported.add(job)
        if resumption.is_restoring:
            return None
        is_news = job in self._unreported
        self._unreported.discard(job)
        if resumption.is_over:
            self.close(job)
            self._sequences.merge(sequence)
        return resumption.reuse if is_news else None

    def close(self, job: Job) -> None:
        self._unreported.discard(job)
        if resumption := self._open.pop(job, None):
            resumption.close()
