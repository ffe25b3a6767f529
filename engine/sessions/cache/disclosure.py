"""How much of a match with stored text a request may use.

Cached tokens and timing tell how far a prompt agrees with somebody's chat, so a secret could be
guessed token by token. A match of anyone but the owner is therefore cut back to a place that
confirms only a whole message, a whole turn, or a whole block of tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from keepwarm.engine.sessions.cache.match import TokenBytes

BLOCK = 32  # tokens


@dataclass(frozen=True)
class Disclosure:
    tokens: list[int]
    token_bytes: TokenBytes
    is_owner: bool = True
    is_closed: bool = False  # the tokens end with a template's markup, after whole messages
    reply_opening: Sequence[int] = ()  # the markup before a reply, from its first special token

    def of(self, matched: int, turn_end: int = 0) -> int:
        """`turn_end` is where a stored turn ends that lies wholly within the match."""
        if self.is_owner or (self.is_closed and matched == len(self.tokens)):
            return matched
        while matched % BLOCK and not self._is_between_messages(matched):
            matched -= 1
        return max(matched, turn_end)

    def _is_between_messages(self, position: int) -> bool:
        """After a special token, which has no text, or within the opening of a reply."""
        return not self.token_bytes(self.tokens[position - 1]) or any(
            self.tokens[position - length : position] == self.reply_opening[:length]
            for length in range(1, len(self.reply_opening) + 1)
        )
