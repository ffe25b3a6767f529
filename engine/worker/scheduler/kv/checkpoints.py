"""Where a model with recurrent state gets its checkpoints. Pure functions.

A checkpoint is worth thousands of rows, so an ordinary turn writes one: *after the reply*, where
the next turn starts. The state *before the reply*, where a regenerated or a rewritten reply starts,
is kept in memory, and written only if it is likely to be needed or would be slow to compute again.
"""

from collections.abc import Sequence

from keepwarm.engine.worker.scheduler.kv.reuse import Reuse
from keepwarm.engine.worker.scheduler.request import Job

# In tokens.
SHORT = 32  # computed again sooner than a checkpoint is written
WORTH_A_CHECKPOINT = 128
LONG_QUESTION = 256
LONG_PREFILL = 1024


def positions_of(branch_points: Sequence[int], length: int) -> list[int]:
    absolute = {point if point >= 0 else length + point for point in branch_points}
    return sorted(position for position in absolute if 0 < position < length)


def before_reply(job: Job) -> int:
    """Where a regenerated reply would start."""
    return max(positions_of(job.prompt.branch_points, job.prompt_length), default=job.prompt_length)


def plan(branch_points: Sequence[int], length: int, reuse: Reuse, branch: int) -> list[int]:
    """Where the prefill stops for one. The last is the one before the reply.

    `branch` is the end of its match, as far as anybody may know it.
    """
    positions = positions_of(branch_points, length)
    last = max(positions, default=length)
    # A chat that goes on has one a reply earlier, so an edit of its question needs no other.
    # To part within a generation prompt of a checkpoint is no edit: the template rewrote a reply.
    is_edited = reuse.diverged and reuse.matched - reuse.resumed >= length - last
    goes_on = reuse.is_own and not is_edited
    spacing = dict.fromkeys(positions, LONG_PREFILL if goes_on else WORTH_A_CHECKPOINT)
    # However fast a long prompt is prefilled, its beginning can be kept where the whole cannot.
    doubling = (1 << power for power in range(length.bit_length()))
    spacing |= {p: SHORT for p in doubling if p - reuse.resumed >= LONG_PREFILL}
    if reuse.diverged:  # others may well branch here too
        spacing[branch] = WORTH_A_CHECKPOINT
    spacing |= {point: SHORT for point in branch_points if point > 0}  # in the opening
    planned = [reuse.resumed]
    for position in sorted(spacing):
        if planned[-1] + spacing[position] <= position < last:
            planned.append(position)
    return [position for position in (*planned[1:], last) if reuse.resumed < position < length]
