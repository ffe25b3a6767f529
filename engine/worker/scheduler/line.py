"""Each job's standing among the others, and the facts that `policy/admission.py` decides on."""

import itertools
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import WORTH_SHARING, Sequences
from keepwarm.engine.worker.scheduler.policy.admission import SHORT_PROMPT, Admitted, Rank, Waiting
from keepwarm.engine.worker.scheduler.request import RUNNING, Job, Status


@dataclass
class Standing:
    arrival: int
    is_short: bool = False
    has_overtaken: bool = False
    paused_at: float = 0
    safe_until: float = 0
    aligned_at: int = -1  # The count of released sequences then.
    compared_with: tuple[Job, ...] = ()
    shared: dict[Job, int] = field(default_factory=dict)
    related: dict[Job, int] = field(default_factory=dict)  # Those of `shared` that matter.


class Line:
    def __init__(self, sequences: Sequences, saver: Saver) -> None:
        self._sequences, self._saver = sequences, saver
        self._standings: dict[Job, Standing] = {}
        self._arrivals = itertools.count()

    def join(self, job: Job, others: Iterable[Job]) -> None:
        standing = self._standings[job] = Standing(next(self._arrivals))
        # Of `n` choices, only the first may overtake.
        if not job.handle or any(other.prompt.tokens == job.prompt.tokens for other in others):
            return
        standing.is_short = len(job.tokens) <= SHORT_PROMPT
        if job.session and not standing.is_short:
            self.align(job)
            standing.is_short = len(job.tokens) - self._sequences.stored(job) <= SHORT_PROMPT

    def leave(self, job: Job) -> None:
        del self._standings[job]

    def overtake(self, job: Job) -> None:
        self._standings[job].has_overtaken = True

    def start(self, job: Job) -> None:
        standing, now = self._standings[job], time.monotonic()
        standing.is_short, standing.compared_with = False, ()
        standing.shared, standing.related = {}, {}
        if job.status is Status.PAUSED:
            standing.safe_until = now + (now - standing.paused_at)

    def pause(self, job: Job) -> None:
        standing = self._standings[job]
        standing.paused_at, standing.has_overtaken = time.monotonic(), False

    def align(self, job: Job) -> bool:
        """Give it earlier replies in the tokens in which they were sampled. Whether it changed."""
        standing, before = self._standings[job], job.tokens
        is_text = job.request.prompt is None or isinstance(job.request.prompt, str)
        is_stale = standing.aligned_at != self._sequences.released
        if not (job.session and is_text and is_stale and job.status is Status.WAITING):
            return False
        standing.aligned_at = self._sequences.released
        job.tokens = self._sequences.align_tokens(job.prompt.tokens, job.session)
        if has_changed := job.tokens != before:
            standing.compared_with, standing.shared, standing.related = (), {}, {}
        return has_changed

    def compare(self, waiting: Iterable[Job]) -> None:
        """Find what they share with the admitted jobs, and have that stored soon."""
        admitted = tuple(self._sequences.jobs)
        for job in waiting:
            standing = self._standings[job]
            if job.session and standing.compared_with != admitted:
                self._compare(job, standing, admitted)
            for other, length in self._awaited(job).items():
                self._saver.hurry(other, length)

    def job(self, arrival: int) -> Job:
        return next(job for job, own in self._standings.items() if own.arrival == arrival)

    def rank(self, job: Job) -> Rank:
        standing = self._standings[job]
        return Rank(job.request.priority, standing.arrival, standing.has_overtaken, job.generated)

    def waiting(self, job: Job) -> Waiting:
        standing, sequences = self._standings[job], self._sequences
        lent = (min(n, sequences[other].lendable) for other, n in standing.related.items())
        borrowed = max(lent, default=0) - 1  # The last token is always decoded.
        can_borrow = borrowed >= WORTH_SHARING and sequences.memory.can_borrow
        return Waiting(
            self.rank(job),
            needed=len(job.tokens) - borrowed * can_borrow,
            limit=job.limit,
            is_short=standing.is_short,
            has_sequence=job in sequences.jobs,
            awaits_another=any(
                (other.session == job.session and other.status not in RUNNING)
                or self._saver.is_coming(other, length)
                for other, length in self._awaited(job).items()
            ),
        )

    def admitted(self, job: Job) -> Admitted:
        sequence = self._sequences[job]
        return Admitted(
            self.rank(job),
            sequence.id,
            sequence.shared,
            length=len(job.tokens),
            computed=len(sequence.tokens),
            limit=job.limit,
            is_running=job.status in RUNNING,
            is_saved=sequence.is_saved,
            safe_until=self._standings[job].safe_until,
        )

    def _compare(self, job: Job, standing: Standing, admitted: Collection[Job]) -> None:
        known, disclosure = standing.shared, self._sequences.disclosure(job)
        standing.compared_with = tuple(admitted)
        standing.shared = {
            o: known[o] if o in known else disclosure.of(common_length(o.tokens, job.tokens))
            for o in admitted
            if o is not job
        }
        standing.related = {
            other: length
            for other, length in standing.shared.items()
            if length >= WORTH_SHARING or other.session == job.session
        }

    def _awaited(self, job: Job) -> dict[Job, int]:
        """It waits for none that is less urgent, which may get no time to prefill."""
        return {
            other: length
            for other, length in self._standings[job].related.items()
            if other.request.priority <= job.request.priority and self._sequences[other].is_saved
        }
