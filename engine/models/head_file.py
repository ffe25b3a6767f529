"""An approximate head on disk: a header, the arrays of `fit`, and a checksum of both.

Anything wrong with the file, or another version of it, only leaves the exact head.
"""

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

import xxhash

from keepwarm.engine.state.files import write_atomically

MAGIC = b"keepwarm head 1\n"
HEADER = struct.Struct("<16sIIIQ28x")  # a cache line, so that the arrays are aligned
CHECKSUM_SIZE = 16

DIRECTIONS, BLOCK, PANEL_ROWS = 16, 64, 8  # as in kernels/head_*.h
HALF, FLOAT = 2, 4


class Facts(NamedTuple):
    shortlist: int  # tokens that are scored exactly
    depth: int  # the check found this many of the likeliest tokens among them
    shard: int  # the model's file that holds the exact head
    offset: int  # of the exact head in that file


def path_of(folder: Path, weights_digest: str) -> Path:
    return folder / f"{weights_digest}.head"


def size_of(vocabulary: int, width: int) -> int:
    """Near enough, in bytes."""
    return vocabulary * (width // 4 + HALF * (1 + DIRECTIONS))


def write(path: Path, facts: Facts, arrays: memoryview) -> None:
    header = HEADER.pack(MAGIC, *facts)
    checksum = start_checksum(path)
    checksum.update(header)
    checksum.update(arrays)
    write_atomically(path, [header, arrays, checksum.digest()])


def read(path: Path) -> tuple[Facts, memoryview] | None:
    try:
        with path.open("rb") as file:
            # Nothing writes to it, but ctypes takes the address only of what could be written.
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        magic, *facts = HEADER.unpack_from(content)
    except (OSError, ValueError, struct.error):
        return None
    checksum = start_checksum(path)
    checksum.update(content[:-CHECKSUM_SIZE])
    if magic != MAGIC or checksum.digest() != content[-CHECKSUM_SIZE:]:
        return None
    return Facts(*facts), content[HEADER.size : -CHECKSUM_SIZE]


def start_checksum(path: Path) -> xxhash.xxh3_128:
    """With the name, so that another model's head cannot pass for this one's."""
    return xxhash.xxh3_128(path.name.encode())
