"""Private files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keepwarm.engine.sessions.format.container import DamagedError, Reader
from keepwarm.engine.sessions.format.names import Entry

DISK_BLOCK = 4096


def on_disk(size: int) -> int:
    return -(-size // DISK_BLOCK) * DISK_BLOCK


def sync(path: Path) -> None:
    for target in (path, path.parent):
        with suppress(OSError):  # it may have been evicted since
            descriptor = os.open(target, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def identity(fingerprint: str, entry: Entry) -> str:
    return f"{fingerprint}/{entry.identity}"


class DamagedEntryError(DamagedError):
    def __init__(self, entry: Entry, cause: Exception) -> None:
        super().__init__(f"{entry.name}: {cause}")
        self.entry = entry


@contextmanager
def reading(folder: Path, entry: Entry) -> Iterator[Reader]:
    """A fingerprint's folder bears its name. Missing, unreadable and damaged are all one."""
    try:
        with (folder / entry.name).open("rb") as file:
            yield Reader(file, identity(folder.name, entry), os.fstat(file.fileno()).st_size)
    except (OSError, DamagedError) as error:
        raise DamagedEntryError(entry, error) from error
