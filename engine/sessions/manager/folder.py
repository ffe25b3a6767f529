"""Every change to one fingerprint's folder, but for the new files that writers put in it.

The disk changes first and the index after it, so an error leaves the two in agreement.
"""

import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepwarm.engine.ipc.messages import FilesChanged
from keepwarm.engine.ipc.quota import Hold
from keepwarm.engine.sessions.format import disk, names
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError
from keepwarm.engine.sessions.format.metadata import SessionMetadata, metadata_path, read_metadata
from keepwarm.engine.sessions.format.names import SESSION_SUFFIX, Checkpoint, Entry, Segment
from keepwarm.engine.sessions.manager.eviction import surplus_checkpoints
from keepwarm.engine.sessions.manager.index import SessionIndex
from keepwarm.engine.state import files
from keepwarm.engine.state.files import TEMPORARY_SUFFIX

log = logging.getLogger("keepwarm.engine")

UNREAD = SessionMetadata(pinned=True)  # it may be, until its file can be read


class SessionFolder:
    def __init__(self, path: Path, announce: Callable[[FilesChanged], None]) -> None:
        self.path, self.index, self._announce = path, SessionIndex(), announce
        # The suffixes of dead writers' temporary files. While there are any, a listing is due.
        self.abandoned = [TEMPORARY_SUFFIX]
        self._unread: set[str] = set()  # sessions
        self._unlisted: set[str] = set()  # files

    def refresh(self) -> None:
        """Take in what is not known yet: at first, after a writer's death, or after an error."""
        if self.abandoned:
            self._list()
            self.abandoned = []
        for session in list(self._unread):
            with suppress(OSError):
                metadata = read_metadata(self.path, session)
                self._unread.remove(session)
                self.index.set_metadata(session, metadata)

    def release(self, segment: Segment, holds: Iterable[Hold]) -> None:
        """Its session gives it up. Tokens that another needs stay, and become that one's."""
        need = self.index.need(segment, holds)
        if need == (segment.end, segment.session):
            return
        if need is None:
            self.remove(segment)
        else:
            self._keep(segment, need.position - segment.start, need.session)
        self.drop_metadata_if_unused(segment.session)

    def remove(self, entry: Entry) -> None:
        for checkpoint in self.index.checkpoints(entry) if isinstance(entry, Segment) else ():
            self.remove(checkpoint)
        (self.path / entry.name).unlink(missing_ok=True)
        self.index.remove(entry)
        self._announce(FilesChanged([entry.name], []))

    def check(self, reported: Entry) -> None:
        """Drop what is really damaged of a file, and tell the workers what is left of it."""
        entry = self.index.segments.get(reported.id) if isinstance(reported, Segment) else reported
        if not entry or entry.name not in self.index.sizes:
            self._announce(FilesChanged([reported.name], []))
            return
        with suppress(*disk.UNREADABLE):
            if isinstance(entry, Checkpoint):
                try:
                    disk.read_checkpoint(self.path, entry)
                except DamagedError as error:
                    self.remove(entry)
                    log.warning("Deleted the checkpoint %s: %s", self.path / entry.name, error)
            elif (sound := disk.sound_length(self.path, entry)) < entry.length:
                self._log_damage(entry, sound)
                self._keep(entry, sound, entry.session)
        if entry.name in self.index.sizes:
            self._announce(FilesChanged([], [entry.name]))

    def adopt(self, orphan: Segment, parent: str) -> None:
        if self.index.holds(parent, orphan.start):
            first_parent = orphan.first_parent or orphan.parent
            self._rename(orphan, orphan._replace(parent=parent, first_parent=first_parent))

    def thin(self, newest: Checkpoint, session: str, lasting: Iterable[int]) -> None:
        """Drop the session's checkpoints that a new one makes dispensable."""
        path = {
            checkpoint.position: checkpoint
            for segment, end in self.index.path(
                self.index.segments[newest.segment], newest.position
            )
            if segment.session == session
            for checkpoint in self.index.checkpoints(segment)
            if checkpoint.position <= end
        }
        anchor = self.index.metadata_of(session).anchor
        for position in set(surplus_checkpoints(list(path))) - {anchor, *lasting}:
            self.remove(path[position])

    def write_metadata(self, session: str, metadata: SessionMetadata) -> None:
        """This is no use of the session, so the file keeps its date."""
        path, used_at = metadata_path(self.path, session), self.index.last_used.get(session)
        disk.make_folder(self.path)
        self.index.count(path.name, files.write_json(path, metadata.to_json()))
        self.index.set_metadata(session, metadata)
        self._unread.discard(session)
        self.touch(session, used_at)

    def update_metadata(self, session: str, **changes: Any) -> None:
        known = self.index.metadata.get(session)
        if known and session not in self._unread and replace(known, **changes) != known:
            self.write_metadata(session, replace(known, **changes))

    def touch(self, session: str, used_at: float | None = None) -> None:
        used_at = self.index.last_used[session] = used_at or time.time()
        with suppress(OSError):
            os.utime(metadata_path(self.path, session), (used_at, used_at))

    def drop_metadata_if_unused(self, session: str, *, given_up: bool = False) -> None:
        if not (self.index.has(session) or (session in self._unread and not given_up)):
            (path := metadata_path(self.path, session)).unlink(missing_ok=True)
            self.index.uncount(path.name)
            self.index.set_metadata(session, None)
            self.index.last_used.pop(session, None)
            self._unread.discard(session)

    def _keep(self, segment: Segment, length: int, session: str) -> None:
        """Shorten it in place, which a full disk allows too, and give it to that session."""
        for checkpoint in self.index.checkpoints(segment):
            if checkpoint.position > segment.start + length:
                self.remove(checkpoint)
        try:
            if 0 < length < segment.length:
                with disk.open_segment(self.path, segment, "r+b") as file:
                    file.shorten(length)
            if length:
                self._rename(segment, segment._replace(length=length, session=session))
            else:
                self.remove(segment)
        except NewerFormatError as error:
            log.warning("Deleted all of %s, which cannot be shortened: %s.", segment.name, error)
            self.remove(segment)
        except (DamagedError, FileNotFoundError):
            self._log_damage(segment, 0)
            self.remove(segment)
        except OSError:
            # It may be shorter than its name now, so the workers must read it afresh.
            self._announce(FilesChanged([], [segment.name]))
            raise

    def _rename(self, old: Segment, new: Segment) -> None:
        path, written_at = self.path / old.name, self.index.written_at[old.id]
        os.utime(path, (written_at, written_at))
        size = path.stat().st_size
        path.replace(self.path / new.name)
        self.index.remove(old)
        self.index.add(new, size, written_at)
        self._announce(FilesChanged([old.name], [new.name]))

    def _log_damage(self, segment: Segment, sound: int) -> None:
        log.warning(
            "Deleted tokens %d to %d of session %s, because %s is damaged or missing. "
            "They will be computed again when a chat needs them.",
            *(segment.start + sound, segment.end, segment.session, self.path / segment.name),
        )

    def _list(self) -> None:
        found: dict[str, tuple[int, float]] = {}  # size and date
        with suppress(FileNotFoundError), os.scandir(self.path) as listing:
            for file in listing:
                try:
                    if file.name.endswith(tuple(self.abandoned)):
                        (self.path / file.name).unlink()
                    elif not (
                        file.name in self.index.sizes or file.name.endswith(TEMPORARY_SUFFIX)
                    ):
                        found[file.name] = file.stat().st_size, file.stat().st_mtime
                except FileNotFoundError:
                    continue
                except OSError:
                    # One bad file must not stop all saving. The second time, it counts as small.
                    if file.name not in self._unlisted:
                        self._unlisted.add(file.name)
                        raise
                    found[file.name] = disk.DISK_BLOCK, time.time()
        entries = {name: names.parse(name) for name in found}
        segments = (entry for entry in entries.values() if isinstance(entry, Segment))
        checkpoints = (entry for entry in entries.values() if isinstance(entry, Checkpoint))
        # Format 1 shortened a segment by copying it. If a kill left both, the shorter was meant.
        ordered: list[Entry] = [*sorted(segments, key=lambda s: s.length), *checkpoints]
        for entry in ordered:
            if self._belongs(entry):
                self.index.add(entry, *found[entry.name])
            else:
                self._discard(entry)
        for name in (name for name, entry in entries.items() if entry is None):
            self.index.count(name, found[name][0])
            if name.endswith(SESSION_SUFFIX):
                session = name.removesuffix(SESSION_SUFFIX)
                self.index.set_metadata(session, UNREAD)
                self.index.last_used[session] = found[name][1]
                self._unread.add(session)

    def _belongs(self, entry: Entry) -> bool:
        if isinstance(entry, Checkpoint):
            return entry.position > 0 and self.index.holds(entry.segment, entry.position)
        return entry.length > 0 and entry.id not in self.index.segments

    def _discard(self, entry: Entry) -> None:
        (self.path / entry.name).unlink(missing_ok=True)
        log.warning("Deleted %s, which belongs to no stored conversation.", self.path / entry.name)
