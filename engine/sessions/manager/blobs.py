"""Small documents that the server keeps beside the sessions, and that outlive their eviction."""

import zlib

import xxhash

from keepwarm.engine.sessions.manager.capped_folder import CappedFolder
from keepwarm.engine.sessions.manager.storage import RECORDS, StorageManager
from keepwarm.engine.types.errors import StateError

SHARE_OF_CAP = 1 / 4


class BlobStore:
    """Stored with zlib, whose checksum makes a damaged record a missing one."""

    def __init__(self, storage: StorageManager) -> None:
        self._folder = CappedFolder(storage, storage.state / RECORDS, SHARE_OF_CAP)

    def put(self, key: str, data: bytes) -> None:
        if not self._folder.put(name_of(key), zlib.compress(data, 1)):
            raise StateError("The disk cap leaves no room to store this. Raise max_disk.")

    def get(self, key: str) -> bytes | None:
        try:
            return zlib.decompress((self._folder.path / name_of(key)).read_bytes())
        except (OSError, zlib.error):
            return None

    def delete(self, key: str) -> bool:
        name = name_of(key)
        return self._folder.remove(lambda path: path.name == name)

    def clear(self) -> None:
        self._folder.remove(lambda _: True)

    def expire(self, age: float) -> None:
        self._folder.expire(age)


def name_of(key: str) -> str:
    return xxhash.xxh3_128_hexdigest(key.encode(errors="replace"))
