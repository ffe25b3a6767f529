"""A folder beside the sessions, with a share of the disk cap. Past that, its oldest files go."""

import time
from collections.abc import Callable, MutableSequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from keepwarm.engine.sessions.format import disk
from keepwarm.engine.state import files
from keepwarm.engine.state.files import TEMPORARY_SUFFIX


class Manager(Protocol):
    @property
    def unsynced(self) -> MutableSequence[Path]: ...

    def transaction(self) -> AbstractContextManager[None]: ...

    def cap(self) -> int: ...

    def make_room(self, size: int, least: int) -> int: ...

    def count_other_bytes(self, change: int) -> None: ...


class CappedFolder:
    def __init__(self, storage: Manager, path: Path, share: float) -> None:
        self._storage, self.path, self._share = storage, path, share
        self._sizes: dict[Path, int] | None = None  # oldest first
        self._used = 0

    def put(self, name: str, data: bytes) -> bool:
        """False if there is no room."""
        path, size = self.path / name, disk.on_disk(len(data))
        with self._storage.transaction():
            sizes, most = self._index(), int(self._storage.cap() * self._share)
            while size <= most < self._used + size:
                self._remove(next(iter(sizes)))
            needed = size + disk.DISK_BLOCK * (is_new := not self.path.exists())
            if size > most or self._storage.make_room(needed, needed) < needed:
                return False
            if is_new:
                self.path.mkdir(mode=0o700)
                self._storage.count_other_bytes(disk.DISK_BLOCK)
            files.write_atomically(path, [data])
            self._count(path, size)
            self._storage.unsynced.append(path)
            return True

    def remove(self, is_doomed: Callable[[Path], bool]) -> bool:
        """Whether there was any."""
        with self._storage.transaction():
            for path in (doomed := list(filter(is_doomed, self._index()))):
                self._remove(path)
            return bool(doomed)

    def expire(self, age: float) -> None:
        oldest = time.time() - age
        self.remove(lambda path: not path.exists() or path.stat().st_mtime < oldest)

    def paths(self) -> list[Path]:
        with self._storage.transaction():
            return list(self._index())

    def _index(self) -> dict[Path, int]:
        if self._sizes is None:
            stats = sorted((path.stat().st_mtime, path) for path in self.path.glob("*"))
            self._sizes = {path: disk.on_disk(path.stat().st_size) for _, path in stats}
            self._used = sum(self._sizes.values())
            for temporary in self.path.glob(f"*{TEMPORARY_SUFFIX}"):
                self._remove(temporary)
        return self._sizes

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._count(path, 0)

    def _count(self, path: Path, size: int) -> None:
        change = size - self._index().pop(path, 0)
        if size:
            self._index()[path] = size
        self._used += change
        self._storage.count_other_bytes(change)
