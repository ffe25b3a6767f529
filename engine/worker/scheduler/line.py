"""Each job's standing among the others, and the facts that `policy/admission.py` decides on."""

import itertools
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter

from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.kv.saving import Saver
from keepwarm.engine.worker.scheduler.kv.sequences import WORTH_SHARING, Sequences
from keepwarm.engine.worker.scheduler.policy.admission import (
    SHORT_PROMPT,
    Admitted,
    Move,
    Rank,
    Waiting,
    next_move,
)
from keepwarm.engine.worker.scheduler.request import RUNNING, Job, Status


@dataclass
class Standing:
    arrival: int
    is_short: bool = False
    has_overtaken: bool = False
    paused_at: float = 0
    safe_until: float = 0
    aligned_at: int = -1  # The count of released sequences then.
    stored: int | None = None  # How far the disk would bring it.
    shared: dict[Job, int] = field(default_factory=dict)  # Its tokens in common with others.


class Line:
    def __init__(self, sequences: Sequences, saver: Saver) -> None:
        self._sequences, self._saver = sequences, saver
        self._standings: dict[Job, Standing] = {}
        self._arrivals = itertools.count()
        self.followed: set[Job] = set()  # Waiting jobs will start from their beginnings.

    def join(self, job: Job, others: Iterable[Job]) -> None:
        standing = self._standings[job] = Standing(next(self._arrivals))
        # Of `n` choices, only the first may overtake.
        if not job.handle or any(other.prompt.tokens == job.prompt.tokens for other in others):
            return
        self.align(job)
        stored = self._stored(job) if job.session else 0
        standing.is_short = len(job.tokens) - stored <= SHORT_PROMPT

    def leave(self, job: Job) -> None:
        del self._standings[job]
        self.followed.discard(job)

    def overtake(self, job: Job) -> None:
        self._standings[job].has_overtaken = True

    def start(self, job: Job) -> None:
        standing, now = self._standings[job], time.monotonic()
        standing.is_short, standing.stored, standing.shared = False, None, {}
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
        job.tokens = self._sequences.aligned(job)
        if has_changed := job.tokens != before:
            standing.stored, standing.shared = None, {}
        return has_changed

    def decide(self, waiting: Iterable[Job]) -> tuple[Move | None, list[Job]]:
        """The next move, and the jobs before it that wait for others to be stored."""
        jobs, awaiting = {self._standings[job].arrival: job for job in waiting}, []

        def needs(arrival: int) -> int | None:
            if (needed := self._needed(jobs[arrival])) is None:
                awaiting.append(jobs[arrival])
            return needed

        facts = [*map(self._waiting, jobs.values())], [*map(self._admitted, self._sequences.jobs)]
        return next_move(*facts, needs, self._sequences.pool, time.monotonic()), awaiting

    def hurry(self, awaiting: Iterable[Job]) -> None:
        """Have what they wait for stored now."""
        self.followed = set()
        wants = [want for job in awaiting for want in self._awaited(job, self._shared(job)).items()]
        # The shortest goes first, because its checkpoint may do for the others.
        for other, length in sorted(wants, key=itemgetter(1)):
            self._saver.hurry(other, length)
            is_due = length >= WORTH_SHARING and length > len(self._sequences[other].tokens)
            if is_due and self._saver.is_coming(other, length):
                self.followed.add(other)

    def job(self, arrival: int) -> Job:
        return next(job for job, own in self._standings.items() if own.arrival == arrival)

    def rank(self, job: Job) -> Rank:
        standing = self._standings[job]
        return Rank(job.request.priority, standing.arrival, standing.has_overtaken, job.generated)

    def _waiting(self, job: Job) -> Waiting:
        standing, has_sequence = self._standings[job], job in self._sequences.jobs
        unstored = len(job.tokens) - (standing.stored or 0)
        return Waiting(self.rank(job), job.limit, unstored, standing.is_short, has_sequence)

    def _admitted(self, job: Job) -> Admitted:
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

    def _needed(self, job: Job) -> int | None:
        shared = self._shared(job)
        for other, length in self._awaited(job, shared).items():
            is_last_turn = other.session == job.session and other.status not in RUNNING
            is_coming = length >= WORTH_SHARING and self._saver.is_coming(other, length)
            if is_last_turn or (is_coming and length > self._stored(job)):
                return None
        return len(job.tokens) - self._sequences.borrowable(shared)

    def _stored(self, job: Job) -> int:
        """Looked up once for each wait, and not in every step."""
        if (standing := self._standings[job]).stored is None:
            standing.stored = self._sequences.stored(job)
        return standing.stored

    def _shared(self, job: Job) -> dict[Job, int]:
        """With each admitted job. It is found once, and not in every step."""
        standing, disclosure = self._standings[job], self._sequences.disclosure(job)
        known = standing.shared
        standing.shared = {
            o: known[o] if o in known else disclosure.of(common_length(o.tokens, job.tokens))
            for o in (self._sequences.jobs if job.session else ())
        }
        return standing.shared

    def _awaited(self, job: Job, shared: Mapping[Job, int]) -> dict[Job, int]:
        """It waits for none that is less urgent, which may get no time to prefill."""
        return {
            other: min(length, job.reusable)
            for other, length in shared.items()
            if other.request.priority <= job.request.priority and self._sequences[other].is_saved
        }
