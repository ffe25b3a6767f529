"""All the conversations of a model, as one tree of segments. No I/O.

Invariants:
- A segment holds positions [start, end) of every path through it. It hangs on its parent at any
  position in (parent.start, parent.end], so a branch rewrites nothing.
- A segment whose parent no longer reaches it is an orphan. It is found by the hash of the tokens
  before it, so a lost range is a gap in a path and not its end.
- A checkpoint belongs to the segment that holds its last token.
- Siblings nearly always start differently, but an import may add a twin. A walk tries them all.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keepwarm.engine.sessions.cache.match import (
    NO_FILLER,
    Cursor,
    Filler,
    TokenBytes,
    by_id,
    follow,
    text_ahead,
)
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint, Entry, Segment, prefix_hashes

Fork = dict[bytes | int, list[Segment]]  # by their first token's bytes, or a special token's id


class Point(NamedTuple):
    """The first `position` tokens of the path through `segment`."""

    position: int = 0
    segment: Segment | None = None


ORIGIN = Point()


class Span(NamedTuple):
    """The positions [start, end) of a path, as one segment holds them."""

    segment: Segment
    start: int
    end: int


def end_of_run(spans: list[Span]) -> Point:
    """How far they reach from position 0 without a gap."""
    reached = ORIGIN
    for span in spans:
        if span.start > reached.position:
            break
        reached = Point(span.end, span.segment)
    return reached


class Tree:
    def __init__(self, tokens_of: Callable[[Segment], list[int]], token_bytes: TokenBytes) -> None:
        self._tokens_of, self._token_bytes = tokens_of, token_bytes
        self.segments: dict[str, Segment] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)  # orphans too
        # By parent, or for orphans by prefix hash; then by position.
        self._forks: defaultdict[str, dict[int, Fork]] = defaultdict(dict)
        self._orphans: set[str] = set()
        self._orphan_starts: Counter[int] = Counter()
        self._checkpoints: defaultdict[str, set[int]] = defaultdict(set)
        self._first_sizes: set[int] = set()

    def add(self, entry: Entry) -> None:
        """A segment takes the place of one with the same id."""
        if isinstance(entry, Checkpoint):
            self._checkpoints[entry.segment].add(entry.position)
        elif entry.id != ROOT and entry.length:
            self._detach(entry.id)
            self.segments[entry.id] = entry
            self._children[entry.parent].add(entry.id)
            self._first_sizes.add(len(self._token_bytes(entry.first)))
            self._link(entry)
            self._relink_children(entry.id)

    def remove(self, entry: Entry) -> None:
        if isinstance(entry, Checkpoint):
            self._checkpoints.get(entry.segment, set()).discard(entry.position)
        else:
            self._detach(entry.id)
            self._relink_children(entry.id)

    def cover(self, tokens: list[int], since: Point = ORIGIN) -> list[Span]:
        """The stored ranges of `tokens` from `since` on, in order. There may be gaps."""
        spans: list[Span] = []
        reached = since.position
        entered = self._walk(tokens, since=since)
        for segment, cursor in sorted(entered, key=lambda e: (e[0].start, -e[1].position)):
            if cursor.position > reached:
                spans.append(Span(segment, max(reached, segment.start), cursor.position))
                reached = cursor.position
        return spans

    def checkpoints(self, tokens: list[int]) -> list[Checkpoint]:
        """Those on the path of `tokens`, in order."""
        found = (
            Checkpoint(segment.id, position)
            for segment, cursor in self._walk(tokens)
            for position in self._checkpoints.get(segment.id, ())
            if segment.start < position <= cursor.position
        )
        return sorted(found, key=lambda checkpoint: checkpoint.position)

    def align_tokens(
        self, prompt: list[int], session: str, filler: Filler = NO_FILLER
    ) -> tuple[int, list[int]]:
        """As `match.align_tokens`, against the stored path that covers most of the prompt.

        Other tokens for the same text change a reply, so only the session's own may supply any.
        """
        left = given = len(prompt)
        while True:
            entered = self._walk(prompt, session, filler=filler)
            reached = ((cursor.joint, segment) for segment, cursor in entered)
            (whole, position), last = max(reached, key=lambda r: r[0][0], default=((0, 0), None))
            if len(prompt) - whole >= left:
                break
            left, prompt = len(prompt) - whole, self._path(last, position, prompt) + prompt[whole:]
            if not self._orphans:  # or else the aligned tokens may lead to one
                break
        return given - left, prompt

    def orphans_along(self, tokens: list[int]) -> Iterator[tuple[Segment, Segment]]:
        """Each orphan that follows some of `tokens`, and the segment that could be its parent."""
        spans = self.cover(tokens) if self._orphans else []
        for start, prefix in self._prefixes(tokens) if spans else ():
            holder = next((span.segment for span in spans if span.start < start <= span.end), None)
            fork = self._forks.get(prefix, {}).get(start, {})
            yield from ((orphan, holder) for twins in fork.values() for orphan in twins if holder)

    def goes_on(self, span: Span) -> bool:
        """Whether any stored conversation is longer."""
        return span.end < span.segment.end or span.end in self._forks.get(span.segment.id, {})

    def last_end(self, tokens: list[int]) -> Point:
        """The end of the longest stored conversation that `tokens` begin with."""
        ends = (
            Point(segment.end, segment)
            for segment, cursor in self._walk(tokens)
            if not self.goes_on(Span(segment, segment.start, cursor.position))
        )
        return max(ends, key=lambda end: end.position, default=ORIGIN)

    def _link(self, segment: Segment) -> None:
        if not self._has_parent(segment):
            self._orphans.add(segment.id)
            self._orphan_starts[segment.start] += 1
        fork = self._forks[self._filed_under(segment)].setdefault(segment.start, {})
        fork.setdefault(self._key(segment.first), []).append(segment)

    def _unlink(self, segment: Segment) -> None:
        under, key = self._filed_under(segment), self._key(segment.first)
        forks = self._forks[under]
        forks[segment.start][key].remove(segment)
        if not forks[segment.start][key]:
            del forks[segment.start][key]
        if not forks[segment.start]:
            del forks[segment.start]
        if not forks:
            del self._forks[under]
        if segment.id in self._orphans:
            self._orphans.remove(segment.id)
            self._orphan_starts -= Counter([segment.start])

    def _detach(self, segment_id: str) -> None:
        if segment := self.segments.pop(segment_id, None):
            self._unlink(segment)
            self._children[segment.parent].discard(segment_id)
            if not self._children[segment.parent]:
                del self._children[segment.parent]

    def _relink_children(self, parent: str) -> None:
        for child in (self.segments[own] for own in self._children.get(parent, ())):
            if self._has_parent(child) == (child.id in self._orphans):
                self._unlink(child)
                self._link(child)

    def _has_parent(self, segment: Segment) -> bool:
        parent = self.segments.get(segment.parent)
        return (
            parent.holds(segment.start) if parent else (segment.parent, segment.start) == (ROOT, 0)
        )

    def _filed_under(self, segment: Segment) -> str:
        return segment.prefix if segment.id in self._orphans else segment.parent

    def _key(self, token: int) -> bytes | int:
        return self._token_bytes(token) or token

    def _path(self, segment: Segment | None, end: int, prompt: list[int]) -> list[int]:
        """The first `end` tokens of its path. Those before an orphan are the prompt's."""
        parts = []
        while segment:
            parts.append(self._tokens_of(segment)[: max(0, end - segment.start)])
            end = min(end, segment.start)
            segment = None if segment.id in self._orphans else self.segments.get(segment.parent)
        return prompt[:end] + [token for part in reversed(parts) for token in part]

    def _prefixes(self, tokens: list[int]) -> Iterator[tuple[int, str]]:
        """The hash of the tokens before each position at which an orphan starts."""
        starts = sorted(start for start in self._orphan_starts if start <= len(tokens))
        return zip(starts, prefix_hashes(tokens, starts), strict=True)

    def _walk(
        self,
        prompt: list[int],
        session: str = "",
        since: Point = ORIGIN,
        filler: Filler = NO_FILLER,
    ) -> Iterator[tuple[Segment, Cursor]]:
        """Every segment that the prompt enters, and how far it gets in there."""
        known = since.segment and self.segments.get(since.segment.id)
        if known and known.holds(since.position):
            pending = [(known, Cursor.at(since.position))]
        else:
            pending = list(self._branches(ROOT, prompt, Cursor(), session, filler))
        for start, prefix in self._prefixes(prompt):
            pending += self._branches(prefix, prompt, Cursor.at(start), session, filler)
        while pending:
            segment, cursor = pending.pop()
            tokens, forks = self._tokens_of(segment), self._forks.get(segment.id, {})
            for stop in sorted({segment.end, *(p for p in forks if p >= cursor.position)}):
                ahead = tokens[cursor.position - segment.start : stop - segment.start]
                cursor = follow(prompt, cursor, ahead, self._comparison(segment, session), filler)
                if cursor.position < stop:
                    break
                pending += self._branches(segment.id, prompt, cursor, session, filler)
            yield segment, cursor

    def _branches(
        self, parent: str, prompt: list[int], cursor: Cursor, session: str, filler: Filler
    ) -> Iterator[tuple[Segment, Cursor]]:
        fork = self._forks.get(parent, {}).get(cursor.position)
        if not fork or cursor.whole == len(prompt):
            return
        longest = max(self._first_sizes)
        text = text_ahead(prompt, cursor, longest, self._token_bytes) if session else b""
        keys = [self._key(prompt[cursor.whole]), *(text[:size] for size in self._first_sizes)]
        keys += [key for key in fork if filler.after(cursor.passed, key)] if filler else []
        for key in dict.fromkeys(keys):
            for child in fork.get(key, ()):
                compared = self._comparison(child, session)
                if (
                    follow(prompt, cursor, [child.first], compared, filler).position
                    > cursor.position
                ):
                    yield child, cursor

    def _comparison(self, segment: Segment, session: str) -> TokenBytes:
        return self._token_bytes if segment.session == session else by_id
