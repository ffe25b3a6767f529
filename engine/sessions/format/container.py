"""Format 1, of checkpoints and exports: a header, tokens, and rows in checksummed blocks.

docs/reference/session-format.md gives it. No byte is handed on before its checksum has passed.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import xxhash

from keepwarm.engine.state.files import Data

VERSION = 1
MAGIC = b"KWS"
HEADER = struct.Struct("<B3sIQ")  # version, magic, rows, bytes in a row
CHECKSUM_SIZE = 8
TOKEN_SIZE = 4
BLOCK_SIZE = 1 << 20  # small enough to be read, checked and used while in the processor's cache


class DamagedError(Exception):
    """The bytes are not what was written."""


class NewerFormatError(Exception):
    """A later release may have written it."""

    def __init__(self, found: int, known: int) -> None:
        super().__init__(f"it has format {found}, and this keepwarm reads {known}")


def rows_in_block(row_size: int) -> int:
    return max(1, BLOCK_SIZE // max(1, row_size))


def size_of(count: int, row_size: int) -> int:
    blocks = -(-count // rows_in_block(row_size))
    return HEADER.size + count * (TOKEN_SIZE + row_size) + (1 + blocks) * CHECKSUM_SIZE


def checksum(data: Data, identity: str, index: int) -> bytes:
    """Bound to the file and the place, so that sound bytes in the wrong spot fail too."""
    return xxhash.xxh3_64_digest(data, xxhash.xxh3_64_intdigest(f"{identity}/{index}".encode()))


def spans(count: int, row_size: int) -> Iterator[tuple[int, int]]:
    """The first row and the number of rows of each block."""
    step = rows_in_block(row_size)
    return ((first, min(step, count - first)) for first in range(0, count, step))


def encode(
    identity: str, tokens: Sequence[int], row_size: int, blocks: Iterable[Data]
) -> Iterator[Data]:
    """`blocks` are cut as `spans` says."""
    head = HEADER.pack(VERSION, MAGIC, len(tokens), row_size)
    head += struct.pack(f"<{len(tokens)}i", *tokens)
    yield head + checksum(head, identity, 0)
    for index, block in enumerate(blocks, 1):
        yield block
        yield checksum(block, identity, index)


def encode_blob(identity: str, blob: Data) -> Iterator[Data]:
    return encode(identity, [0], len(blob), [blob])


class Reader:
    """Reads one container from a file in which at most `available` bytes are left."""

    def __init__(self, file: BinaryIO, identity: str, available: int) -> None:
        self._file, self._identity = file, identity
        head = file.read(HEADER.size)
        if len(head) < HEADER.size or head[1:4] != MAGIC or not head[0]:
            raise DamagedError("it is not a keepwarm session file")
        version, _, count, row_size = HEADER.unpack(head)
        if version != VERSION:
            raise NewerFormatError(version, VERSION)
        self.row_size: int = row_size
        self.size = size_of(count, row_size)
        if self.size > available or not count:
            raise DamagedError("it is cut short")
        packed = file.read(count * TOKEN_SIZE)
        self._verify(head + packed, 0)
        self.tokens: list[int] = list(struct.unpack(f"<{count}i", packed))

    def blocks(self, scratch: memoryview | None = None) -> Iterator[tuple[int, int, memoryview]]:
        """Each block's first row, number of rows and bytes. The next block overwrites them."""
        for index, (first, count) in enumerate(spans(len(self.tokens), self.row_size), 1):
            size = count * self.row_size
            if scratch is None or len(scratch) < size:
                scratch = memoryview(bytearray(size))
            self._file.readinto(block := scratch[:size])  # type: ignore[attr-defined]
            self._verify(block, index)
            yield first, count, block

    def blob(self, scratch: memoryview | None = None) -> memoryview:
        if len(self.tokens) != 1:
            raise DamagedError("it holds the wrong kind of data")
        return next(self.blocks(scratch))[2]

    def _verify(self, data: Data, index: int) -> None:
        if self._file.read(CHECKSUM_SIZE) != checksum(data, self._identity, index):
            raise DamagedError("a checksum does not match")
