"""Which files one fingerprint's folder holds, for which sessions, and who needs them. No I/O.

Invariants:
- A session lasts as long as it owns a segment, or its last turn ends in another session's.
- It needs those tokens and, of their ancestors, only the tokens before its branch.
- A segment may have lost its parent. Workers still find it, so it is kept like any other.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from keepwarm.engine.ipc.quota import Hold
from keepwarm.engine.sessions.format.disk import on_disk
from keepwarm.engine.sessions.format.metadata import SessionMetadata, metadata_name
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint, Entry, Segment
from keepwarm.engine.types.status import Session

Member = TypeVar("Member")

NO_METADATA = SessionMetadata()


class Need(NamedTuple):
    """A segment must stay up to this position, for this session's sake."""

    position: int
    session: str


class SessionIndex:
    def __init__(self) -> None:
        self.segments: dict[str, Segment] = {}
        self.metadata: dict[str, SessionMetadata] = {}
        self.last_used: dict[str, float] = {}  # by session
        self.written_at: dict[str, float] = {}  # by segment
        self.sizes: dict[str, int] = {}  # by name, of every file
        self.used = 0  # bytes on disk
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._checkpoints: defaultdict[str, set[int]] = defaultdict(set)
        self._owned: defaultdict[str, set[str]] = defaultdict(set)
        self._tips: dict[str, tuple[str, int]] = {}  # by session, as its metadata has it
        self._tips_in: defaultdict[str, set[str]] = defaultdict(set)  # sessions, by segment

    def add(self, entry: Entry, size: int, written_at: float) -> None:
        self.count(entry.name, size)
        if isinstance(entry, Checkpoint):
            self._checkpoints[entry.segment].add(entry.position)
        else:
            self.segments[entry.id], self.written_at[entry.id] = entry, written_at
            self._children[entry.parent].add(entry.id)
            self._owned[entry.session].add(entry.id)

    def remove(self, entry: Entry) -> None:
        self.uncount(entry.name)
        if isinstance(entry, Checkpoint):
            discard(self._checkpoints, entry.segment, entry.position)
        elif self.segments.get(entry.id) == entry:
            del self.segments[entry.id], self.written_at[entry.id]
            discard(self._children, entry.parent, entry.id)
            discard(self._owned, entry.session, entry.id)

    def set_metadata(self, session: str, metadata: SessionMetadata | None) -> None:
        self.metadata.pop(session, None)
        if metadata:
            self.metadata[session] = metadata
        self.set_tip(session, metadata.tip if metadata else None)

    def set_tip(self, session: str, tip: tuple[str, int] | None) -> None:
        if old := self._tips.pop(session, None):
            discard(self._tips_in, old[0], session)
        if tip and tip[1]:
            self._tips[session] = tip
            self._tips_in[tip[0]].add(session)
        if session in self.metadata:
            self.metadata[session] = replace(self.metadata[session], tip=tip)

    def count(self, name: str, size: int) -> None:
        self.uncount(name)
        self.sizes[name] = size
        self.used += on_disk(size)

    def uncount(self, name: str) -> None:
        self.used -= on_disk(self.sizes.pop(name, 0))

    def holds(self, segment_id: str, position: int) -> bool:
        segment = self.segments.get(segment_id)
        return segment.holds(position) if segment else (segment_id, position) == (ROOT, 0)

    def has(self, session: str) -> bool:
        return session in self._owned or self._noted_tip(session) is not None

    def sessions(self) -> list[str]:
        return [*self._owned, *(s for s in self._tips if s not in self._owned and self.has(s))]

    def metadata_of(self, session: str) -> SessionMetadata:
        return self.metadata.get(session, NO_METADATA)

    def used_at(self, session: str) -> float:
        return self.last_used.get(session) or self.written_at[self.tip(session)[0].id]

    def owned(self, *sessions: str) -> list[Segment]:
        """Their segments, each before its parent."""
        found = (self.segments[own] for session in sessions for own in self._owned.get(session, ()))
        return sorted(found, key=lambda segment: (-segment.start, self.written_at[segment.id]))

    def checkpoints(self, segment: Segment) -> list[Checkpoint]:
        return [Checkpoint(segment.id, p) for p in sorted(self._checkpoints.get(segment.id, ()))]

    def tip(self, session: str) -> tuple[Segment, int]:
        """Where the branch that the session took last ends."""
        found = self._noted_tip(session) or self.last_written(session)
        assert found
        return found

    def last_written(self, session: str) -> tuple[Segment, int] | None:
        owned = [self.segments[own] for own in self._owned.get(session, ())]
        continued = {(segment.parent, segment.start) for segment in owned}
        ends = ((s, s.end) for s in owned if (s.id, s.end) not in continued)
        return max(ends, key=lambda end: (self.written_at[end[0].id], end[1]), default=None)

    def path(self, tip: Segment, end: int) -> list[tuple[Segment, int]]:
        """From the root or a gap to there: each segment, and where the path leaves it."""
        steps = [(tip, end)]
        while (child := steps[-1][0]).start and self.holds(child.parent, child.start):
            steps.append((self.segments[child.parent], child.start))
        return steps[::-1]

    def need(
        self, segment: Segment, holds: Iterable[Hold] = (), gone: Container[str] = ()
    ) -> Need | None:
        """The most of it that a hold needs, or another's tip, or a child that is not `gone`."""
        children = (self.segments[c] for c in self._children.get(segment.id, ()) if c not in gone)
        needs = [(min(child.start, segment.end), child.session) for child in children]
        needs += [(hold.position, hold.session) for hold in holds if hold.segment == segment.id]
        others = self._tips_in.get(segment.id, set()) - {segment.session}
        needs += [(self._tips[session][1], session) for session in others]
        found = max((need for need in needs if segment.holds(need[0])), default=None)
        return Need(*found) if found else None

    def size(self, segment: Segment, end: int) -> int:
        """On disk, of its tokens up to that position, and of their checkpoints."""
        rows = self.sizes[segment.name] * (end - segment.start) // segment.length
        kept = (self.sizes[c.name] for c in self.checkpoints(segment) if c.position <= end)
        return on_disk(rows) + sum(map(on_disk, kept))

    def evictable_size(self, holds: Iterable[Hold]) -> int:
        """All but what pinned sessions and the holds need."""
        pinned = [session for session, metadata in self.metadata.items() if metadata.pinned]
        ends: dict[str, int] = {}
        tips = [(segment.id, segment.end) for segment in self.owned(*pinned)]
        tips += [self._tips[session] for session in pinned if session in self._tips]
        for own, end in tips + [(hold.segment, hold.position) for hold in holds]:
            while (segment := self.segments.get(own)) and end > ends.get(own, segment.start):
                ends[own] = min(end, segment.end)
                own, end = segment.parent, segment.start
        kept = sum(self.size(self.segments[own], end) for own, end in ends.items())
        owners = {*pinned, *(self.segments[own].session for own in ends)}
        return self.used - kept - sum(map(self._metadata_size, owners))

    def describe(self, session: str) -> Session:
        freed, gone = self._metadata_size(session), set[str]()
        for segment in self.owned(session):
            freed += self.size(segment, segment.end)
            if need := self.need(segment, gone=gone):
                freed -= self.size(segment, need.position)
            else:
                gone.add(segment.id)
        metadata = self.metadata_of(session)
        return Session(
            id=session,
            label=metadata.label,
            model=metadata.model,
            tokens=self.tip(session)[1],
            size=freed,
            last_used=self.used_at(session),
            pinned=metadata.pinned,
        )

    def _noted_tip(self, session: str) -> tuple[Segment, int] | None:
        tip = self._tips.get(session)
        return (self.segments[tip[0]], tip[1]) if tip and self.holds(*tip) else None

    def _metadata_size(self, session: str) -> int:
        return on_disk(self.sizes.get(metadata_name(session), 0))


def discard(table: defaultdict[str, set[Member]], key: str, member: Member) -> None:
    table[key].discard(member)
    if not table[key]:
        del table[key]
