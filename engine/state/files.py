"""Read and write the state folder's files. Each is private, and appears whole or not at all."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

TEMPORARY_SUFFIX = ".tmp"

Data = bytes | bytearray | memoryview


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def temporary_suffix(pid: int) -> str:
    return f".{pid}{TEMPORARY_SUFFIX}"


def write_atomically(path: Path, chunks: Iterable[Data], *, durable: bool = False) -> None:
    """The page cache outlives a kill, so only `durable` waits for the disk."""
    temporary = path.with_name(f"{path.name}.{os.urandom(4).hex()}{temporary_suffix(os.getpid())}")
    try:
        with open(temporary, "xb", opener=open_private) as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def write_json(path: Path, fields: Mapping[str, object], *, durable: bool = False) -> None:
    write_atomically(path, [json.dumps(fields).encode()], durable=durable)


def read_json(path: Path) -> object:
    """None if the file is missing, unreadable or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
