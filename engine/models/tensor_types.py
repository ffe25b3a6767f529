"""ggml's tensor types and llama.cpp's mixes of them, as this build has them.

The gguf package knows them too, but it imports numpy, and may be of another version.
"""

import ctypes
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from keepwarm.engine.hardware.libraries import library_folder, load_headers_library


class TensorType(NamedTuple):
    name: str
    block: int  # elements
    block_size: int  # bytes

    def size(self, elements: int) -> int:
        return elements * self.block_size // self.block


def tensor_types() -> Iterator[tuple[int, TensorType]]:
    look_up = load_headers_library().tensor_type
    look_up.restype = ctypes.c_char_p
    block, size = ctypes.c_int64(), ctypes.c_int64()
    for number in count():
        if not (name := look_up(number, ctypes.byref(block), ctypes.byref(size))):
            return
        if block:
            yield number, TensorType(name.decode().upper(), block.value, size.value)


def mixes() -> dict[int, str]:
    """By `general.file_type`. A file of any other type is named for its commonest tensor type."""
    members = (library_folder().parent / "mixes.txt").read_text()
    return {int(number): name for name, number in re.findall(r"MOSTLY_(\w+) += (\d+)", members)}


TENSOR_TYPES, MIXES = dict(tensor_types()), mixes()
