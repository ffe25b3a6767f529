"""The one owner of what is stored: the cap and eviction, across all models.

Nothing is written before room for it has been made, so the folder never passes its cap.
Writers' messages are queued, and handled by a thread of its own or by the next transaction. So
the thread that delivers replies never waits for the disk.
"""

import heapq
import logging
import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from keepwarm.engine.ipc.messages import FilesChanged
from keepwarm.engine.ipc.quota import DISK_FULL, NO_ROOM, Hold
from keepwarm.engine.sessions.format import side_files
from keepwarm.engine.sessions.format.disk import DISK_BLOCK, on_disk
from keepwarm.engine.sessions.format.names import FINGERPRINT, Entry
from keepwarm.engine.sessions.manager import eviction
from keepwarm.engine.sessions.manager.capped_folder import CappedFolder
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.leases import Listener, Shared, WriterLease
from keepwarm.engine.sessions.manager.records import Records
from keepwarm.engine.state import files
from keepwarm.engine.types.errors import StateError
from keepwarm.engine.types.status import DiskUsage

log = logging.getLogger("keepwarm.engine")

SESSIONS = "sessions"
LARGEST_DEFAULT_CAP = 32 * 10**9
SMALL_FILES = 6 * DISK_BLOCK  # kept free for the state folder's JSON files
MEDIA_SHARE, TRANSCRIPTS_SHARE = 1 / 8, 1 / 32  # of the cap
MOST_UNSYNCED = 4096  # files; the kernel has long since written older ones


