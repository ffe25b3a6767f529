"""Text to tokens and back."""

import ctypes
import sys
from collections.abc import Iterable
from functools import cache

from keepwarm.engine.ipc.messages import Tokenize
from keepwarm.engine.runtimes.llama.native import bridge, from_json, llama, stop_if_cancelled
from keepwarm.engine.runtimes.llama.prompt.special_tokens import keep_breaks
from keepwarm.engine.types.errors import ContextLengthError, InvalidRequestError
from keepwarm.engine.types.events import Tokens

CHARACTERS_IN_A_TOKEN = 5
MOST_IN_A_TOKEN = 10  # on average; only long runs of spaces and the like, which are slow, have more
MOST_LOOKED_UP = 1 << 20  # characters
MARKUP_OPENINGS = ("<|", "<\N{FULLWIDTH VERTICAL LINE}")


class Vocabulary:
    def __init__(self, model: int, template: str = "", most: int = sys.maxsize) -> None:
        self._most, self.most_characters = most, MOST_IN_A_TOKEN * most
        self.handle: int = llama.llama_model_get_vocab(model)
        self.size: int = llama.llama_vocab_n_tokens(self.handle)
        special = from_json(bridge.kw_special_tokens(self.handle))
        self.controls: dict[int, str] = {token: text for token, text, control in special if control}
        # Any other added token is special only if it opens like one or the template uses it.
        # Gemma's include plain HTML tags.
        self.special_tokens: dict[int, str] = self.controls | {
            token: text
            for token, text, _ in special
            if text.strip() and (text.startswith(MARKUP_OPENINGS) or is_markup(text, template))
        }
        self._interned = cache(int)  # lists of the very same objects compare ten times as fast
        self.piece = cache(self._piece)
        self.token_bytes = cache(self._token_bytes)

    def tokenize(self, text: str, *, whole: bool = True) -> list[int]:
        """A `whole` prompt gets BOS and EOS, if the model wants them.

        If the text has more than `most` tokens, only enough of it is tokenised to show that.
        """
        size = CHARACTERS_IN_A_TOKEN * self._most
        while len(tokens := self._tokenize(text[:size], whole)) <= self._most and size < len(text):
            if len(text) > (most := self.most_characters) and len(tokens) * MOST_IN_A_TOKEN < size:
                raise ContextLengthError(
                    f"The prompt has {len(text)} characters, and the most for this context is "
                    f"{most}. Shorten it, above all any long runs of spaces."
                )
            stop_if_cancelled()
            size *= 2
        return tokens

    def look_up(self, work: Tokenize) -> Tokens:
        if isinstance(work.text, str):
            if len(work.text) > (most := max(MOST_LOOKED_UP, self.most_characters)):
                raise InvalidRequestError(f"The text is over {most} characters. Send it in parts.")
            ids = self._tokenize(keep_breaks(work.text), work.add_special, work.parse_special)
        else:
            self.require_ids(ids := list(work.text), "tokens")
        return Tokens(ids, [self.piece(token) for token in ids])

    def _tokenize(self, text: str, whole: bool, special: bool = True) -> list[int]:
        data, room = text.encode(), len(text) + 8
        while True:
            tokens = (llama.llama_token * room)()
            count = llama.llama_tokenize(self.handle, data, len(data), tokens, room, whole, special)
            if count >= 0:
                return list(map(self._interned, tokens[:count]))
            room = -count

    def ends_turn(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self.handle, token))

    def require_ids(self, tokens: Iterable[int], param: str) -> None:
        for token in tokens:
            if not 0 <= token < self.size:
                raise InvalidRequestError(
                    f"{param} has the token id {token}, but this model's run from 0 to "
                    f"{self.size - 1}.",
                    param,
                )

    def _piece(self, token: int) -> bytes:
        room = 64
        while True:
            text = ctypes.create_string_buffer(room)
            size = llama.llama_token_to_piece(self.handle, token, text, room, 0, True)
            if size >= 0:
                return text.raw[:size]
            room = -size

    def _token_bytes(self, token: int) -> bytes:
        is_text = 0 <= token < self.size and token not in self.special_tokens
        return self.piece(token) if is_text else b""


def is_markup(text: str, template: str) -> bool:
    return text[0] in "<[" and text in template
