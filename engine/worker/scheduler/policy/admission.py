"""Which waiting job starts next, and who makes way for it.

Jobs start by priority, then by arrival. One with a short prompt may overtake, and displace a long
reply, until its own reply is no longer short. Nobody starves: a job that was displaced then runs
for as long as it waited, and nobody takes the room that the first in line is about to get.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

HEADROOM = 16  # cells for each running job, so that one just admitted is not displaced at once
SHORT_PROMPT, SHORT_REPLY = 512, 128  # tokens that are not stored yet
PREFILL_SPEEDUP = 4  # prompt tokens that take as long as one of a reply, on a slow device


class Rank(NamedTuple):
    priority: int
    arrival: int  # This also names the job.
    has_overtaken: bool
    generated: int

    @property
    def is_ahead(self) -> bool:
        """Whether it is still ahead of its usual place."""
        return self.has_overtaken and self.generated < SHORT_REPLY

    @property
    def usual_place(self) -> tuple[int, int]:
        return self.priority, self.arrival

    @property
    def place(self) -> tuple[int, bool, int]:
        return self.priority, not self.is_ahead, self.arrival


class Waiting(NamedTuple):
    rank: Rank
    limit: int
    unstored: int  # of its prompt's tokens, at most
    is_short: bool
    has_sequence: bool  # It was paused, and its rows are still being copied.


# The cells that a job needs beyond those that it can borrow. None while it should wait for another
# job to store much of its prompt. This is costly to find, and most of a long line is never asked.
Needed = Callable[[int], int | None]


class Admitted(NamedTuple):
    rank: Rank
    sequence: int
    shared: Mapping[int, int]  # cells, by the other sequence
    length: int
    computed: int
    limit: int
    is_running: bool  # If not, its sequence is about to be free.
    is_saved: bool
    safe_until: float


class Pool(NamedTuple):
    sequences: int
    cells: int

    def room(self, admitted: Sequence[Admitted]) -> int:
        """The cells that one more job could have."""
        if len(admitted) >= self.sequences:
            return 0
        promised = sum(other.length + HEADROOM for other in admitted)
        return self.cells - promised + overlap({a.sequence: a.shared for a in admitted})


class Move(NamedTuple):
    job: int
    overtakes: bool
    displaced: int | None = None  # This one must leave before the job can start.


def next_move(
    waiting: Sequence[Waiting], admitted: Sequence[Admitted], needs: Needed, pool: Pool, now: float
) -> Move | None:
    running = [other for other in admitted if other.is_running]
    room, is_blocked, is_room_taken = pool.room(admitted), False, False
    kept = 0  # sequences, for jobs that wait for their beginnings
    for job in sorted(waiting, key=lambda job: job.rank.place):
        if job.has_sequence or (is_blocked and not job.is_short):
            is_blocked = True
            continue
        may_displace = len(running) == len(admitted)
        yielding = [other.rank for other in running if may_displace and yields(other, job, now)]
        is_hopeless = is_blocked and not yielding and (is_room_taken or room <= 0)
        if is_hopeless:
            continue
        if (needed := needs(job.rank.arrival)) is None:
            kept += 1
            continue
        # Only a short job may take one of those, and then it overtakes.
        is_rest_kept = kept > 0 and len(admitted) + kept >= pool.sequences
        is_blocked |= is_rest_kept and job.is_short
        free = 0 if is_rest_kept and not job.is_short else room
        if needed <= free and not is_room_taken:
            return Move(job.rank.arrival, is_blocked)
        own = pool if job.is_short else pool._replace(sequences=pool.sequences - kept)
        if other := to_displace(job.rank, needed, yielding, running, own):
            overtakes = is_blocked or other.usual_place < job.rank.usual_place
            return Move(job.rank.arrival, overtakes, other.arrival)
        if not is_blocked:
            staying = [other for other in running if not other.rank.is_ahead]
            is_blocked, is_room_taken = True, needed <= own.room(staying)
    return None


def to_displace(
    job: Rank, needed: int, yielding: Sequence[Rank], running: Sequence[Admitted], pool: Pool
) -> Rank | None:
    """One that makes enough room, or the first of the less urgent ones that together do."""
    lower = [rank for rank in yielding if rank.priority > job.priority]
    for last in sorted(yielding, key=lambda rank: rank.usual_place, reverse=True):
        leaving = lower if last in lower else [last]
        if needed <= pool.room([other for other in running if other.rank not in leaving]):
            return last
    return None


def yields(running: Admitted, job: Waiting, now: float) -> bool:
    rank = running.rank
    if not running.is_saved and running.computed > SHORT_PROMPT:  # It would lose all of its work.
        return False
    if rank.priority != job.rank.priority:
        return rank.priority > job.rank.priority
    if rank.has_overtaken and rank.arrival > job.rank.arrival:
        return not rank.is_ahead
    reply = min(running.limit, SHORT_REPLY) if rank.is_ahead else running.limit
    prompt = max(0, running.length - running.computed - job.unstored) // PREFILL_SPEEDUP
    is_long = prompt + reply - rank.generated > 2 * min(job.limit, SHORT_REPLY) + HEADROOM
    return is_long and job.is_short and now >= running.safe_until


def overlap(shared: Mapping[int, Mapping[int, int]]) -> int:
    """By how much these sequences' lengths add up to more than their cells.

    Sequences share only beginnings, so each has the most that it shares with one before it.
    """
    return sum(
        max((n for other, n in own.items() if other < sequence and other in shared), default=0)
        for sequence, own in shared.items()
    )
