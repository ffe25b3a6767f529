"""One request's files, on their way through the chat template.

A document is written into its message as text, and a picture or a recording as a mark that no
client can guess. So histories are reshaped, cut, escaped and rendered as plain text, and a mark
becomes its file's tokens only at the end.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from keepwarm.engine.runtimes.inputs import Chunk, MediaCache, Span, virtual_tokens
from keepwarm.engine.runtimes.llama.media import files, recent
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.projector import Layout, Projector
from keepwarm.engine.runtimes.llama.media.sources import Source, facts_of
from keepwarm.engine.runtimes.llama.native import stop_if_cancelled
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.request import Media, Message, Request, placeholder

MOST_FILES, BLOCK = 256, 64
LONGEST_NAME = 255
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
        self._modalities = projector.modalities if projector else ()
        self._surplus, self._cache_salt, self._is_raw = 0, "", False
        self.spans: list[Span] = []
        self.warnings: list[str] = []

    def marked(self, request: Request) -> Request:
        messages = request.messages
        if not (count := len(request.media) + sum(len(each.media) for each in messages)):
            return request
        self._cache_salt = request.cache_salt or ""
        # Whole blocks of the oldest go, so that the chat is not prefilled again on every turn.
        self._surplus = -(-max(0, count - MOST_FILES) // BLOCK) * BLOCK
        if request.media:
            if request.prompt_logprobs or not isinstance(request.prompt, str):
                problem = "`media` needs a prompt that is text, and has no log probabilities."
                raise InvalidRequestError(problem, "prompt")
            self._is_raw, whole = True, Message("user", request.prompt, media=request.media)
            return replace(request, prompt=self._marked(whole, True).content, media=())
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
            if self._mark.fullmatch(text := self._text_for(media, is_new)):
                pieces += [before, text]
            else:
                is_last = media is message.media[-1] and not message.content[at:]
                pieces += [before and f"{before}\n", text, "\n" * (not is_last)]
        return replace(message, content="".join([*pieces, message.content[at:]]), media=())

    def _text_for(self, media: Media, is_new: bool) -> str:
        """A mark, a document's text, or a placeholder."""
        stop_if_cancelled()
        if (surplus := self._surplus - 1) >= 0:
            self._surplus = surplus
            if is_new:
                raise InvalidRequestError(
                    f"The limit is {MOST_FILES} files. Send fewer.", "messages"
                )
            self._warn(
                f"The model gets at most {MOST_FILES} files, and placeholders for the oldest."
            )
            return placeholder(media.kind)
        try:
            return self._read(media)
        except UnusableError as error:
            if media.kind != "file" and media.kind not in self._modalities:
                return self._not_taken(media.kind)
            subject = f"{media.kind} {media.name[:LONGEST_NAME]}".rstrip()
            if is_new:
                raise InvalidRequestError(f"The {subject} {error}", "messages") from None
            self._warn(f"The model gets a placeholder, as the {subject} {error}")
            return placeholder(media.kind)

    def _read(self, media: Media) -> str:
        content, may_be_text = files.content_of(media.data), media.kind == "file"
        digest, most = hashlib.sha256(content), self._vocabulary.most_characters
        key = self._key(digest, f"facts{may_be_text}")
        facts = recent.once(key, self._cache, partial(facts_of, content, most, may_be_text))
        if facts.get("is_video"):
            self._warn("Of a video, the model can take only the sound.")
        if "kind" in facts:
            return self._mark_for(Source(content, facts["kind"]), digest)
        if self._is_raw:  # where its special tokens would count
            raise UnusableError("is a document, which a raw prompt cannot hold. Send it in a chat.")
        text = "".join(
            piece
            if isinstance(piece, str)
            else self._mark_for(Source(content, "image", tuple(piece)), digest) + "\n"
            for piece in facts["pieces"]
        ).rstrip("\n")
        name = json.dumps(media.name[:LONGEST_NAME], ensure_ascii=False)
        opening = f"<file name={name}>" if media.name else "<file>"
        return f"{opening}\n{text}\n</file>"

    def _mark_for(self, source: Source, digest: "hashlib._Hash") -> str:
        if not (self._projector and source.kind in self._modalities):
            return self._not_taken(source.kind)
        scan = f"scan {source.scan}" if source.scan else ""
        key = self._key(digest, scan + self._projector.identity(self._cache))
        if key not in self._tokens:
            layout = recent.once(key, self._cache, partial(self._projector.lay_out, source))
            self._tokens[key] = list(self._splice(self._projector, source, key, layout))
        return self._secret + key

    def _not_taken(self, kind: str) -> str:
        self._warn(f"The model cannot take any {kind}, so it gets a placeholder for each.")
        return placeholder(kind)

    def _key(self, of_content: "hashlib._Hash", detail: str) -> str:
        digest = of_content.copy()
        digest.update(f"{detail}{self._cache_salt}".encode())
        return digest.hexdigest()[:32]

    def _splice(
        self, projector: Projector, source: Source, key: str, layout: Layout
    ) -> Iterator[int]:
        """The text before a chunk is virtual too, so that two files part before their rows do."""
        text: list[int] = []
        for index, part in enumerate(layout):
            if "text" in part:
                text += part["text"]
                continue
            encode = partial(projector.encode, source, index, layout)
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
