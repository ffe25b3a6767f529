"""One request's images and audio, on their way through the chat template.

Each file is written into its message as a mark that no client can guess. So histories are
reshaped, cut and rendered as plain text, and a mark becomes its file's tokens only at the end.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from keepwarm.engine.runtimes.inputs import Chunk, MediaCache, Span, virtual_tokens
from keepwarm.engine.runtimes.llama.media import files
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.projector import Layout, Projector
from keepwarm.engine.runtimes.llama.native import stop_if_cancelled
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.request import Media, Message, Request, placeholder

MOST_FILES, BLOCK = 256, 64
SHOWN_AS = "<__media__>"  # in a rendered prompt, as in llama-server's


class Attachments:
    def __init__(
        self,
        projector: Projector | None,
        vocabulary: Vocabulary,
        cache: MediaCache | None,
        salt: str,
        batch: int,
    ) -> None:
        """`salt` is whatever else decides the KV of their rows."""
        self._projector, self._vocabulary, self._cache = projector, vocabulary, cache
        self._salt, self._batch, self._secret = salt, batch, secrets.token_hex(12)
        self._mark = re.compile(rf"{self._secret}([0-9a-f]{{32}})")
        self._tokens: dict[str, list[int]] = {}  # by a file's key
        self._surplus, self._cache_salt = 0, ""
        self.spans: list[Span] = []
        self.warnings: list[str] = []

    def marked(self, request: Request) -> Request:
        messages, count = request.messages, sum(len(each.media) for each in request.messages)
        if not count:
            return request
        self._cache_salt = request.cache_salt or ""
        # Whole blocks of the oldest go, so that the chat is not prefilled again on every turn.
        self._surplus = -(-max(0, count - MOST_FILES) // BLOCK) * BLOCK
        # What the user has just attached can still be replaced. A history has to be accepted.
        is_new = [each.role == "user" and each is messages[-1] for each in messages]
        return replace(request, messages=list(map(self._marked, messages, is_new)))

    def tokenize(self, text: str, *, whole: bool = True) -> list[int]:
        first, *rest = self._mark.split(text) if self._tokens else [text]
        tokens = self._vocabulary.tokenize(first, whole=whole)
        for key, after in zip(rest[::2], rest[1::2], strict=True):
            tokens += self._tokens[key] + self._vocabulary.tokenize(after, whole=False)
        return tokens

    def shown(self, text: str) -> str:
        return self._mark.sub(SHOWN_AS, text)

    def _marked(self, message: Message, is_new: bool) -> Message:
        pieces, at = [], 0
        for media in sorted(message.media, key=lambda media: media.position):
            before, at = message.content[at : media.position], media.position
            if mark := self._mark_for(media, is_new):
                pieces += [before, mark]
            else:
                is_last = media is message.media[-1] and not message.content[at:]
                pieces += [before and f"{before}\n", placeholder(media.kind), "\n" * (not is_last)]
        return replace(message, content="".join([*pieces, message.content[at:]]), media=())

    def _mark_for(self, media: Media, is_new: bool) -> str | None:
        stop_if_cancelled()
        if not (self._projector and (media.kind in self._projector.modalities)):
            self._warn(
                f"The model cannot take any {media.kind}, so it gets a placeholder for each."
            )
            return None
        if (surplus := self._surplus - 1) >= 0:
            self._surplus = surplus
            if is_new:
                raise InvalidRequestError(
                    f"The limit is {MOST_FILES} files. Send fewer.", "messages"
                )
            self._warn(
                f"The model gets at most {MOST_FILES} files, and placeholders for the oldest."
            )
            return None
        try:
            return self._secret + self._add(self._projector, files.content_of(media.data))
        except UnusableError as error:
            if is_new:
                raise InvalidRequestError(f"The {media.kind} {error}", "messages") from None
            self._warn(f"The model gets a placeholder for an {media.kind} that {error}")
            return None

    def _add(self, projector: Projector, content: bytes) -> str:
        digest = hashlib.sha256(content)
        digest.update(f"{projector.identity(self._cache)}{self._cache_salt}".encode())
        if (key := digest.hexdigest()[:32]) not in self._tokens:
            stored = self._cache.get(key) if self._cache else None
            layout: Layout = json.loads(stored) if stored else projector.lay_out(content)
            if self._cache and not stored:
                self._cache.put(key, json.dumps(layout, separators=(",", ":")).encode())
            self._tokens[key] = list(self._splice(projector, content, key, layout))
        return key

    def _splice(
        self, projector: Projector, content: bytes, key: str, layout: Layout
    ) -> Iterator[int]:
        """The text before a chunk is virtual too, so that two files part before their rows do."""
        text: list[int] = []
        for index, part in enumerate(layout):
            if "text" in part:
                text += part["text"]
                continue
            encode = partial(projector.encode, content, index, layout)
            chunk = Chunk(f"{key}-{index}", encode=encode, **part)
            if not chunk.is_causal and chunk.rows > self._batch:
                raise UnusableError(
                    f"needs steps of {chunk.rows} tokens. Start keepwarm with --batch {chunk.rows}."
                )
            tokens = virtual_tokens(chunk.key + self._salt, len(text) + chunk.rows)
            self.spans.append(Span(tokens, text, chunk))
            text = []
            yield from tokens
        yield from text

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
