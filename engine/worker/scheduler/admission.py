"""Which waiting job starts next, and who makes way for it.

Jobs start by priority, then by arrival. One with a short prompt may overtake, and displace a long
reply, until its own reply is no longer short. Nobody starves: a job that was displaced then runs
for as long as it waited, and nobody takes the room that the first in line is about to get.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.jobs import Jobs
from keepwarm.engine.worker.scheduler.sequences import WORTH_SHARING, Sequence

HEADROOM = 16  # cells for each running job, so that one just admitted is not displaced at once
SHORT_PROMPT, SHORT_REPLY = 512, 128  # tokens that are not stored yet
PREFILL_SPEEDUP = 4  # prompt tokens that take as long as one of a reply, on a slow device


class Move(NamedTuple):
    job: Job
    overtakes: bool
    displaced: Job | None = None  # must leave before it can start


@dataclass
class Match:
    """What a waiting job has in common with others. It is found once, and not in every step."""

    aligned_at: int = -1  # the count of ended jobs then
    shared: dict[Job, int] = field(default_factory=dict)
    is_short: bool | None = None


class Admission:
    def __init__(self, runtime: Runtime, jobs: Jobs) -> None:
        self._runtime, self._jobs, self._sequences = runtime, jobs, jobs.sequences
        self._matches: dict[Job, Match] = {}

    def next_move(self) -> Move | None:
        jobs = self._jobs
        line = sorted((job for job in jobs.waiting if not job.cancelled), key=place_in_line)
        self._matches = {job: self._matches.get(job) or Match() for job in line}
        if not line:
            return None
        others = jobs.running | jobs.saving
        room, blocked, is_room_taken = self._room(others), False, False
        for job in line:
            if job in others or (blocked and not self._is_short(job)):
                blocked = True
                continue
            if room:
                self._align(job)
            shared = self._shared(job, others)
            # One that is less urgent may get no time to prefill.
            awaited = {
                o: n for o, n in shared.items() if o.request.priority <= job.request.priority
            }
            if jobs.save_policy.must_wait(job, others, awaited):
                continue
            needed = len(job.tokens) - self._shareable(shared, others)
            if needed <= room and not is_room_taken:
                return Move(job, blocked)
            if not jobs.saving and (displaced := self._to_displace(job, needed)):
                return Move(job, blocked or usual_place(displaced) < usual_place(job), displaced)
            if not blocked:
                staying = {other: s for other, s in jobs.running.items() if not is_ahead(other)}
                blocked, is_room_taken = True, needed <= self._room(staying)
        return None

    def _room(self, others: Mapping[Job, Sequence]) -> int:
        """The cells that one more job could have."""
        if len(others) == self._runtime.parallel:
            return 0
        promised = sum(len(other.tokens) + HEADROOM for other in others)
        return self._runtime.context - promised + self._sequences.overlap(others.values())

    def _to_displace(self, job: Job, needed: int) -> Job | None:
        running = self._jobs.running
        yielding = [other for other in running if self._yields(other, job)]
        lower = [other for other in yielding if other.request.priority > job.request.priority]
        # One that makes enough room, or the first of the less urgent ones that together do.
        for last in sorted(yielding, key=usual_place, reverse=True):
            leaving = lower if last in lower else [last]
            if needed <= self._room({o: s for o, s in running.items() if o not in leaving}):
                return last
        return None

    def _yields(self, running: Job, job: Job) -> bool:
        sequence = self._jobs.running[running]
        is_unsaved = not sequence.save or sequence.save.failure
        if is_unsaved and len(sequence.tokens) > SHORT_PROMPT:  # it would lose all of its work
            return False
        if running.request.priority != job.request.priority:
            return running.request.priority > job.request.priority
        if running.has_overtaken and running.arrival > job.arrival:
            return not is_ahead(running)
        reply = min(running.limit, SHORT_REPLY) if is_ahead(running) else running.limit
        prompt = (len(running.tokens) - len(sequence.tokens)) // PREFILL_SPEEDUP
        is_long = prompt + reply - running.generated > 2 * min(job.limit, SHORT_REPLY) + HEADROOM
        return is_long and self._is_short(job) and time.monotonic() >= running.safe_until

    def _is_short(self, job: Job) -> bool:
        if job.admitted_at or job.is_twin:  # of `n` choices, only the first may overtake
            return False
        match = self._matches[job]
        if match.is_short is None:
            match.is_short = len(job.tokens) <= SHORT_PROMPT
            if job.session and not match.is_short:
                self._align(job)
                stored = self._sequences.store.plan(job.tokens).end
                match.is_short = len(job.tokens) - stored <= SHORT_PROMPT
        return match.is_short

    def _align(self, job: Job) -> None:
        match = self._matches[job]
        if job.session and job.may_be_aligned and match.aligned_at != self._jobs.ended:
            match.aligned_at, before = self._jobs.ended, job.tokens
            job.tokens = self._sequences.align_tokens(job.prompt.tokens, job.session)
            if job.tokens != before:
                match.shared.clear()

    def _shared(self, job: Job, others: Collection[Job]) -> dict[Job, int]:
        match = self._matches[job]
        known = match.shared
        match.shared = {
            other: known[other] if other in known else common_length(other.tokens, job.tokens)
            for other in (others if job.session else ())
        }
        return match.shared

    def _shareable(self, shared: Mapping[Job, int], others: Mapping[Job, Sequence]) -> int:
        """The cells that a job would not need, even for a moment."""
        lent = (min(n, self._sequences.lendable(others[other])) for other, n in shared.items())
        most = max(lent, default=0) - 1  # the last token is always decoded
        return most if most >= WORTH_SHARING and self._sequences.can_borrow else 0


def is_ahead(job: Job) -> bool:
    """Of its place in line."""
    return job.has_overtaken and job.generated < SHORT_REPLY


def usual_place(job: Job) -> tuple[int, int]:
    return job.request.priority, job.arrival


def place_in_line(job: Job) -> tuple[int, bool, int]:
    return job.request.priority, not is_ahead(job), job.arrival
