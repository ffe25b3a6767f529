"""A KV cache that is spread over many arrays, seen as one row of bytes for each position."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Parts = Sequence[NDArray[Any]]  # views of each layer's keys and values, with positions first


class Cache:
    def __init__(self, whole: Parts, *shorter_copies: Parts) -> None:
        self._copies = [whole, *shorter_copies]
        self._row = np.dtype([("", part.dtype, part.shape[1:]) for part in whole])
        self._fields = self._row.names or ()
        self.row_size = self._row.itemsize

    def write(self, start: int, rows: Parts) -> None:
        for copy in self._copies:
            for part, new in zip(copy, rows, strict=True):
                place = part[start : start + len(new)]
                place[:] = new[: len(place)]

    def export_rows(self, start: int, rows: memoryview) -> None:
        table = np.frombuffer(rows, self._row)
        for field, part in zip(self._fields, self._copies[0], strict=True):
            table[field] = part[start : start + len(table)]

    def import_rows(self, start: int, count: int, rows: memoryview) -> None:
        table = np.frombuffer(rows, self._row, count)
        self.write(start, [table[field] for field in self._fields])

    def wipe(self) -> None:
        for copy in self._copies:
            for part in copy:
                part.fill(0)
