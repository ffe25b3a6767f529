"""The owner's view of one fingerprint's folder: which files it holds, and for which sessions."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from keepwarm.engine.sessions.format import container, disk, names
from keepwarm.engine.sessions.format.container import DamagedError
from keepwarm.engine.sessions.format.metadata import SessionMetadata, metadata_path, read_metadata
from keepwarm.engine.sessions.format.names import (
    ROOT,
    SESSION_SUFFIX,
    Checkpoint,
    Entry,
    Segment,
)
from keepwarm.engine.sessions.manager.eviction import surplus_checkpoints
from keepwarm.engine.state import files
from keepwarm.engine.state.files import TEMPORARY_SUFFIX
from keepwarm.engine.types.status import Session


class SessionIndex:
    """Every segment here has its parent here. A session lasts as long as it owns a segment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.segments: dict[str, Segment] = {}
        self.metadata: dict[str, SessionMetadata] = {}
        self.last_used: dict[str, float] = {}  # by session
        self.written_at: dict[str, float] = {}  # by segment
        self.used = 0  # bytes
        self.removed: list[str] = []  # names that the workers have yet to hear of
        self._sizes: dict[str, int] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._checkpoints: defaultdict[str, set[int]] = defaultdict(set)
        self._owned: defaultdict[str, set[str]] = defaultdict(set)
        for temporary in folder.glob(f"*{TEMPORARY_SUFFIX}"):
            temporary.unlink()
        self.adopt()

    def add(self, entry: Entry, stat: os.stat_result) -> None:
        """Take in a published file, or delete it if what it hangs on has gone meanwhile."""
        self._count(entry.name, stat.st_size)
        if isinstance(entry, Checkpoint):
            if self.holds(entry.segment, entry.position):
                return self._checkpoints[entry.segment].add(entry.position)
        elif self.holds(entry.parent, entry.start) and self.segments.get(entry.id, entry) == entry:
            self.segments[entry.id], self.written_at[entry.id] = entry, stat.st_mtime
            self._children[entry.parent].add(entry.id)
            return self._owned[entry.session].add(entry.id)
        return self._unlink(entry.name)

    def remove(self, entry: Entry) -> None:
        """With all that hangs on it."""
        if isinstance(entry, Checkpoint):
            self._checkpoints[entry.segment].discard(entry.position)
            return self._unlink(entry.name)
        doomed = [entry] if self.segments.get(entry.id) == entry else []
        for segment in doomed:
            doomed += (self.segments[child] for child in self._children.pop(segment.id, ()))
        for segment in reversed(doomed):
            for checkpoint in self.checkpoints(segment):
                self.remove(checkpoint)
            self._unlink(segment.name)
            self._disown(segment)
            self._children.get(segment.parent, set()).discard(segment.id)
            del (
                self.segments[segment.id],
                self.written_at[segment.id],
                self._checkpoints[segment.id],
            )
        return None

    def delete(self, session: str, room: int) -> None:
        """Remove a session's tokens, but for those that other sessions begin with."""
        most = self.used + room
        owned = [self.segments[own] for own in self._owned.get(session, ())]
        for segment in sorted(owned, key=lambda segment: -segment.start):
            heirs = [self.segments[child] for child in self._children.get(segment.id, ())]
            if heirs:
                self._hand_down(segment, max(heirs, key=lambda heir: heir.start), most - self.used)
            else:
                self.remove(segment)

    def thin(self, newest: Checkpoint) -> None:
        """Drop the session's checkpoints that a new one makes dispensable."""
        if tip := self.segments.get(newest.segment):
            path = {
                checkpoint.position: checkpoint
                for segment, end in self.path(tip)
                if segment.session == tip.session
                for checkpoint in self.checkpoints(segment)
                if checkpoint.position <= min(end, newest.position)
            }
            anchor = self.metadata.get(tip.session, SessionMetadata()).anchor
            for position in set(surplus_checkpoints(list(path))) - {anchor}:
                self.remove(path[position])

    def write_metadata(
        self, session: str, metadata: SessionMetadata, *, durable: bool = False
    ) -> None:
        path, data = metadata_path(self.folder, session), json.dumps(metadata.to_json()).encode()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        files.write_atomically(path, [data], durable=durable)
        self.metadata[session], self.last_used[session] = metadata, time.time()
        self._count(path.name, len(data))

    def drop_metadata_if_empty(self, session: str) -> None:
        if not self.has(session):
            for table in (self._owned, self.metadata, self.last_used):
                table.pop(session, None)
            self._unlink(metadata_path(self.folder, session).name)

    def touch(self, session: str) -> None:
        if session in self.metadata:
            self.last_used[session] = time.time()
            os.utime(metadata_path(self.folder, session))

    def holds(self, segment_id: str, position: int) -> bool:
        segment = self.segments.get(segment_id)
        return (
            segment.start < position <= segment.end
            if segment
            else (segment_id, position) == (ROOT, 0)
        )

    def has(self, session: str) -> bool:
        return bool(self._owned.get(session))

    def sessions(self) -> list[str]:
        return [session for session, owned in self._owned.items() if owned]

    def describe(self, session: str) -> Session:
        reached: dict[str, Segment] = {}
        for own in self._owned[session]:
            while own != ROOT and own not in reached:
                reached[own] = self.segments[own]
                own = reached[own].parent
        metadata = self.metadata.get(session, SessionMetadata())
        return Session(
            id=session,
            label=metadata.label,
            model=metadata.model,
            tokens=self.tip(session).end,
            size=sum(map(self.size, reached.values())),
            last_used=self.used_at(session),
            pinned=metadata.pinned,
        )

    def used_at(self, session: str) -> float:
        return self.last_used.get(session) or self.written_at[self.tip(session).id]

    def tip(self, session: str) -> Segment:
        """The end of the branch that the session took last."""
        owned = (self.segments[own] for own in self._owned[session])
        return max(owned, key=lambda segment: (self.written_at[segment.id], segment.end))

    def path(self, tip: Segment) -> list[tuple[Segment, int]]:
        """The segments from the root to `tip`, each with the position where the path leaves it."""
        steps = [(tip, tip.end)]
        while (child := steps[-1][0]).parent != ROOT:
            steps.append((self.segments[child.parent], child.start))
        return steps[::-1]

    def checkpoints(self, segment: Segment) -> list[Checkpoint]:
        return [Checkpoint(segment.id, p) for p in sorted(self._checkpoints[segment.id])]

    def size(self, segment: Segment) -> int:
        entries: list[Entry] = [segment, *self.checkpoints(segment)]
        return sum(self._sizes[entry.name] for entry in entries)

    def adopt(self) -> None:
        """Take in the files that are not known yet."""
        stats = dict(self._files())
        entries = [entry for name in stats if (entry := names.parse(name))]
        segments = (entry for entry in entries if isinstance(entry, Segment))
        for name, stat in stats.items():
            self._count(name, stat.st_size)
        # Parents first. A deletion that was interrupted leaves twins, and meant the shorter.
        for segment in sorted(segments, key=lambda segment: (segment.start, segment.length)):
            self.add(segment, stats[segment.name])
        for checkpoint in (entry for entry in entries if isinstance(entry, Checkpoint)):
            self.add(checkpoint, stats[checkpoint.name])
        for name, stat in stats.items():
            if name.endswith(SESSION_SUFFIX):
                session = name.removesuffix(SESSION_SUFFIX)
                self.metadata[session] = read_metadata(self.folder, session)
                self.last_used[session] = stat.st_mtime
                self.drop_metadata_if_empty(session)

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        with suppress(FileNotFoundError), os.scandir(self.folder) as listing:
            for file in listing:
                if file.name not in self._sizes and not file.name.endswith(TEMPORARY_SUFFIX):
                    yield file.name, file.stat()

    def _hand_down(self, segment: Segment, heir: Segment, room: int) -> None:
        """Cut a segment where its last branch leaves it, and give it to that branch's session."""
        kept = segment._replace(length=heir.start - segment.start, session=heir.session)
        for checkpoint in self.checkpoints(segment):
            if checkpoint.position > kept.end:
                self.remove(checkpoint)
        try:
            if kept.length == segment.length:
                (self.folder / segment.name).replace(self.folder / kept.name)
            else:
                self._copy_beginning(segment, kept, room)
        except (OSError, DamagedError):
            return self.remove(segment)  # the deletion matters more than the other sessions' cache
        self._unlink(segment.name)
        self._disown(self.segments.pop(segment.id))
        written_at = self.written_at[segment.id]
        os.utime(self.folder / kept.name, (written_at, written_at))
        return self.add(kept, (self.folder / kept.name).stat())

    def _copy_beginning(self, segment: Segment, kept: Segment, room: int) -> None:
        with disk.reading(self.folder, segment) as reader:
            if disk.on_disk(container.size_of(kept.length, reader.row_size)) > room:
                self._unlink(segment.name)  # the cap comes before safety from a kill just now
            blocks = (
                block[: (kept.length - first) * reader.row_size]
                for first, _, block in reader.blocks()
                if first < kept.length
            )
            identity, tokens = disk.identity(self.folder.name, kept), reader.tokens[: kept.length]
            chunks = container.encode(identity, tokens, reader.row_size, blocks)
            files.write_atomically(self.folder / kept.name, chunks, durable=True)

    def _disown(self, segment: Segment) -> None:
        self._owned[segment.session].discard(segment.id)
        self.drop_metadata_if_empty(segment.session)

    def _count(self, name: str, size: int) -> None:
        self.used += disk.on_disk(size) - self._sizes.get(name, 0)
        self._sizes[name] = disk.on_disk(size)

    def _unlink(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        self.used -= self._sizes.pop(name, 0)
        self.removed.append(name)
