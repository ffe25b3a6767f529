"""How far stored tokens agree with a prompt.

A reply that a client sends back is tokenised afresh, and seldom as it was sampled. So where ids
differ, the tokens' bytes are compared. Special tokens have no bytes, and agree only by id.
This needs no record of which tokens were sampled.
"""

from collections.abc import Callable
from typing import NamedTuple

from keepwarm.engine.types.tokens import common_length

TokenBytes = Callable[[int], bytes]


def by_id(_token: int) -> bytes:
    """With this in place of the tokens' bytes, only equal ids agree."""
    return b""


class Cursor(NamedTuple):
    position: int = 0  # stored tokens that agree
    whole: int = 0  # prompt tokens that they cover
    partial: int = 0  # and bytes of the next one
    joint: tuple[int, int] = (0, 0)  # (whole, position) where both last ended on a token

    @classmethod
    def at(cls, position: int) -> "Cursor":
        """After tokens that agree id for id."""
        return cls(position, position, 0, (position, position))


def text_ahead(prompt: list[int], cursor: Cursor, size: int, token_bytes: TokenBytes) -> bytes:
    """At least `size` bytes of the prompt from the cursor on, up to a special token."""
    text, index = b"", cursor.whole
    while len(text) < cursor.partial + size and index < len(prompt):
        if not (piece := token_bytes(prompt[index])):
            break
        text, index = text + piece, index + 1
    return text[cursor.partial :]


def follow(prompt: list[int], cursor: Cursor, stored: list[int], token_bytes: TokenBytes) -> Cursor:
    """Move the cursor over as many of the next `stored` tokens as agree."""
    origin = cursor.position
    while True:
        position, whole, partial, joint = cursor
        if not partial:
            same = common_length(stored, prompt, position - origin, whole)
            position, whole = position + same, whole + same
            cursor = Cursor(position, whole, 0, joint := (whole, position))
        piece = token_bytes(stored[position - origin]) if position - origin < len(stored) else b""
        if not piece or not text_ahead(prompt, cursor, len(piece), token_bytes).startswith(piece):
            return cursor
        partial += len(piece)
        while partial and partial >= (size := len(token_bytes(prompt[whole]))):
            whole, partial = whole + 1, partial - size
        cursor = Cursor(position + 1, whole, partial, joint)


def align_tokens(
    prompt: list[int], stored: list[int], token_bytes: TokenBytes
) -> tuple[int, list[int]]:
    """How many prompt tokens `stored` covers, and the prompt with those in their place."""
    whole, position = follow(prompt, Cursor(), stored, token_bytes).joint
    return whole, stored[:position] + prompt[whole:]
