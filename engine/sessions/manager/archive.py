"""A session as one file, to carry to another device: its latest branch, and nothing beside it."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

from keepwarm.engine.ipc.quota import Claim, Holding, Published, Tag
from keepwarm.engine.sessions.format import container, disk
from keepwarm.engine.sessions.format.container import DamagedError, Data, Reader
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.names import ID, ROOT, Checkpoint, Entry, Segment
from keepwarm.engine.sessions.manager.storage import FINGERPRINT, StorageManager, WriterLease
from keepwarm.engine.state import files
from keepwarm.engine.types.errors import InvalidRequestError, StateError
from keepwarm.engine.types.status import Session

LARGEST_MANIFEST = 1 << 16


@dataclass(frozen=True)
class Manifest:
    fingerprint: str
    session: str
    metadata: SessionMetadata
    checkpoints: list[int]

    def encode(self) -> bytes:
        fields = {"fingerprint": self.fingerprint, "session": self.session}
        rest = {"note": self.metadata.to_json(), "checkpoints": self.checkpoints}
        return json.dumps(fields | rest).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        match json.loads(data):
            case {
                "fingerprint": str(fingerprint),
                "session": str(session),
                "note": metadata,
                "checkpoints": list(checkpoints),
            } if (
                FINGERPRINT.fullmatch(fingerprint)
                and re.fullmatch(ID, session)
                and all(type(position) is int for position in checkpoints)
            ):
                return cls(fingerprint, session, SessionMetadata.from_json(metadata), checkpoints)
        raise ValueError("its description is not valid")


def export_session(storage: StorageManager, session: str) -> Iterator[bytes]:
    with storage.transaction():
        index = storage.index_of(session)
        path = index.path(index.tip(session))
        checkpoints = [c for s, end in path for c in index.checkpoints(s) if c.position <= end]
        metadata = replace(index.metadata.get(session, SessionMetadata()), pinned=False)
    manifest = Manifest(index.folder.name, session, metadata, [c.position for c in checkpoints])

    def rows() -> Iterator[Data]:
        for segment, end in path:
            with disk.reading(index.folder, segment) as reader:
                for first, _, block in reader.blocks():
                    yield block[: max(0, end - segment.start - first) * reader.row_size]

    def chunks() -> Iterator[Data]:
        tokens: list[int] = []
        for segment, end in path:
            with disk.reading(index.folder, segment) as reader:
                tokens += reader.tokens[: end - segment.start]
        blocks = regroup(rows(), len(tokens), reader.row_size)
        yield from container.encode_blob("manifest", manifest.encode())
        yield from container.encode(f"{manifest.fingerprint}/rows", tokens, reader.row_size, blocks)
        for checkpoint in checkpoints:
            with disk.reading(index.folder, checkpoint) as reader:
                identity = f"{manifest.fingerprint}/{checkpoint.position}"
                yield from container.encode_blob(identity, reader.blob())

    def guarded() -> Iterator[bytes]:
        lease = storage.open(manifest.fingerprint, metadata.model)
        lease.tell(Holding([path[-1][0].id], ()))
        try:
            yield from map(bytes, chunks())
        except DamagedError as error:
            raise StateError(f"The session cannot be exported: {error}.") from error
        finally:
            storage.settle(lease)

    return guarded()


def regroup(rows: Iterable[Data], count: int, row_size: int) -> Iterator[Data]:
    source, pending = iter(rows), bytearray()
    for _, length in container.spans(count, row_size):
        while len(pending) < length * row_size:
            pending += next(source)
        yield pending[: length * row_size]
        del pending[: length * row_size]


def import_session(storage: StorageManager, file: BinaryIO) -> Session:
    """The file is checked to its end before anything is evicted to make room for it."""
    try:
        if file.seekable():
            return take_in(storage, file, checked_size(file))
        with tempfile.TemporaryFile(dir=storage.state) as copy:
            shutil.copyfileobj(file, copy)
            return take_in(storage, copy, checked_size(copy))
    except OSError as error:
        raise StateError(f"Could not write to {storage.state}: {error.strerror}.") from error


def checked_size(file: BinaryIO) -> int:
    size = 0
    try:
        for _, reader in unpack(file)[1]:
            size += disk.on_disk(reader.size)
            for _ in reader.blocks():
                pass
    except (DamagedError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"This file cannot be imported: {error}.") from error
    return size


def take_in(storage: StorageManager, file: BinaryIO, size: int) -> Session:
    manifest, parts = unpack(file)
    lease = storage.open(manifest.fingerprint, manifest.metadata.model)
    try:
        with storage.transaction():
            index = storage.index(manifest.fingerprint)
            needed = size + 3 * disk.DISK_BLOCK
            if storage.make_room(needed, needed) < needed:
                raise StateError(
                    f"The session takes {size:,} bytes, and the disk cap of {storage.cap():,} "
                    "leaves no room for it. Raise max_disk, or delete pinned sessions."
                )
        _, rows = next(parts)
        segment = Segment.of(ROOT, 0, rows.tokens, manifest.session)
        while index.segments.get(segment.id, segment) != segment:  # imported before, and since cut
            segment = segment._replace(id=os.urandom(8).hex())
        store(lease, manifest, segment, rows)
        for position, state in parts:
            store(lease, manifest, Checkpoint(segment.id, position), state)
        with storage.transaction():
            pinned = index.metadata.get(manifest.session, SessionMetadata()).pinned
            index.write_metadata(
                manifest.session, replace(manifest.metadata, pinned=pinned, reused=True)
            )
            storage.changed(index)
            return index.describe(manifest.session)
    finally:
        storage.settle(lease, os.getpid())


def unpack(file: BinaryIO) -> tuple[Manifest, Iterator[tuple[int, Reader]]]:
    """The rows, then each checkpoint with its position. Read each to its end before the next."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    manifest = Manifest.decode(bytes(Reader(file, "manifest", min(end, LARGEST_MANIFEST)).blob()))

    def parts() -> Iterator[tuple[int, Reader]]:
        rows = Reader(file, f"{manifest.fingerprint}/rows", end - file.tell())
        if not 0 <= min(rows.tokens) <= max(rows.tokens) < 10**9:
            raise DamagedError("it holds a token that no model has")
        yield 0, rows
        for position in manifest.checkpoints:
            if not 0 < position <= len(rows.tokens):
                raise DamagedError("a checkpoint lies outside its conversation")
            yield position, Reader(file, f"{manifest.fingerprint}/{position}", end - file.tell())
        if file.tell() != end:
            raise DamagedError("something follows its end")

    return manifest, parts()


def store(lease: WriterLease, manifest: Manifest, entry: Entry, reader: Reader) -> None:
    parent, position = entry if isinstance(entry, Checkpoint) else (ROOT, 0)
    tag = Tag(manifest.session, manifest.metadata.label)
    if not lease.reserve(Claim(tag, parent, position, reader.size, reader.size)):
        raise StateError("Other sessions took the room for this one. Import it again.")
    identity, blocks = disk.identity(manifest.fingerprint, entry), (b for *_, b in reader.blocks())
    path = lease.storage.index(manifest.fingerprint).folder / entry.name
    files.write_atomically(path, container.encode(identity, reader.tokens, reader.row_size, blocks))
    lease.tell(Published(entry.name))
