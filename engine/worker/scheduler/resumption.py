"""Bringing a sequence as far along its job's tokens as memory and the disk allow.

Usually that is one restore. Where a range has been lost, the job prefills it and the restore goes
on behind it. Where the disk is slower than prefill, the job prefills until it meets a prefetch.
"""

from keepwarm.engine.ipc.quota import DELETED, Tag
from keepwarm.engine.sessions.cache.restore import Plan, Prefetch, Restore
from keepwarm.engine.sessions.cache.tree import ORIGIN, end_of_run
from keepwarm.engine.types.events import CacheSource
from keepwarm.engine.worker.scheduler import checkpoints
from keepwarm.engine.worker.scheduler.explain import Reuse
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.sequences import Sequence, Sequences

# How far a restore may fall behind a prefill before it gives way to one.
LEAST_GRACE = 0.2  # seconds
GRACE = 0.03  # of the whole prefill's time


class Resumption:
    def __init__(self, sequences: Sequences, tokens: list[int], most: int, session: Tag) -> None:
        """At most the first `most` tokens are resumed."""
        self._sequences, self._store, self._wanted = sequences, sequences.store, tokens[:most]
        spans = self._store.catalog.cover(tokens)
        stored = end_of_run(spans)
        self._plan: Plan | None = self._store.plan(self._wanted)  # from position 0
        goes_on = bool(spans) and self._store.catalog.tree.goes_on(spans[-1])
        self._matched = max([(spans[-1].end if spans else 0, goes_on), sequences.nearest(tokens)])
        self.is_own = any(span.segment.session == session.id for span in spans)

        self.sequence = sequences.take(self._wanted, session, stored.position, self._plan.end)
        assert self.sequence.save
        self._save = self.sequence.save
        self._save.tip = stored
        sequences.report_holding()

        # The job may prefill up to here, where more is to be restored.
        self.stop: int | None = len(self.sequence.tokens)
        self._resumed, self._prefilled, self._from_disk = len(self.sequence.tokens), 0, False
        self._restore: Restore | None = None
        self._prefetch: Prefetch | None = None
        self._may_give_way = True
        self._fault = self._store.catalog.take_fault()

    @property
    def is_restoring(self) -> bool:
        return self._restore is not None

    @property
    def is_over(self) -> bool:
        is_past = len(self.sequence.tokens) >= len(self._wanted)
        return not self._restore and self.stop is None and (is_past or not self._prefetch)

    @property
    def reuse(self) -> Reuse:
        source: CacheSource
        source = "disk" if self._from_disk else "memory" if self._resumed else "none"
        fault, slow_disk = self._fault, not self._may_give_way
        return Reuse(source, self._resumed, *self._matched, self._prefilled, fault, slow_disk)

    def advance(self, seconds: float, prefill_rate: float | None) -> None:
        """Restore what is due, for about that long."""
        while restore := self._restore or self._next_restore():
            lead = self._lead(restore, prefill_rate)
            outcome = restore.advance(self.sequence.id, self._wanted, max(0, min(seconds, lead)))
            if outcome == "restored":
                self._end(restore.plan.end)
                self.stop = restore.plan.next_start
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

    def _next_restore(self) -> Restore | None:
        start = len(self.sequence.tokens)
        if self._prefetch and self._prefetch.frontier <= start:
            self._prefetch.wanted, self._prefetch, self.stop = False, None, start
        if self.stop is None or self.stop > start:  # a chunk may have taken it past the stop
            return None
        plan = self._plan if self._plan and not start else self._store.plan(self._wanted, start)
        self._plan, self.stop = None, plan.next_start
        if plan.end == start or not self._sequences.make_room(plan.end - start):
            return None
        if start and self._sequences.kv_cache.spec.window:  # these rows are about to leave it
            self._save.wanted = start
            self._store.writer.advance(self._save, wait=True)
        self.sequence.reserved = plan.end - start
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
        if self._sequences.kv_cache.spec.window:  # what it had read is now in the page cache
            self._plan = self._store.plan(self._wanted[: restore.position])._replace(
                next_start=None
            )
        else:
            self.stop = None

    def _end_early(self) -> None:
        """Keep what can be used. Recurrent state and a window come with a restore's last rows."""
        assert self._restore
        spec, restore = self._sequences.kv_cache.spec, self._restore
        self._end(
            0 if spec.window else restore.plan.start if spec.checkpoints else restore.position
        )
        self._sequences.truncate(self.sequence, len(self.sequence.tokens))
        self.stop = len(self.sequence.tokens)

    def _end(self, position: int) -> None:
        assert self._restore
        self._restore.close()
        self._restore, self.sequence.reserved, tokens = None, 0, self.sequence.tokens
        if position > len(tokens):
            self._prefilled += len(tokens) - self._resumed
            self._resumed, self._from_disk = position, True
            tokens += self._wanted[len(tokens) : position]
        elif position < len(tokens):
            self._sequences.truncate(self.sequence, 0)
            self._resumed, self._prefilled, self._from_disk = 0, 0, False


class Resumptions:
    """Those of the running jobs."""

    def __init__(self, sequences: Sequences) -> None:
        self._sequences, self._has_checkpoints = sequences, sequences.kv_cache.spec.checkpoints
        self._open: dict[Job, Resumption] = {}
        self._unreported: set[Job] = set()

    def start(self, job: Job) -> Sequence:
        self._unreported.add(job)
        if job.session is None:
            return self._sequences.take_empty()
        # No state holds logits, so the last token is decoded again if a reply is wanted.
        most = len(job.tokens) - (job.limit > 0)
        resumption = self._open[job] = Resumption(self._sequences, job.tokens, most, job.session)
        sequence, job.reused = resumption.sequence, job.reused or resumption.is_own
        if not job.admitted_at and job.handle:
            job.before_reply = checkpoints.before_reply(job.prompt.branch_points, job.prompt_length)
        if sequence.snapshot and sequence.snapshot.position != job.before_reply:
            sequence.snapshot = None
        if job.is_deleted and sequence.save:
            sequence.save.failure = DELETED
        return sequence

    def unfinished(self) -> list[Job]:
        return list(self._open)

    def advance(self, job: Job, seconds: float, prefill_rate: float | None) -> bool:
        """Whether it has news of its progress."""
        if resumption := self._open.get(job):
            before = len(resumption.sequence.tokens)
            resumption.advance(seconds, prefill_rate)
            if resumption.is_restoring:
                return False
            if len(resumption.sequence.tokens) != before or job in self._unreported:
                self._unreported.add(job)
                self._take_stock(job, resumption)
            if resumption.is_over:
                self._open.pop(job).close()
                self._sequences.merge(resumption.sequence)
        news = job in self._unreported
        self._unreported.discard(job)
        return news

    def stops(self, job: Job) -> list[int]:
        """Where its prefill must pause for a restore."""
        if not (resumption := self._open.get(job)):
            return []
        if resumption.is_restoring:
            return [len(resumption.sequence.tokens)]
        return [] if resumption.stop is None else [resumption.stop]

    def close(self, job: Job) -> None:
        self._unreported.discard(job)
        if resumption := self._open.pop(job, None):
            resumption.close()

    def _take_stock(self, job: Job, resumption: Resumption) -> None:
        reuse = resumption.reuse
        if not job.was_displaced:
            job.reuse = reuse
        if self._has_checkpoints:
            points, is_own = job.prompt.branch_points, resumption.is_own
            job.checkpoints = checkpoints.plan(points, job.prompt_length, reuse, is_own=is_own)
