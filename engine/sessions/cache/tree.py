"""All the conversations of a model, as one tree of segments. No I/O.

Invariants:
- A segment holds positions [start, end) of every path through it. It hangs on its parent at any
  position in (parent.start, parent.end], so a branch rewrites nothing.
- A checkpoint belongs to the segment that holds its last token.
- Siblings nearly always start differently, but an import may add a twin. A walk tries them all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keepwarm.engine.sessions.cache.match import Cursor, TokenBytes, by_id, follow, text_ahead
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint, Entry, Segment

Fork = dict[bytes | int, list[Segment]]  # by their first token's bytes, or a marker's id


class Point(NamedTuple):
    """The first `position` tokens of the path through `segment`."""

    position: int = 0
    segment: Segment | None = None


class Tree:
    def __init__(self, tokens_of: Callable[[Segment], list[int]], token_bytes: TokenBytes) -> None:
        self._tokens_of, self._token_bytes = tokens_of, token_bytes
        self._segments: dict[str, Segment] = {}
        self._forks: defaultdict[str, dict[int, Fork]] = defaultdict(dict)  # by parent, position
        self._checkpoints: defaultdict[str, set[int]] = defaultdict(set)
        self._first_sizes: set[int] = set()

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Checkpoint):
            self._checkpoints[entry.segment].add(entry.position)
        elif entry.id not in self._segments and entry.id != ROOT and entry.length:
            self._segments[entry.id] = entry
            self._siblings(entry).append(entry)
            self._first_sizes.add(len(self._token_bytes(entry.first)))

    def remove(self, entry: Entry) -> None:
        """With all that hangs on it."""
        if isinstance(entry, Checkpoint):
            self._checkpoints[entry.segment].discard(entry.position)
        elif self._segments.get(entry.id) == entry:
            self._siblings(entry).remove(entry)
            doomed = [entry]
            for segment in doomed:
                del self._segments[segment.id]
                self._checkpoints.pop(segment.id, None)
                forks = self._forks.pop(segment.id, {}).values()
                doomed += (child for fork in forks for twins in fork.values() for child in twins)

    def deepest(self, tokens: list[int]) -> Point:
        """The longest stored beginning of `tokens`."""
        points = (Point(cursor.position, segment) for segment, cursor in self._walk(tokens))
        return max(points, key=lambda point: point.position, default=Point())

    def deepest_checkpoint(self, tokens: list[int]) -> Point:
        points = (
            Point(position, segment)
            for segment, cursor in self._walk(tokens)
            for position in self._checkpoints.get(segment.id, ())
            if segment.start < position <= cursor.position
        )
        return max(points, key=lambda point: point.position, default=Point())

    def align_tokens(self, prompt: list[int], session: str) -> tuple[int, list[int]]:
        """As `match.respell`, against the stored path that covers most of the prompt.

        Spelling changes a reply, so only the session's own segments may supply any.
        """
        reached = ((cursor.joint, segment) for segment, cursor in self._walk(prompt, session))
        (whole, position), last = max(reached, key=lambda r: r[0][0], default=((0, 0), None))
        stored: list[int] = []
        for segment, length in self.path(Point(position, last)):
            stored += self._tokens_of(segment)[:length]
        return whole, stored + prompt[whole:]

    def path(self, point: Point) -> list[tuple[Segment, int]]:
        """The segments from the root to `point`, and how many tokens each gives."""
        steps, (end, segment) = [], point
        while segment:
            if end > segment.start:
                steps.append((segment, end - segment.start))
            end, segment = min(end, segment.start), self._segments.get(segment.parent)
        return steps[::-1]

    def goes_on(self, point: Point) -> bool:
        """Whether any stored conversation is longer."""
        if point.segment is None:
            return bool(self._segments)
        fork = self._forks[point.segment.id].get(point.position, {})
        return point.position < point.segment.end or any(fork.values())

    def _siblings(self, segment: Segment) -> list[Segment]:
        fork = self._forks[segment.parent].setdefault(segment.start, {})
        return fork.setdefault(self._token_bytes(segment.first) or segment.first, [])

    def _walk(self, prompt: list[int], session: str = "") -> Iterator[tuple[Segment, Cursor]]:
        """Every segment that the prompt enters, and how far it gets in there."""
        pending = list(self._branches(ROOT, prompt, Cursor(), session))
        while pending:
            segment, cursor = pending.pop()
            tokens, forks = self._tokens_of(segment), self._forks.get(segment.id, {})
            for stop in sorted({segment.end, *(p for p in forks if p > segment.start)}):
                ahead = tokens[cursor.position - segment.start : stop - segment.start]
                cursor = follow(prompt, cursor, ahead, self._spelling(segment, session))
                if cursor.position < stop:
                    break
                pending += self._branches(segment.id, prompt, cursor, session)
            yield segment, cursor

    def _branches(
        self, parent: str, prompt: list[int], cursor: Cursor, session: str
    ) -> Iterator[tuple[Segment, Cursor]]:
        fork = self._forks.get(parent, {}).get(cursor.position)
        if not fork or cursor.whole == len(prompt):
            return
        token = prompt[cursor.whole]
        text = (
            text_ahead(prompt, cursor, max(self._first_sizes), self._token_bytes)
            if session
            else b""
        )
        for key in {
            self._token_bytes(token) or token,
            *(text[:size] for size in self._first_sizes),
        }:
            for child in fork.get(key, ()):
                token_bytes = self._spelling(child, session)
                if follow(prompt, cursor, [child.first], token_bytes).position > cursor.position:
                    yield child, cursor

    def _spelling(self, segment: Segment, session: str) -> TokenBytes:
        return self._token_bytes if segment.session == session else by_id
