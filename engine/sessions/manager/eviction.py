"""What goes first when not everything can be kept. storage.py and folder.py apply these.

Sessions are ranked, and not segments, whose age says nothing of who needs them.
"""

from itertools import pairwise

RECENT_CHECKPOINTS = 6
HEAD_START = 86400  # seconds


def rank(last_used: float, *, proven: bool, running: bool) -> tuple[bool, float]:
    """The session of the lowest rank is evicted first.

    One that is `proven` has been resumed, or is still in memory and has yet to have its chance.
    Its head start keeps one-off requests from flushing out chats, but not for ever.
    """
    return running, last_used + HEAD_START * proven


def surplus_checkpoints(positions: list[int]) -> list[int]:
    """Of the checkpoints along one path, those to drop.

    The first and the recent ones stay. Between them, gaps widen with age: going back n tokens
    prefills at most n/2 again, and the number kept grows with the logarithm of the chat's length.
    """
    ordered, surplus = sorted(positions), []
    kept = ordered[:1]
    for position, following in pairwise(ordered[1 : 1 - RECENT_CHECKPOINTS]):
        if 2 * (following - kept[-1]) <= ordered[-1] - following:
            surplus.append(position)
        else:
            kept.append(position)
    return surplus
