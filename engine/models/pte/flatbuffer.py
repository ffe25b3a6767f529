"""Just enough of FlatBuffers to read a stranger's file: every offset is checked and counted."""

import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from keepwarm.engine.models.header import HeaderError

LONGEST_TEXT = 1024
LONGEST_LIST = 4096  # of numbers


class Buffer:
    """Tables may share their children, so a small file can describe an enormous tree."""

    def __init__(self, file: BinaryIO, most_reads: int) -> None:
        self._file, self._reads_left = file.fileno(), most_reads
        self.size = os.fstat(self._file).st_size

    def unpack(self, layout: str, at: int) -> tuple[Any, ...]:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise HeaderError("has a damaged header (it goes on far longer than any model's)")
        size = struct.calcsize("<" + layout)
        if at < 0 or len(data := os.pread(self._file, size, at)) < size:
            raise HeaderError("is cut short, or has a damaged header")
        return struct.unpack("<" + layout, data)

    def follow(self, at: int) -> int:
        return at + int(self.unpack("I", at)[0])

    def root(self) -> "Table":
        return Table(self, self.follow(0))


class Table:
    """Fields are numbered as the schema lists them. A union takes two: its type, then its value."""

    def __init__(self, buffer: Buffer, at: int) -> None:
        self._buffer, self._at = buffer, at
        self._index = at - buffer.unpack("i", at)[0]
        (self._index_size,) = buffer.unpack("H", self._index)

    def number(self, field: int, layout: str) -> Any:
        at = self._place(field)
        return self._buffer.unpack(layout, at)[0] if at else 0

    def numbers(self, field: int, layout: str) -> tuple[Any, ...]:
        start, length = self._vector(field, LONGEST_LIST)
        return self._buffer.unpack(f"{length}{layout}", start)

    def text(self, field: int) -> str:
        start, length = self._vector(field, LONGEST_TEXT)
        return str(self._buffer.unpack(f"{length}s", start)[0], errors="replace")

    def table(self, field: int) -> "Table | None":
        at = self._place(field)
        return Table(self._buffer, self._buffer.follow(at)) if at else None

    def tables(self, field: int) -> Iterator["Table"]:
        start, length = self._vector(field, self._buffer.size)
        for index in range(length):
            yield Table(self._buffer, self._buffer.follow(start + 4 * index))

    def table_at(self, field: int, index: int) -> "Table":
        start, length = self._vector(field, self._buffer.size)
        if not 0 <= index < length:
            raise HeaderError(f"has a damaged header (it refers to item {index} of {length})")
        return Table(self._buffer, self._buffer.follow(start + 4 * index))

    def _place(self, field: int) -> int:
        """Zero for a field that is left at its default."""
        slot = 4 + 2 * field
        offset = self._buffer.unpack("H", self._index + slot)[0] if slot < self._index_size else 0
        return self._at + offset if offset else 0

    def _vector(self, field: int, longest: int) -> tuple[int, int]:
        if not (at := self._place(field)):
            return 0, 0
        start = self._buffer.follow(at)
        (length,) = self._buffer.unpack("I", start)
        if length > longest:
            raise HeaderError(f"has a damaged header (a list of {length} items)")
        return start + 4, length
