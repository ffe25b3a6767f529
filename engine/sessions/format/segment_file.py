"""A segment's bytes, in format 2: every token and every row has a checksum of its own.

So damage is confined to the rows from there on, and a file can be shortened in place, which needs
no free disk. Format 1's segments are read too. docs/reference/session-format.md has both layouts.
"""

import ctypes
import os
import struct
from array import array
from itertools import takewhile
from typing import BinaryIO

import xxhash

from keepwarm.engine.hardware.libraries import library_folder
from keepwarm.engine.sessions.format import container
from keepwarm.engine.sessions.format.container import (
    CHECKSUM_SIZE,
    HEADER,
    MAGIC,
    TOKEN_SIZE,
    DamagedError,
    NewerFormatError,
)
from keepwarm.engine.sessions.format.names import pack_tokens

VERSION = 2
TABLES = TOKEN_SIZE + 2 * CHECKSUM_SIZE  # bytes for each row, beside the row itself
FILE_SIZE = 8 << 20  # of rows, at which a new segment begins
ERASED = -1  # in place of the tokens that a format 1 segment has been shortened by

library = ctypes.CDLL(str(library_folder() / "libkeepwarm-checksums.so"))
library.checksums.argtypes = [ctypes.c_void_p, *[ctypes.c_uint64] * 3, ctypes.c_void_p]
library.checksums.restype = None


def size_of(count: int, row_size: int) -> int:
    return HEADER.size + count * (TABLES + row_size)


def rows_that_fit(size: int, row_size: int) -> int:
    return max(0, size - HEADER.size) // (TABLES + row_size)


