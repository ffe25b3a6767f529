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
from keepwarm.engine.sessions.format.metadata import Note
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint
from keepwarm.engine.sessions.manager.eviction import Rank, eviction_order
from keepwarm.engine.sessions.manager.index import Shelf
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
class Account:
    """One writer's standing with the ledger: its `Quota`."""

    ledger: "Ledger"
    fingerprint: str
    model: str
    listener: Listener = lambda _: None
    claim: Claim | None = None
    granted: int = 0
    holding: Holding = field(default_factory=lambda: Holding((), ()))

    def reserve(self, claim: Claim) -> int:
        return self.ledger.reserve(self, claim)

    def tell(self, notice: Notice) -> None:
        self.ledger.hear(self, notice)


class Ledger:
    def __init__(self, state: Path, cap: int | None) -> None:
        self.state, self._cap = state, cap
        self._lock = threading.RLock()
        self._shelves: dict[str, Shelf] = {}
        self._accounts: list[Account] = []
        self._unshelved: int | None = None  # bytes of everything else; None until the scan
        self._written = 0
        self._syncer = ThreadPoolExecutor(1, "keepwarm-sync")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The folder is read at first need, and so stays off the way to the first token."""
        with self._lock:
            try:
                if self._unshelved is None:
                    self._scan()
                yield
            finally:
                self._announce()

    def open(self, fingerprint: str, model: str, listener: Listener = lambda _: None) -> Account:
        with self._lock:
            self._accounts.append(account := Account(self, fingerprint, model, listener))
        return account

    def settle(self, account: Account, dead_writer: int | None = None) -> None:
        """Close an account. A writer that died in mid-claim left a draft, or an unreported file."""
        with self._lock:
            self._accounts.remove(account)
            if account.claim and dead_writer:
                shelf = self.shelf(account.fingerprint)
                for draft in shelf.folder.glob(f"*{disk.draft_suffix(dead_writer)}"):
                    draft.unlink()
                shelf.adopt()
                shelf.drop_note_if_empty(account.claim.session.id)

    def reserve(self, account: Account, claim: Claim) -> int:
        with suppress(OSError), self.transaction():
            shelf, session = self.shelf(account.fingerprint), claim.session
            if not shelf.holds(claim.parent, claim.position):
                return 0
            account.claim = claim
            extra = 0 if session.id in shelf.notes else 2 * DISK_BLOCK  # a note, and a folder
            if claim.disk_full:
                self._evict(claim.size, least=0)
            room = self.make_room(on_disk(claim.size) + extra, on_disk(claim.least) + extra) - extra
            if room < claim.least:
                account.claim = None
                return 0
            account.granted = room
            if session.id not in shelf.notes:
                with suppress(OSError):  # the writer will meet the same error, and explain it
                    shelf.write_note(session.id, Note(session.label, account.model))
            return min(room, claim.size)
        return 0

    def hear(self, account: Account, notice: Notice) -> None:
        if isinstance(notice, Holding):
            account.holding = notice
            return
        with suppress(OSError), self.transaction():
            shelf = self.shelf(account.fingerprint)
            match notice:
                case Published(name):
                    self._take_in(account, shelf, name)
                case Damaged(name) if entry := names.parse(name):
                    shelf.remove(entry)
                case Used(session, reused) if note := shelf.notes.get(session):
                    shelf.touch(session)
                    if (
                        now := replace(note, reused=note.reused or reused, model=account.model)
                    ) != note:
                        shelf.write_note(session, now, durable=note.pinned)
                case Anchored(session, position) if note := shelf.notes.get(session):
                    shelf.write_note(session, replace(note, anchor=position), durable=note.pinned)
                case Dated(session, reply, when) if note := shelf.notes.get(session):
                    dates = dict([*note.dates.items(), (reply, when)][-MOST_DATES:])
                    shelf.write_note(session, replace(note, dates=dates), durable=note.pinned)

    def make_room(self, size: int, least: int) -> int:
        """Evict towards `size` free bytes, if at least `least` can be had. Gives what is free."""
        if (free := self._free()) < size:
            self._evict(size - free, least - free)
        return min(size, self._free() // DISK_BLOCK * DISK_BLOCK)

    def count_unshelved(self, change: int) -> None:
        self._unshelved = (self._unshelved or 0) + change

    def shelf(self, fingerprint: str) -> Shelf:
        if fingerprint not in self._shelves:
            self._shelves[fingerprint] = Shelf(self.state / SESSIONS / fingerprint)
            self.count_unshelved(DISK_BLOCK)
        return self._shelves[fingerprint]

    def shelf_of(self, session: str) -> Shelf:
        for shelf in self._shelves.values():
            if shelf.has(session):
                return shelf
        raise NotFoundError(
            f"There is no session {session[:40]!r}. `keepwarm sessions` lists them."
        )

    def sessions(self) -> list[Session]:
        with self.transaction():
            found = [s.describe(id_) for s in self._shelves.values() for id_ in s.sessions()]
        return sorted(found, key=lambda session: -session.last_used)

    def pin(self, session: str, pinned: bool) -> Session:
        with self.transaction():
            shelf = self.shelf_of(session)
            note = replace(shelf.notes.get(session, Note()), pinned=pinned)
            try:
                shelf.write_note(session, note, durable=True)
            except OSError as error:
                raise StateError(f"Could not write to {self.state}: {error.strerror}.") from error
            return shelf.describe(session)

    def delete(self, session: str) -> None:
        with self.transaction():
            (shelf := self.shelf_of(session)).delete(session, room=self._free())
            self.changed(shelf)

    def delete_all(self) -> None:
        with self.transaction():
            for shelf in self._shelves.values():
                for root in [s for s in shelf.segments.values() if s.parent == ROOT]:
                    shelf.remove(root)
            for account in self._accounts:
                account.listener(None)

    def tidy(self, expire_after: float | None) -> None:
        """Apply the expiry, and a cap that has shrunk."""
        with self.transaction():
            oldest = time.time() - expire_after if expire_after else 0
            for shelf in self._shelves.values():
                for session in shelf.sessions():
                    pinned = shelf.notes.get(session, Note()).pinned
                    if shelf.has(session) and shelf.used_at(session) < oldest and not pinned:
                        self.delete(session)
            self.make_room(0, least=self._free())

    def changed(self, shelf: Shelf) -> None:
        """Have the shelf's workers list it afresh, and empty their memory."""
        shelf.removed = []
        self._tell(shelf, None)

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
        self._unshelved = 0
        (self.state / SESSIONS).mkdir(mode=0o700, exist_ok=True)
        for folder, subfolders, files in os.walk(self.state):
            self.count_unshelved(DISK_BLOCK)
            if Path(folder) == self.state / SESSIONS:
                for fingerprint in [name for name in subfolders if FINGERPRINT.fullmatch(name)]:
                    self.shelf(fingerprint)
                    subfolders.remove(fingerprint)
            for file in files:
                with suppress(FileNotFoundError):
                    self.count_unshelved(on_disk(Path(folder, file).lstat().st_size))
        self.make_room(0, least=self._free())

    def _used(self) -> int:
        return (self._unshelved or 0) + sum(shelf.used for shelf in self._shelves.values())

    def _free(self) -> int:
        promised = sum(account.granted for account in self._accounts)
        return self.cap() - SMALL_FILES - self._used() - promised

    def _take_in(self, account: Account, shelf: Shelf, name: str | None) -> None:
        claim, account.claim, account.granted = account.claim, None, 0
        if name and (entry := names.parse(name)):
            path = shelf.folder / name
            shelf.add(entry, stat := path.stat())
            self._written += stat.st_size
            self.sync(path)
            if isinstance(entry, Checkpoint):
                shelf.thin(entry)
            else:
                account.holding = replace(
                    account.holding, running=[*account.holding.running, entry.id]
                )
        if claim:
            shelf.drop_note_if_empty(claim.session.id)

    def _evict(self, size: int, least: int) -> None:
        busy = {tip for account in self._accounts for tip in account.holding.running}
        busy |= {account.claim.parent for account in self._accounts if account.claim}
        in_memory = {tip for account in self._accounts for tip in account.holding.idle}

        def rank(node: tuple[Shelf, str]) -> Rank | None:
            shelf, segment = node[0], node[0].segments[node[1]]
            note = shelf.notes.get(segment.session, Note())
            if note.pinned or segment.id in busy:
                return None
            # A chat that is still in memory has not yet had its chance to be reused.
            worthy = note.reused or segment.id in in_memory
            return worthy, shelf.last_used.get(segment.session, 0), shelf.written_at[segment.id]

        parents = {
            (shelf, segment.id): (shelf, segment.parent)
            for shelf in self._shelves.values()
            for segment in shelf.segments.values()
        }
        victims, freed = [], 0
        for shelf, victim in eviction_order(parents, rank):
            victims.append((shelf, shelf.segments[victim]))
            if (freed := freed + shelf.size(shelf.segments[victim])) >= size:
                break
        if freed >= least:
            for shelf, segment in victims:
                shelf.remove(segment)

    def _announce(self) -> None:
        for shelf in self._shelves.values():
            if shelf.removed:
                self._tell(shelf, shelf.removed)
                shelf.removed = []

    def _tell(self, shelf: Shelf, removed: list[str] | None) -> None:
        for account in self._accounts:
            if account.fingerprint == shelf.folder.name:
                account.listener(removed)
