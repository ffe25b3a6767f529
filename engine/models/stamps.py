"""Tell whether a file has changed, without reading it."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import xxhash


class Stamp(NamedTuple):
    """All zero where there is no file. A program can set a file's mtime, but not its ctime."""

    inode: tuple[int, int] = (0, 0)  # with its device
    mode: int = 0
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0


def stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return Stamp()
    inode = status.st_dev, status.st_ino
    return Stamp(inode, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def files_stamp(files: Iterable[Path]) -> str:
    """One key for a model's files. It leaves out the device, whose number a reboot may change."""
    facts = [(s.inode[1], s.size, s.modified_ns, s.changed_ns) for s in map(stamp, files)]
    return xxhash.xxh3_128_hexdigest(repr(facts).encode())
