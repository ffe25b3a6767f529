"""What a prompt holds besides text: images, audio, its adapters and its `cache_salt`.

The store knows a sequence only by its tokens. So whatever else decides a token's KV gives it a
*virtual* id, drawn from a hash of that, in a range that no vocabulary reaches. The
fingerprint has none of it, so one worker serves all, and adding a projector orphans no text chat.
An id has 30 bits: two have their first token in common once in a billion, and the first four never.

A cell's position is its index in the sequence, as rows are stored by position. llama.cpp would give
all of an image's cells the same one, so M-RoPE's positions are given apart.
"""

import hashlib
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Protocol

VIRTUAL = range(1 << 24, 10**9)  # a segment's name has nine digits for its first token

Scales = tuple[tuple[int, float], ...]  # of the adapters in use, by their numbers


def virtual_tokens(key: str, count: int) -> list[int]:
    numbers = struct.unpack(f"<{count}Q", hashlib.shake_128(key.encode()).digest(8 * count))
    return [VIRTUAL.start + number % len(VIRTUAL) for number in numbers]


class Encoding(Protocol):
    """A chunk on its way through the projector. All three are for any thread."""

    @property
    def progress(self) -> float: ...

    def cancel(self) -> None: ...

    def result(self) -> bytes:
        """Waits for its embeddings. Empty if it was cancelled."""


@dataclass(frozen=True)
class Chunk:
    """The rows that a projector encodes at once: an image, a tile of one, or some audio."""

    key: str  # of all that decides its embeddings
    rows: int
    advance: int  # of RoPE's position, which with M-RoPE is less than the rows
    is_causal: bool  # if not, its rows attend to each other, and no step may end among them
    encode: Callable[[], Encoding]
    grid: Sequence[int] = ()  # M-RoPE's four positions for each row, if it began at 0
    grid_moved: Sequence[int] = ()  # and at 1


@dataclass(frozen=True)
class Span:
    """A run of virtual tokens. The first stand for `text`, and the others for a chunk's rows."""

    tokens: list[int]
    text: Sequence[int]
    chunk: Chunk | None = None


class Placed(NamedTuple):
    start: int
    end: int
    chunk: Chunk


@dataclass(frozen=True)
class Inputs:
    """What one sequence's virtual tokens stand for."""

    adapters: Scales = ()
    text: dict[int, int] = field(default_factory=dict)  # by position
    chunks: list[Placed] = field(default_factory=list)

    @classmethod
    def of(cls, tokens: list[int], spans: Iterable[Span], adapters: Scales) -> "Inputs":
        inputs, end = cls(adapters), 0
        by_first: dict[int, list[Span]] = {}
        for span in spans:
            by_first.setdefault(span.tokens[0], []).append(span)
        for start in (at for at, token in enumerate(tokens) if token in by_first and at >= end):
            for span in by_first[tokens[start]]:
                found = tokens[start : (end := start + len(span.tokens))]
                if found == span.tokens[: len(found)]:
                    inputs.text.update(enumerate(span.text, start))
                    if span.chunk:
                        inputs.chunks.append(Placed(start + len(span.text), end, span.chunk))
                    break
        return inputs

    def next_chunk(self, position: int) -> Placed | None:
        """The one that has this position, or else the first after it."""
        index = self._chunks_before(position)
        return self.chunks[index] if index < len(self.chunks) else None

    def chunk_at(self, position: int) -> Placed | None:
        placed = self.next_chunk(position)
        return placed if placed and placed.start <= position else None

    def real_tokens(self, start: int, tokens: list[int]) -> list[int]:
        """A chunk's rows stay virtual."""
        if not self.text or max(tokens) < VIRTUAL.start:
            return tokens
        return [self.text.get(at, token) for at, token in enumerate(tokens, start)]

    def lag(self, position: int) -> int:
        """How far RoPE's position is behind that of a token, or of the beginning of its chunk."""
        return self._lags[self._chunks_before(position)]

    def grid(self, start: int, count: int) -> list[int]:
        """M-RoPE's positions for these rows of a chunk. Empty if they count up as text does."""
        placed = self.chunk_at(start)
        assert placed
        origin, first = placed.start - self.lag(start), 4 * (start - placed.start)
        rows = slice(first, first + 4 * count)
        pairs = zip(placed.chunk.grid[rows], placed.chunk.grid_moved[rows], strict=True)
        return [at + origin * (moved - at) for at, moved in pairs]

    def _chunks_before(self, position: int) -> int:
        return bisect_right(self.chunks, position, key=lambda placed: placed.end)

    @cached_property
    def _lags(self) -> list[int]:
        return list(accumulate((c.rows - c.advance for *_, c in self.chunks), initial=0))


PLAIN = Inputs()


class MediaCache(Protocol):
    """What has been worked out from a request's images and audio, kept with its session."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...
