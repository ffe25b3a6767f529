"""A writer's side of the storage manager: what it has claimed and holds, and its messages."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from keepwarm.engine.ipc.messages import Arrived, ClearMemory, FilesChanged, Found
from keepwarm.engine.ipc.quota import (
    DELETED,
    DISK_FULL,
    NO_ROOM,
    Adopted,
    Claim,
    Cleared,
    Damaged,
    Encoded,
    Fetch,
    Granted,
    Hold,
    Holding,
    Look,
    Notice,
    Published,
    Question,
    Tag,
    Transcribed,
    Unwanted,
    Used,
)
from keepwarm.engine.sessions.format import names, side_files
from keepwarm.engine.sessions.format.disk import DISK_BLOCK, on_disk
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.names import Checkpoint, Entry
from keepwarm.engine.sessions.manager.capped_folder import CappedFolder
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.state.files import is_disk_full
from keepwarm.engine.types.errors import StateError

MOST_ENDED = 16  # turns, for which a read-ahead may yet write
MOST_WAITING = 64 << 20  # bytes of side files whose session is not stored yet

Listener = Callable[[FilesChanged | ClearMemory | Found | Arrived], None]


class Shared(Protocol):
    """The shared store. Neither method waits."""

    def stored(self, folder: SessionFolder, session: Tag, tip: tuple[str, int] | None) -> None: ...

    def hear(self, lease: "WriterLease", asked: Question) -> None: ...


class Manager(Protocol):
    media: CappedFolder
    transcripts: CappedFolder
    shared: Shared | None

    def post(self, task: Callable[[], None], *, urgent: bool = True) -> None: ...

    def scan(self) -> None: ...

    def make_room(self, size: int, least: int, *, disk_full: bool = False) -> int: ...

    def why_no_room(self, size: int) -> str: ...

    def published(self, writer: "WriterLease", entry: Entry, size: int) -> None: ...


@dataclass
class Grant:
    claim: Claim
    size: int = 0
    void: bool = False  # its session was deleted while it was being written


@dataclass(eq=False)
class WriterLease:
    """The writer's `Quota`. All but `reserve` and `tell` run under the manager's lock."""

    manager: Manager
    folder: SessionFolder
    model: str
    listener: Listener
    holding: Holding = field(default_factory=Holding)
    is_busy: bool = False  # as its last notice says, handled or not
    grants: dict[str, Grant] = field(default_factory=dict)  # by the claim's name
    # The labels of the sessions that it has in memory and has yet to store, by id.
    unsaved: dict[str, str] = field(default_factory=dict)
    _side_files: list[Encoded | Transcribed] = field(default_factory=list)  # not written yet
    _written: list[Hold] = field(default_factory=list)  # since `holding`
    _deleted: deque[Sequence[str] | None] = field(default_factory=deque)  # until `Cleared`
    _ended: deque[Used] = field(default_factory=lambda: deque(maxlen=MOST_ENDED))

    def reserve(self, claim: Claim) -> Future[Granted]:
        answer: Future[Granted] = Future()
        self.manager.post(lambda: answer.set_result(self._answer(claim)))
        return answer

    def tell(self, notice: Notice) -> None:
        # A request's first notice can wait: listing the folder would delay its first token.
        if holding := isinstance(notice, Holding):
            self.is_busy = bool(notice.running)
        self.manager.post(partial(self._hear, notice), urgent=not holding)

    def holds(self) -> list[Hold]:
        claims = (grant.claim for grant in self.grants.values())
        claimed = [Hold(claim.session.id, claim.parent, claim.position) for claim in claims]
        return [*self.holding.paths, *self._written, *claimed]

    def refuse(self, sessions: Sequence[str] | None) -> None:
        """Take no more of these sessions, or of any, from requests that are under way."""
        self._deleted.append(sessions)
        for grant in self.grants.values():
            grant.void = grant.void or self.is_deleted(grant.claim.session.id)
        self.unsaved = {s: label for s, label in self.unsaved.items() if not self.is_deleted(s)}
        self._side_files = [f for f in self._side_files if not self.is_deleted(f.session.id)]

    def is_deleted(self, session: str) -> bool:
        return any(deleted is None or session in deleted for deleted in self._deleted)

    def _answer(self, claim: Claim) -> Granted:
        if self.is_deleted(claim.session.id):
            return Granted(claim.name, 0, DELETED)
        try:
            self.manager.scan()
            return self._grant(claim)
        except OSError as error:
            self.grants.pop(claim.name, None)
            return Granted(claim.name, 0, DISK_FULL if is_disk_full(error) else error.strerror)

    def _grant(self, claim: Claim) -> Granted:
        grant = self.grants[claim.name] = Grant(claim)
        # A new session also takes its metadata, and perhaps a folder.
        extra = 0 if claim.session.id in self.folder.index.metadata else 2 * DISK_BLOCK
        size, least = on_disk(claim.size) + extra, on_disk(claim.least) + extra
        room = self.manager.make_room(max(size, least), least, disk_full=claim.disk_full) - extra
        why = None
        if room < claim.size:
            why = DISK_FULL if claim.disk_full else self.manager.why_no_room(claim.size)
        if room < claim.least:
            del self.grants[claim.name]
            return Granted(claim.name, 0, why or NO_ROOM)
        grant.size = min(room, on_disk(claim.size))
        with suppress(OSError):  # the next claim tries again
            self._describe(claim.session)
        return Granted(claim.name, min(room, claim.size), why)

    def _describe(self, session: Tag) -> None:
        if session.id not in self.folder.index.metadata:
            self.folder.write_metadata(session.id, SessionMetadata(session.label, self.model))
        elif not self.folder.index.metadata[session.id].label:  # it was pinned in its first turn
            self.folder.update_metadata(session.id, label=session.label)

    def _hear(self, notice: Notice) -> None:
        match notice:
            case Holding():
                self._follow(notice)
            case Cleared() if self._deleted:
                self._deleted.popleft()
            case Published():
                self._take_in(notice)
            case Look() | Fetch() | Unwanted() if self.manager.shared:
                self.manager.shared.hear(self, notice)
            case _:
                self.manager.scan()
                self._apply(notice)
        self._place_side_files()
        if isinstance(notice, Used | Transcribed) and self._ended:  # They end a turn.
            tip = (last := self._ended[-1]).tip
            self._share(last.session, (tip.segment, tip.position) if tip else None)

    def _share(self, session: Tag, tip: tuple[str, int] | None) -> None:
        if self.manager.shared and not self.is_deleted(session.id):
            self.manager.shared.stored(self.folder, session, tip)

    def _follow(self, holding: Holding) -> None:
        begun = (s for s in holding.running if s not in self.holding.running)
        new = {s: "" for s in begun if not (self.is_deleted(s) or self.folder.index.has(s))}
        present = {*holding.running, *holding.idle}
        present |= {grant.claim.session.id for grant in self.grants.values()}
        self.unsaved = {s: label for s, label in (new | self.unsaved).items() if s in present}
        self.holding, self._written = holding, []

    def _place_side_files(self) -> None:
        """One waits in memory until its session is stored, which a failed request's never is."""
        for file in [f for f in self._side_files if self.folder.index.has(f.session.id)]:
            self._side_files.remove(file)
            with suppress(StateError):  # losing it costs only time
                self._write_side_file(file)
        while sum(len(file.data) for file in self._side_files) > MOST_WAITING:
            del self._side_files[0]

    def _write_side_file(self, file: Encoded | Transcribed) -> None:
        match file:
            case Encoded(session, key, data):
                self.manager.media.put(side_files.name_of(key, session.id), data)
            case Transcribed(_, name, data, replaces):
                self.manager.transcripts.put(name, data)
                self.manager.transcripts.remove(lambda path: path.name == replaces != name)

    def _apply(self, notice: Notice) -> None:
        folder, index = self.folder, self.folder.index
        match notice:
            case Damaged(name) if entry := names.parse(name):
                folder.check(entry)
            case Adopted(segment, parent) if orphan := index.segments.get(segment):
                if not index.holds(orphan.parent, orphan.start):
                    folder.adopt(orphan, parent)
            case Used(tag) if not self.is_deleted(tag.id):
                self._record_use(notice)
                self._ended += [notice] if tag.turn else []
            case Encoded(tag) | Transcribed(tag) if not self.is_deleted(tag.id):
                self._side_files.append(notice)

    def _record_use(self, use: Used) -> None:
        folder, index, session = self.folder, self.folder.index, use.session.id
        known = index.metadata_of(session)
        tip = (use.tip.segment, use.tip.position) if use.tip else None
        if not (tip and index.holds(*tip)):
            tip = known.tip
        elif index.last_written(session) == (index.segments[tip[0]], tip[1]):
            tip = None
        if index.has(session) or (tip and index.holds(*tip)):
            folder.touch(session)
            self._describe(use.session)
            changes = {"reused": use.reused or known.reused, "anchor": use.anchor or known.anchor}
            folder.update_metadata(session, model=self.model, tip=tip, **changes)
            self.unsaved.pop(session, None)
        else:  # it could not be stored, and can still be deleted from memory
            self.unsaved[session] = use.session.label

    def _take_in(self, published: Published) -> None:
        grant, index = self.grants.pop(published.claim), self.folder.index
        session = grant.claim.session.id
        if entry := names.parse(published.name or ""):
            index.add(entry, published.size, time.time())
            if grant.void or (isinstance(entry, Checkpoint) and not index.holds(*entry)):
                self.folder.remove(entry)
            else:
                self.manager.published(self, entry, published.size)
                if isinstance(entry, Checkpoint):
                    self.folder.thin(entry, session, grant.claim.lasting)
                else:
                    self.unsaved.pop(session, None)
                    self._written.append(Hold(session, entry.id, entry.end))
                    self.folder.update_metadata(session, tip=None)
                if any(use.session.turn == grant.claim.session.turn for use in self._ended):
                    self._share(grant.claim.session, None)
        if all(other.claim.session.id != session for other in self.grants.values()):
            self.folder.drop_metadata_if_unused(session)
