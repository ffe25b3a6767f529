"""Opening the files of one fingerprint's folder, which bears its name.

Two kinds of failure are kept apart. `DamagedError`: the bytes are wrong or gone, for good.
`UNREADABLE`: they may be sound, so nothing may be deleted.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from keepwarm.engine.sessions.format import segment_file
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError, Reader
from keepwarm.engine.sessions.format.names import Checkpoint, Entry, Segment
from keepwarm.engine.sessions.format.segment_file import SegmentFile
from keepwarm.engine.state.buffers import new_buffer

DISK_BLOCK = 4096
UNREADABLE = (OSError, NewerFormatError)


def on_disk(size: int) -> int:
    return -(-size // DISK_BLOCK) * DISK_BLOCK


def make_folder(folder: Path) -> None:
    for path in folder.parent, folder:
        path.mkdir(mode=0o700, exist_ok=True)


def identity(folder: Path, entry: Entry) -> str:
    return f"{folder.name}/{entry.identity}"


def open_entry(folder: Path, entry: Entry, mode: Literal["rb", "r+b"] = "rb") -> BinaryIO:
    with suppress(FileNotFoundError):
        return (folder / entry.name).open(mode)
    # The manager may have renamed it a moment ago, or be doing so while it is looked for.
    for _ in range(2):
        for renamed in folder.glob(f"{entry.id}-*.seg") if isinstance(entry, Segment) else ():
            with suppress(FileNotFoundError):
                return renamed.open(mode)
    raise DamagedError("it is missing")


@contextmanager
def open_segment(
    folder: Path, segment: Segment, mode: Literal["rb", "r+b"] = "rb"
) -> Iterator[SegmentFile]:
    with open_entry(folder, segment, mode) as file:
        yield SegmentFile(file, identity(folder, segment))


def read_checkpoint(folder: Path, checkpoint: Checkpoint) -> memoryview:
    with open_entry(folder, checkpoint) as file:
        size = file.seek(0, 2)
        file.seek(0)
        return Reader(file, identity(folder, checkpoint), size).blob(new_buffer(size))


def sound_length(folder: Path, segment: Segment) -> int:
    """How many of its tokens and rows pass their checks."""
    try:
        with open_segment(folder, segment) as file:
            length, done = min(len(file.tokens()), segment.length), 0
            step = max(1, segment_file.FILE_SIZE // max(1, file.row_size))
            scratch = new_buffer(min(step, length) * file.row_size)
            while count := min(step, length - done):
                done += (sound := file.read_rows(done, count, scratch))
                if sound < count:
                    break
            return done
    except DamagedError:
        return 0
