"""Read and write the state folder's files. Each is private, and appears whole or not at all."""

import errno
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

TEMPORARY_SUFFIX = ".tmp"

Data = bytes | bytearray | memoryview


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def temporary_suffix(pid: int) -> str:
    return f".{pid}{TEMPORARY_SUFFIX}"


def write_atomically(path: Path, chunks: Iterable[Data], *, durable: bool = False) -> int:
    """Gives the size. The page cache outlives a kill, so only `durable` waits for the disk."""
    temporary = path.with_name(f"{path.name}.{os.urandom(4).hex()}{temporary_suffix(os.getpid())}")
    try:
        with open(temporary, "xb", opener=open_private) as file:
            file.writelines(chunks)
            size = file.tell()
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    return size


def write_json(path: Path, fields: Mapping[str, object], *, durable: bool = False) -> int:
    return write_atomically(path, [json.dumps(fields).encode()], durable=durable)


def read_json(path: Path, *, absent: type[OSError] = OSError) -> object:
    """None if the file is damaged, or fails with an error that counts as `absent`."""
    try:
        return json.loads(path.read_bytes())
    except (absent, ValueError, RecursionError):
        return None


def sync(path: Path) -> None:
    """Wait for a file or a folder to reach the disk."""
    with suppress(OSError):  # it may have been evicted since
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
