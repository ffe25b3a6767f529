"""The places in a long opening, its tools and system prompt, that are worth a checkpoint."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from keepwarm.engine.types.request import Message

YEAR = re.compile(r"(?<!\d)20\d\d(?!\d)")
LEAST_APART = 128  # tokens
MOST = 12
MARGIN = 24  # tokens of the template's own that may lead up to a mark


def with_mark(message: Message, mark: str) -> Message:
    """Before the last paragraph with a date, in which agents say where and when they run."""
    text = message.content
    for year in list(YEAR.finditer(text))[-1:]:
        start = max(0, text.rfind("\n\n", 0, year.start()))
        return replace(message, content=text[:start] + mark + text[start:])
    return message


def spread(lengths: Sequence[int]) -> list[int]:
    """The ends of texts of these lengths, one after another, but not of the shortest."""
    # A mark may have cut a token in two.
    ends = [0, *(end - MARGIN for end in accumulate(length - 1 for length in lengths))]
    kept = [0]
    for end in ends:
        kept += [end] * (end - kept[-1] >= LEAST_APART)
    gaps = {end: end - start for start, end in pairwise(kept)}
    return sorted(sorted(gaps, key=gaps.__getitem__)[-MOST:])
