"""Small documents that the server keeps beside the sessions, and that outlive their eviction."""

import time
import zlib
from itertools import takewhile
from pathlib import Path

import xxhash

from keepwarm.engine.sessions.format import disk
from keepwarm.engine.sessions.manager.storage import RECORDS, StorageManager
from keepwarm.engine.state import files
from keepwarm.engine.state.files import TEMPORARY_SUFFIX
from keepwarm.engine.types.errors import StateError

SHARE_OF_CAP = 4  # past a quarter of it, the oldest go


class BlobStore:
    """Stored with zlib, whose checksum makes a damaged record a missing one."""

    def __init__(self, storage: StorageManager) -> None:
        self._storage, self._folder = storage, storage.state / RECORDS
        self._sizes: dict[Path, int] | None = None  # oldest first
        self._used = 0

    def put(self, key: str, data: bytes) -> None:
        packed, path = zlib.compress(data, 1), self._path(key)
        size = disk.on_disk(len(packed))
        with self._storage.transaction():
            sizes, most = self._index(), self._storage.cap() // SHARE_OF_CAP
            while size <= most < self._used + size:
                self._remove(next(iter(sizes)))
            if size > most or self._storage.make_room(size, size) < size:
                raise StateError("The disk cap leaves no room to store this. Raise max_disk.")
            files.write_atomically(path, [packed])
            self._count(path, size)
            self._storage.unsynced.append(path)

    def get(self, key: str) -> bytes | None:
        try:
            return zlib.decompress(self._path(key).read_bytes())
        except (OSError, zlib.error):
            return None

    def delete(self, key: str) -> bool:
        with self._storage.transaction():
            if known := self._path(key) in self._index():
                self._remove(self._path(key))
            return known

    def clear(self) -> None:
        with self._storage.transaction():
            for path in list(self._index()):
                self._remove(path)

    def expire(self, age: float) -> None:
        with self._storage.transaction():
            oldest = time.time() - age
            for path in list(takewhile(lambda p: p.stat().st_mtime < oldest, self._index())):
                self._remove(path)

    def _path(self, key: str) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(key.encode(errors="replace"))

    def _index(self) -> dict[Path, int]:
        if self._sizes is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            stats = sorted((path.stat().st_mtime, path) for path in self._folder.iterdir())
            self._sizes = {path: disk.on_disk(path.stat().st_size) for _, path in stats}
            self._used = sum(self._sizes.values())
            for temporary in self._folder.glob(f"*{TEMPORARY_SUFFIX}"):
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
