"""How far stored tokens agree with a prompt.

A reply that a client sends back is tokenised afresh, and seldom as it was sampled. So where ids
differ, the tokens' bytes are compared. Special tokens have no bytes, and agree only by id.
This needs no record of which tokens were sampled.

A template may also have dropped an empty thinking block since it was stored. That is passed over.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keepwarm.engine.types.tokens import common_length

TokenBytes = Callable[[int], bytes]


def by_id(_token: int) -> bytes:
    """With this in place of the tokens' bytes, only equal ids agree."""
    return b""


class Filler:
    """Markup that says nothing, so that stored tokens may have it where the prompt does not."""

    def __init__(self, tokens: Sequence[int] = (), token_bytes: TokenBytes = by_id) -> None:
        self._token_bytes = token_bytes
        self._parts = [part for token in tokens for part in self._parts_of(token)]

    def __len__(self) -> int:
        return len(self._parts)

    def after(self, passed: int, token: int | bytes) -> int:
        """How much of it is passed after that token, or 0 if the token does not fit there."""
        end = passed + len(parts := self._parts_of(token))
        return end if self._parts[passed:end] == parts else 0

    def _parts_of(self, token: int | bytes) -> list[int]:
        """Its bytes or, for a special token, a number that is no byte."""
        return list(token if isinstance(token, bytes) else self._token_bytes(token) or [~token])


NO_FILLER = Filler()


class Cursor(NamedTuple):
    position: int = 0  # stored tokens that agree
    whole: int = 0  # prompt tokens that they cover
    partial: int = 0  # and bytes of the next one
    joint: tuple[int, int] = (0, 0)  # (whole, position) where both last ended on a token
    passed: int = 0  # of a filler, since the last stored token that agreed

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


def follow(
    prompt: list[int], cursor: Cursor, stored: list[int], token_bytes: TokenBytes, filler: Filler
) -> Cursor:
    """Move the cursor over as many of the next `stored` tokens as agree."""
    origin = cursor.position
    while True:
        position, whole, partial, joint, passed = cursor
        is_in_filler = 0 < passed < len(filler)
        if not (partial or is_in_filler) and (
            same := common_length(stored, prompt, position - origin, whole)
        ):
            position, whole, passed = position + same, whole + same, 0
            cursor = Cursor(position, whole, 0, joint := (whole, position))
        if position - origin >= len(stored):
            return cursor
        token = stored[position - origin]
        piece = b"" if is_in_filler else token_bytes(token)
        if piece and text_ahead(prompt, cursor, len(piece), token_bytes).startswith(piece):
            partial += len(piece)
            while partial and partial >= (size := len(token_bytes(prompt[whole]))):
                whole, partial = whole + 1, partial - size
            cursor = Cursor(
                position + 1, whole, partial, joint if partial else (whole, position + 1)
            )
        elif not partial and (passed := filler.after(passed, token)):
            cursor = Cursor(position + 1, whole, 0, joint, passed)
        else:
            return cursor


def align_tokens(
    prompt: list[int], stored: list[int], token_bytes: TokenBytes, filler: Filler = NO_FILLER
) -> tuple[int, list[int]]:
    """How many prompt tokens `stored` covers, and the prompt with those in their place."""
    whole, position = follow(prompt, Cursor(), stored, token_bytes, filler).joint
    return whole, stored[:position] + prompt[whole:]