class StorageManager:
    def __init__(
        self,
        state: Path,
        cap: int | None,
        require_ownership: Callable[[], None] = lambda: None,
        executor: Executor | None = None,
    ) -> None:
        self.state, self._cap, self._require_ownership = state, cap, require_ownership
        self._folders: dict[str, SessionFolder] = {}  # by fingerprint
        self.unsynced: deque[Path] = deque(maxlen=MOST_UNSYNCED)
        self._leases: list[WriterLease] = []
        self._lock, self._in_transaction = threading.RLock(), False
        # One deletion at a time, so that workers hear of them in the order of their refusals.
        self.deleting = threading.Lock()
        self._tasks: deque[Callable[[], None]] = deque()
        self._executor = executor or ThreadPoolExecutor(1, "keepwarm-storage")
        self._other_bytes: int | None = None  # of all but the sessions; None until the scan
        self._default_cap = self._written = 0
        self._stuck: set[str] = set()  # sessions whose eviction has failed
        self.media = CappedFolder(self, state / side_files.MEDIA, MEDIA_SHARE)
        self.transcripts = CappedFolder(self, state / side_files.TRANSCRIPTS, TRANSCRIPTS_SHARE)
        self.records = Records(self, state)
        self.shared: Shared | None = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The folder is listed at first need, and so stays off the way to the first token."""
        with self._exclusive():
            try:
                self.scan()
                yield
            except OSError as error:
                raise StateError(f"Could not use {self.state}: {error.strerror}.") from error

    def post(self, task: Callable[[], None], *, urgent: bool = True) -> None:
        """Have a task run under the lock, after those before it."""
        self._tasks.append(task)
        if urgent:
            with suppress(RuntimeError):  # after `close`, the next transaction runs it
                self._executor.submit(self._run_tasks)

    def open(
        self, fingerprint: str, model: str, listener: Listener = lambda _: None
    ) -> WriterLease:
        lease = WriterLease(self, self.folder(fingerprint), model, listener)
        self.post(partial(self._leases.append, lease), urgent=False)
        return lease

    def close_lease(self, lease: WriterLease, dead_writer: int | None = None) -> None:
        """A writer that died during a write left a temporary file, or an unreported one."""
        with self._exclusive():
            self._leases.remove(lease)
            if lease.grants and dead_writer:
                lease.folder.abandoned.append(files.temporary_suffix(dead_writer))

    def leases(self, folder: SessionFolder) -> list[WriterLease]:
        return [lease for lease in self._leases if lease.folder is folder]

    def holds(self, folder: SessionFolder) -> list[Hold]:
        return [hold for lease in self.leases(folder) for hold in lease.holds()]

    def running(self) -> set[str]:
        """The sessions that are being written or continued."""
        writing = {g.claim.session.id for lease in self._leases for g in lease.grants.values()}
        return writing.union(*(lease.holding.running for lease in self._leases))

    def folder(self, fingerprint: str) -> SessionFolder:
        """From any thread, without waiting."""
        new = SessionFolder(self.state / SESSIONS / fingerprint, lambda c: self._announce(new, c))
        return self._folders.setdefault(fingerprint, new)

    def folders(self) -> list[SessionFolder]:
        return list(self._folders.values())  # another thread may add one

    def published(self, writer: WriterLease, entry: Entry, size: int) -> None:
        self._written += size
        self.unsynced.append(writer.folder.path / entry.name)
        self._announce(writer.folder, FilesChanged([], [entry.name]), but=writer)

    def drop_side_files(self) -> None:
        """Those whose session has gone: the user could no longer find them to delete."""
        kept = {session for folder in self.folders() for session in folder.index.sessions()}
        for side in self.media, self.transcripts:
            side.remove(lambda path: side_files.session_of(path) not in kept)

    def make_room(self, size: int, least: int, *, disk_full: bool = False) -> int:
        """Evict towards `size` free bytes, if at least `least` can be had. Gives what is free."""
        free = self._free()
        if disk_full:
            if not self._can_evict(size):  # so the write would only fail again
                return 0
            log.warning("The disk is full, so old sessions make room for a new turn.")
            self._evict(max(size, size - free))
        elif free < size and (least <= max(free, 0) or self._can_evict(least - free)):
            self._evict(size - free)
        return min(size, self._free() // DISK_BLOCK * DISK_BLOCK)

    def why_no_room(self, size: int) -> str:
        full = self._cap is None and shutil.disk_usage(self.state).free < SMALL_FILES + 4 * size
        return DISK_FULL if full else NO_ROOM

    def count_other_bytes(self, change: int) -> None:
        self._other_bytes = (self._other_bytes or 0) + change

    def usage(self) -> DiskUsage:
        with self.transaction():
            return DiskUsage(self._used(), self.cap(), self._written)

    def cap(self) -> int:
        """The default never falls, or other programs could evict sessions by filling the disk."""
        if self._cap is not None:
            return self._cap
        free, used = shutil.disk_usage(self.state).free, self._used()
        self._default_cap = max(self._default_cap or used + SMALL_FILES, (free + used) // 4)
        return min(LARGEST_DEFAULT_CAP, self._default_cap)

    def sync_when_quiet(self, closing: threading.Event) -> None:
        """Get new files to the disk. A flush can stall other writes, so not during a reply.

        Until then they are in the page cache, which outlives a kill.
        """
        while self.unsynced and not (closing.is_set() or any(w.is_busy for w in self._leases)):
            files.sync(self.unsynced.popleft())

    def close(self) -> None:
        self._executor.shutdown()
        self._run_tasks()

    def scan(self) -> None:
        """Learn what is not known yet. After an error, the next call goes on."""
        if self._other_bytes is None:
            self._require_ownership()
            size = self._size_beside_sessions(self.state)
            self._other_bytes = size + DISK_BLOCK * (not (self.state / SESSIONS).exists())
        for folder in self.folders():
            folder.refresh()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            if self._in_transaction:
                yield
                return
            self._in_transaction = True
            try:
                while self._tasks:
                    try:
                        self._tasks.popleft()()
                    except OSError as error:
                        log.warning("Could not update %s: %s", self.state, error.strerror)
                yield
            finally:
                self._in_transaction = False

    def _run_tasks(self) -> None:
        with self._exclusive():
            pass

    def _size_beside_sessions(self, folder: Path) -> int:
        size = DISK_BLOCK
        with os.scandir(folder) as listing:
            for file in listing:
                with suppress(FileNotFoundError, PermissionError):
                    if folder == self.state / SESSIONS and FINGERPRINT.fullmatch(file.name):
                        self.folder(file.name)
                    elif file.is_dir(follow_symlinks=Path(file) == self.state / SESSIONS):
                        size += self._size_beside_sessions(Path(file))
                    else:
                        size += on_disk(file.stat(follow_symlinks=False).st_size)
        return size

    def _used(self) -> int:
        sessions = (DISK_BLOCK + folder.index.used for folder in self.folders())
        return (self._other_bytes or 0) + sum(sessions)

    def _free(self) -> int:
        promised = sum(grant.size for lease in self._leases for grant in lease.grants.values())
        return self.cap() - SMALL_FILES - self._used() - promised

    def _can_evict(self, size: int) -> bool:
        return size <= sum(f.index.evictable_size(self.holds(f)) for f in self.folders())

    def _evict(self, size: int) -> None:
        """Whole sessions or, of the last, its ends."""
        goal = self._used() - size
        for folder, session in self._eviction_order():
            holds = self.holds(folder)
            try:
                folder.index.set_tip(session, None)
                for segment in folder.index.owned(session):
                    if self._used() <= goal:
                        return
                    folder.release(segment, holds)
                folder.drop_metadata_if_unused(session)
                for side in () if folder.index.has(session) else (self.media, self.transcripts):
                    side.remove(partial(side_files.is_of, session))
            except OSError:
                # The error may pass, so a better session does not go instead. Not the first time.
                if session not in self._stuck:
                    self._stuck.add(session)
                    raise
            if self._used() <= goal:
                return

    def _eviction_order(self) -> Iterator[tuple[SessionFolder, str]]:
        running, ranked = self.running(), []
        in_memory = {session for lease in self._leases for session in lease.holding.idle}
        for number, folder in enumerate(folders := self.folders()):
            for session in folder.index.sessions():
                if not (metadata := folder.index.metadata_of(session)).pinned:
                    proven = metadata.reused or session in in_memory
                    used_at = folder.index.used_at(session)
                    rank = eviction.rank(used_at, proven=proven, running=session in running)
                    ranked.append((rank, number, session))
        heapq.heapify(ranked)
        while ranked:
            _, number, session = heapq.heappop(ranked)
            yield folders[number], session

    def _announce(
        self, folder: SessionFolder, changes: FilesChanged, but: WriterLease | None = None
    ) -> None:
        for lease in self.leases(folder):
            if lease is not but:
                lease.listener(changes)
