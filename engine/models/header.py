"""Read a GGUF file's header quickly, in bounded time and memory, without touching its weights."""

import ctypes
import math
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from keepwarm.engine.hardware.libraries import load_headers_library

MAGIC = b"GGUF"
MAX_HEADER = 64 << 20  # four times that of the largest vocabulary in use
MAX_KEYS = 4096
MAX_TENSORS = 65536
MAX_DIMENSIONS = 4
LONG = 1024  # bytes of a string, or items of an array

STRING, ARRAY = 8, 9
NUMBER_FORMATS = dict(enumerate("BbHhIif?")) | dict(enumerate("Qqd", 10))

CHUNK = 256 << 10

skip_in_chunk = load_headers_library().skip_strings
skip_in_chunk.argtypes = ctypes.c_char_p, ctypes.c_uint64, ctypes.POINTER(ctypes.c_uint64)
skip_in_chunk.restype = ctypes.c_uint64


class HeaderError(Exception):
    """Why a file is not a sound GGUF, as the end of a sentence that starts with its name."""


@dataclass(frozen=True)
class Unread:
    """Stands for a long string or array that was stepped over."""

    length: int
    offset: int = field(default=0, compare=False)  # of a string's bytes


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    type: int
    offset: int  # from the start of the weights

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    size: int  # with its padding, so the weights start here


def read_header(path: Path, whole: bool = False) -> Header:
    """Unless `whole`, long values and arrays of strings come back as `Unread`."""
    with path.open("rb") as file:
        return Reader(file, whole).header()


class Reader:
    def __init__(self, file: BinaryIO, whole: bool) -> None:
        self.file = file
        self.whole = whole
        self.file_size = os.fstat(file.fileno()).st_size

    def header(self) -> Header:
        if self.file.read(len(MAGIC)) != MAGIC:
            raise HeaderError("is not a GGUF file")
        version = self.number("I")
        if version not in (2, 3):
            raise HeaderError(f"has GGUF version {version}, and only 2 and 3 can be read")
        tensor_count = self.count("Q", MAX_TENSORS, "tensors")
        key_count = self.count("Q", MAX_KEYS, "keys")
        metadata = {self.name(): self.value(self.number("I")) for _ in range(key_count)}
        tensors = {self.name(): self.tensor() for _ in range(tensor_count)}
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise HeaderError("has a damaged header (its alignment is not a positive number)")
        end = self.file.tell()
        return Header(metadata, tensors, end + -end % alignment)

    def tensor(self) -> Tensor:
        dimensions = self.count("I", MAX_DIMENSIONS, "dimensions in a tensor")
        *shape, kind, offset = self.numbers(f"{dimensions}QIQ")
        return Tensor(tuple(shape), kind, offset)

    def value(self, kind: int) -> Any:
        if kind == ARRAY:
            return self.array(self.number("I"), self.number("Q"))
        if kind != STRING:
            return self.number(number_format(kind))
        length = self.number("Q")
        if self.whole or length <= LONG:
            return self.text(length)
        self.skip(length)
        return Unread(length, self.file.tell() - length)

    def array(self, kind: int, length: int) -> list[Any] | Unread:
        least_size = length * struct.calcsize("Q" if kind == STRING else number_format(kind))
        self.expect(least_size)
        if kind == STRING:
            if self.whole:
                return [self.value(STRING) for _ in range(length)]
            self.skip_strings(length)
        elif self.whole or length <= LONG:
            return list(self.numbers(f"{length}{number_format(kind)}"))
        else:
            self.skip(least_size)
        return Unread(length)

    def skip_strings(self, count: int) -> None:
        left = ctypes.c_uint64(count)
        while left:
            self.expect(8)
            if len(chunk := self.file.read(CHUNK)) < 8:
                raise HeaderError("changed while it was being read")
            self.skip(skip_in_chunk(chunk, len(chunk), left) - len(chunk))

    def name(self) -> str:
        return self.text(self.count("Q", LONG, "bytes in a name"))

    def text(self, length: int) -> str:
        return self.take(length).decode(errors="replace")

    def count(self, layout: str, limit: int, what: str) -> int:
        count: int = self.number(layout)
        if count > limit:
            raise HeaderError(f"has a damaged header ({count} {what}, and the limit is {limit})")
        return count

    def number(self, layout: str) -> Any:
        return self.numbers(layout)[0]

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def take(self, size: int) -> bytes:
        self.expect(size)
        data = self.file.read(size)
        if len(data) < size:
            raise HeaderError("changed while it was being read")
        return data

    def skip(self, size: int) -> None:
        self.expect(size)
        self.file.seek(size, os.SEEK_CUR)

    def expect(self, size: int) -> None:
        end = self.file.tell() + size
        if end > MAX_HEADER:
            raise HeaderError(f"has a damaged header (it claims over {MAX_HEADER >> 20} MiB)")
        if end > self.file_size:
            raise HeaderError("is cut short inside its header")


def number_format(kind: int) -> str:
    if kind not in NUMBER_FORMATS:
        raise HeaderError(f"has a damaged header (a value of unknown type {kind})")
    return NUMBER_FORMATS[kind]
