"""The one owner of what is stored: the cap, eviction and deletion, across all models.

Nothing is written before room for it has been made, so the folder never passes its cap.
"""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from keepwarm.engine.ipc.quota import (
    Anchored,
    Claim,
    Damaged,
    Dated,
    Holding,
    Notice,
    Published,
    Used,
)
from keepwarm.engine.sessions.format import disk, names
from keepwarm.engine.sessions.format.disk import DISK_BLOCK, on_disk
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint
from keepwarm.engine.sessions.manager.eviction import Rank, eviction_order
from keepwarm.engine.sessions.manager.index import SessionIndex
from keepwarm.engine.state import files
from keepwarm.engine.types.errors import NotFoundError, StateError
from keepwarm.engine.types.status import DiskUsage, Session

SESSIONS, RECORDS = "sessions", "records"
FINGERPRINT = re.compile("[0-9a-f]{32}")
LARGEST_DEFAULT_CAP = 32 * 10**9
SMALL_FILES = 6 * DISK_BLOCK  # kept free for what the server notes beside the sessions
MOST_DATES = 16

# Hears which files have gone, or None when more than that has changed.
Listener = Callable[[list[str] | None], None]


@dataclass(eq=False)
class WriterLease:
    """One writer's standing with the ledger: its `Quota`."""

    storage: "StorageManager"
    fingerprint: str
    model: str
    listener: Listener = lambda _: None
    claim: Claim | None = None
    granted: int = 0
    holding: Holding = field(default_factory=lambda: Holding((), ()))

    def reserve(self, claim: Claim) -> int:
        return self.storage.reserve(self, claim)

    def tell(self, notice: Notice) -> None:
        self.storage.hear(self, notice)