def checksums(items: memoryview, count: int, subject: str, first: int = 0) -> bytes:
    """Bound to the file and the place, so that sound bytes in the wrong spot fail too."""
    result = ctypes.create_string_buffer(count * CHECKSUM_SIZE)
    data = (ctypes.c_char * len(items)).from_buffer(items)
    seed = xxhash.xxh3_64_intdigest(subject.encode()) + first
    library.checksums(data, len(items) // max(1, count), count, seed, result)
    return result.raw


def count_agreeing(found: bytes, stored: bytes) -> int:
    """Checksums, up to the first that differs."""
    if found == stored:
        return len(found) // CHECKSUM_SIZE
    same = takewhile(lambda pair: pair[0] == pair[1], zip(found, stored, strict=False))
    return sum(1 for _ in same) // CHECKSUM_SIZE


def before_erased(tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(ERASED)] if ERASED in tokens else tokens


def encode(identity: str, tokens: list[int], rows: memoryview) -> list[bytes | memoryview]:
    count, packed = len(tokens), pack_tokens(tokens)
    tables = [
        HEADER.pack(VERSION, MAGIC, count, len(rows) // count),
        packed,
        checksums(memoryview(bytearray(packed)), count, f"{identity}/tokens"),
        checksums(rows, count, f"{identity}/rows"),
    ]
    return [b"".join(tables), rows]


class SegmentFile:
    """Gives what is sound up to the first fault. Raises DamagedError if its header is not."""

    def __init__(self, file: BinaryIO, identity: str) -> None:
        self._file, self._identity = file, identity
        self._size = file.seek(0, os.SEEK_END)
        try:
            head: tuple[int, bytes, int, int] = HEADER.unpack(self._read(0, HEADER.size))
        except struct.error:
            raise DamagedError("it is cut short") from None
        self.version, magic, self._count, self.row_size = head
        if magic != MAGIC or not self.version:
            raise DamagedError("it is not a keepwarm session file")
        if self.version > VERSION:
            raise NewerFormatError(self.version, VERSION)
        self._rows_at = HEADER.size + self._count * TABLES

    def tokens(self) -> list[int]:
        if self.version == container.VERSION:
            head = self._read(0, HEADER.size + self._count * TOKEN_SIZE + CHECKSUM_SIZE)
            if head != self._format_1_head(packed := head[HEADER.size : -CHECKSUM_SIZE]):
                raise DamagedError("a checksum does not match")
            return before_erased(array("i", packed).tolist())
        if self._rows_at > self._size:
            raise DamagedError("it is cut short")
        count = self._count
        if self.row_size:
            count = min(count, (self._size - self._rows_at) // self.row_size)
        table = memoryview(bytearray(self._read(HEADER.size, count * TOKEN_SIZE)))
        stored = self._read(HEADER.size + self._count * TOKEN_SIZE, count * CHECKSUM_SIZE)
        sound = count_agreeing(checksums(table, count, f"{self._identity}/tokens"), stored)
        return array("i", table[: sound * TOKEN_SIZE].tobytes()).tolist()

    def read_rows(self, first: int, count: int, into: memoryview) -> int:
        """How many of them were sound."""
        if self.version == container.VERSION:
            return self._read_blocks(first, count, into)
        at = HEADER.size + self._count * (TOKEN_SIZE + CHECKSUM_SIZE) + first * CHECKSUM_SIZE
        stored, rows = self._read(at, count * CHECKSUM_SIZE), into[: count * self.row_size]
        self._file.seek(self._rows_at + first * self.row_size)
        if (size := self._file.readinto(rows)) < len(rows):  # type: ignore[attr-defined]
            count = size // self.row_size
        found = checksums(rows[: count * self.row_size], count, f"{self._identity}/rows", first)
        return count_agreeing(found, stored)

    def shorten(self, length: int) -> None:
        """Drop the later rows, and erase their tokens. The header's count stays."""
        if len(tokens := self.tokens()) < length:
            raise DamagedError("a checksum does not match")
        if self.version == container.VERSION:
            self._shorten_blocks(tokens[:length])
        else:
            self._file.truncate(self._rows_at + length * self.row_size)
            table = HEADER.size
            for width in TOKEN_SIZE, CHECKSUM_SIZE, CHECKSUM_SIZE:
                self._write(table + length * width, bytes((self._count - length) * width))
                table += self._count * width

    def _shorten_blocks(self, tokens: list[int]) -> None:
        """The last block keeps its size, with zeros for the rows that go."""
        index, last = divmod(len(tokens) - 1, container.rows_in_block(self.row_size))
        if (block := self._read_block(index)) is None:
            raise DamagedError("a checksum does not match")
        kept = bytes(block[: (last + 1) * self.row_size]).ljust(len(block), b"\0")
        kept += container.checksum(kept, self._identity, 1 + index)
        self._file.truncate(self._block_at(index) + len(kept))
        # The tokens first: they tell a reader that the zeros are no rows.
        erased = [ERASED] * (self._count - len(tokens))
        self._write(0, self._format_1_head(pack_tokens(tokens + erased)))
        self._write(self._block_at(index), kept)

    def _format_1_head(self, packed: bytes) -> bytes:
        head = HEADER.pack(container.VERSION, MAGIC, self._count, self.row_size) + packed
        return head + container.checksum(head, self._identity, 0)

    def _read_blocks(self, first: int, count: int, into: memoryview) -> int:
        row_size, step, done = self.row_size, container.rows_in_block(self.row_size), 0
        while done < count:
            index, skipped = divmod(first + done, step)
            if (block := self._read_block(index)) is None:
                break
            wanted = block[skipped * row_size :][: (count - done) * row_size]
            into[done * row_size : done * row_size + len(wanted)] = wanted
            done += min(step - skipped, count - done)
        tokens = self._read(HEADER.size + first * TOKEN_SIZE, done * TOKEN_SIZE)
        return len(before_erased(array("i", tokens).tolist()))

    def _read_block(self, index: int) -> memoryview | None:
        step = container.rows_in_block(self.row_size)
        size = max(0, min(step, self._count - index * step)) * self.row_size
        stored = memoryview(self._read(self._block_at(index), size + CHECKSUM_SIZE))
        block, checksum = stored[:-CHECKSUM_SIZE], stored[-CHECKSUM_SIZE:]
        return block if checksum == container.checksum(block, self._identity, 1 + index) else None

    def _block_at(self, index: int) -> int:
        size = container.rows_in_block(self.row_size) * self.row_size + CHECKSUM_SIZE
        return HEADER.size + self._count * TOKEN_SIZE + CHECKSUM_SIZE + index * size

    def _write(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        self._file.write(data)
        self._file.flush()

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(min(offset, self._size))
        return self._file.read(min(size, self._size))