class StorageManager:
    def __init__(self, state: Path, cap: int | None) -> None:
        self.state, self._cap = state, cap
        self._lock = threading.RLock()
        self._indexes: dict[str, SessionIndex] = {}
        self._leases: list[WriterLease] = []
        self._other_bytes: int | None = None  # bytes of everything else; None until the scan
        self._written = 0
        self._syncer = ThreadPoolExecutor(1, "keepwarm-sync")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The folder is read at first need, and so stays off the way to the first token."""
        with self._lock:
            try:
                if self._other_bytes is None:
                    self._scan()
                yield
            finally:
                self._announce()

    def open(
        self, fingerprint: str, model: str, listener: Listener = lambda _: None
    ) -> WriterLease:
        with self._lock:
            self._leases.append(lease := WriterLease(self, fingerprint, model, listener))
        return lease

    def settle(self, lease: WriterLease, dead_writer: int | None = None) -> None:
        """Close an account. A writer that died in mid-claim left a draft, or an unreported file."""
        with self._lock:
            self._leases.remove(lease)
            if lease.claim and dead_writer:
                index = self.index(lease.fingerprint)
                for temporary in index.folder.glob(f"*{files.temporary_suffix(dead_writer)}"):
                    temporary.unlink()
                index.adopt()
                index.drop_metadata_if_empty(lease.claim.session.id)

    def reserve(self, lease: WriterLease, claim: Claim) -> int:
        with suppress(OSError), self.transaction():
            index, session = self.index(lease.fingerprint), claim.session
            if not index.holds(claim.parent, claim.position):
                return 0
            lease.claim = claim
            extra = 0 if session.id in index.metadata else 2 * DISK_BLOCK  # a note, and a folder
            if claim.disk_full:
                self._evict(claim.size, least=0)
            room = self.make_room(on_disk(claim.size) + extra, on_disk(claim.least) + extra) - extra
            if room < claim.least:
                lease.claim = None
                return 0
            lease.granted = room
            if session.id not in index.metadata:
                with suppress(OSError):  # the writer will meet the same error, and explain it
                    index.write_metadata(session.id, SessionMetadata(session.label, lease.model))
            return min(room, claim.size)
        return 0

    def hear(self, lease: WriterLease, notice: Notice) -> None:
        if isinstance(notice, Holding):
            lease.holding = notice
            return
        with suppress(OSError), self.transaction():
            index = self.index(lease.fingerprint)
            match notice:
                case Published(name):
                    self._take_in(lease, index, name)
                case Damaged(name) if entry := names.parse(name):
                    index.remove(entry)
                case Used(session, reused) if metadata := index.metadata.get(session):
                    index.touch(session)
                    if (
                        now := replace(
                            metadata, reused=metadata.reused or reused, model=lease.model
                        )
                    ) != metadata:
                        index.write_metadata(session, now, durable=metadata.pinned)
                case Anchored(session, position) if metadata := index.metadata.get(session):
                    index.write_metadata(
                        session, replace(metadata, anchor=position), durable=metadata.pinned
                    )
                case Dated(session, reply, when) if metadata := index.metadata.get(session):
                    dates = dict([*metadata.dates.items(), (reply, when)][-MOST_DATES:])
                    index.write_metadata(
                        session, replace(metadata, dates=dates), durable=metadata.pinned
                    )

    def make_room(self, size: int, least: int) -> int:
        """Evict towards `size` free bytes, if at least `least` can be had. Gives what is free."""
        if (free := self._free()) < size:
            self._evict(size - free, least - free)
        return min(size, self._free() // DISK_BLOCK * DISK_BLOCK)

    def count_other_bytes(self, change: int) -> None:
        self._other_bytes = (self._other_bytes or 0) + change

    def index(self, fingerprint: str) -> SessionIndex:
        if fingerprint not in self._indexes:
            self._indexes[fingerprint] = SessionIndex(self.state / SESSIONS / fingerprint)
            self.count_other_bytes(DISK_BLOCK)
        return self._indexes[fingerprint]

    def index_of(self, session: str) -> SessionIndex:
        for index in self._indexes.values():
            if index.has(session):
                return index
        raise NotFoundError(
            f"There is no session {session[:40]!r}. `keepwarm sessions` lists them."
        )

    def sessions(self) -> list[Session]:
        with self.transaction():
            found = [s.describe(id_) for s in self._indexes.values() for id_ in s.sessions()]
        return sorted(found, key=lambda session: -session.last_used)

    def pin(self, session: str, pinned: bool) -> Session:
        with self.transaction():
            index = self.index_of(session)
            metadata = replace(index.metadata.get(session, SessionMetadata()), pinned=pinned)
            try:
                index.write_metadata(session, metadata, durable=True)
            except OSError as error:
                raise StateError(f"Could not write to {self.state}: {error.strerror}.") from error
            return index.describe(session)

    def delete(self, session: str) -> None:
        with self.transaction():
            (index := self.index_of(session)).delete(session, room=self._free())
            self.changed(index)

    def delete_all(self) -> None:
        with self.transaction():
            for index in self._indexes.values():
                for root in [s for s in index.segments.values() if s.parent == ROOT]:
                    index.remove(root)
            for lease in self._leases:
                lease.listener(None)

    def tidy(self, expire_after: float | None) -> None:
        """Apply the expiry, and a cap that has shrunk."""
        with self.transaction():
            oldest = time.time() - expire_after if expire_after else 0
            for index in self._indexes.values():
                for session in index.sessions():
                    pinned = index.metadata.get(session, SessionMetadata()).pinned
                    if index.has(session) and index.used_at(session) < oldest and not pinned:
                        self.delete(session)
            self.make_room(0, least=self._free())

    def changed(self, index: SessionIndex) -> None:
        """Have the shelf's workers list it afresh, and empty their memory."""
        index.removed = []
        self._tell(index, None)

    def usage(self) -> DiskUsage:
        with self.transaction():
            return DiskUsage(self._used(), self.cap(), self._written)

    def cap(self) -> int:
        if self._cap is not None:
            return self._cap
        return min(LARGEST_DEFAULT_CAP, (shutil.disk_usage(self.state).free + self._used()) // 4)

    def sync(self, path: Path) -> None:
        """Get a file to the disk, without anyone waiting for it."""
        self._syncer.submit(disk.sync, path)

    def close(self) -> None:
        self._syncer.shutdown()

    def _scan(self) -> None:
        self._other_bytes = 0
        (self.state / SESSIONS).mkdir(mode=0o700, exist_ok=True)
        for folder, subfolders, listed in os.walk(self.state):
            self.count_other_bytes(DISK_BLOCK)
            if Path(folder) == self.state / SESSIONS:
                for fingerprint in [name for name in subfolders if FINGERPRINT.fullmatch(name)]:
                    self.index(fingerprint)
                    subfolders.remove(fingerprint)
            for file in listed:
                with suppress(FileNotFoundError):
                    self.count_other_bytes(on_disk(Path(folder, file).lstat().st_size))
        self.make_room(0, least=self._free())

    def _used(self) -> int:
        return (self._other_bytes or 0) + sum(index.used for index in self._indexes.values())

    def _free(self) -> int:
        promised = sum(lease.granted for lease in self._leases)
        return self.cap() - SMALL_FILES - self._used() - promised

    def _take_in(self, lease: WriterLease, index: SessionIndex, name: str | None) -> None:
        claim, lease.claim, lease.granted = lease.claim, None, 0
        if name and (entry := names.parse(name)):
            path = index.folder / name
            index.add(entry, stat := path.stat())
            self._written += stat.st_size
            self.sync(path)
            if isinstance(entry, Checkpoint):
                index.thin(entry)
            else:
                lease.holding = replace(lease.holding, running=[*lease.holding.running, entry.id])
        if claim:
            index.drop_metadata_if_empty(claim.session.id)

    def _evict(self, size: int, least: int) -> None:
        busy = {tip for lease in self._leases for tip in lease.holding.running}
        busy |= {lease.claim.parent for lease in self._leases if lease.claim}
        in_memory = {tip for lease in self._leases for tip in lease.holding.idle}

        def rank(node: tuple[SessionIndex, str]) -> Rank | None:
            index, segment = node[0], node[0].segments[node[1]]
            metadata = index.metadata.get(segment.session, SessionMetadata())
            if metadata.pinned or segment.id in busy:
                return None
            # A chat that is still in memory has not yet had its chance to be reused.
            worthy = metadata.reused or segment.id in in_memory
            return worthy, index.last_used.get(segment.session, 0), index.written_at[segment.id]

        parents = {
            (index, segment.id): (index, segment.parent)
            for index in self._indexes.values()
            for segment in index.segments.values()
        }
        victims, freed = [], 0
        for index, victim in eviction_order(parents, rank):
            victims.append((index, index.segments[victim]))
            if (freed := freed + index.size(index.segments[victim])) >= size:
                break
        if freed >= least:
            for index, segment in victims:
                index.remove(segment)

    def _announce(self) -> None:
        for index in self._indexes.values():
            if index.removed:
                self._tell(index, index.removed)
                index.removed = []

    def _tell(self, index: SessionIndex, removed: list[str] | None) -> None:
        for lease in self._leases:
            if lease.fingerprint == index.folder.name:
                lease.listener(removed)
