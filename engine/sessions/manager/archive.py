"""A session as one file, to carry to another device: its latest branch, and nothing beside it."""

import json
import os
import re
import shutil
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import xxhash

from keepwarm.engine.ipc.quota import Claim, Hold, Holding, Published, Tag
from keepwarm.engine.sessions.format import container, disk, segment_file, side_files
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError, Reader
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.names import (
    FINGERPRINT,
    ID,
    ROOT,
    Checkpoint,
    Entry,
    Segment,
    pack_tokens,
)
from keepwarm.engine.sessions.manager.leases import WriterLease
from keepwarm.engine.sessions.manager.sessions import Sessions
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.state import files
from keepwarm.engine.state.files import Data
from keepwarm.engine.types.errors import InvalidRequestError, StateError
from keepwarm.engine.types.status import Session

LARGEST_MANIFEST, MOST_TRANSCRIPTS = 1 << 24, 4
REPAIR = "Continue its chat once, which stores them again, and then export it."


@dataclass(frozen=True)
class Manifest:
    fingerprint: str
    session: str
    transcripts: dict[str, bytes]  # by key; the chat needs them to be rendered as it was
    metadata: SessionMetadata
    checkpoints: list[int]

    @property
    def tag(self) -> Tag:
        return Tag(self.session, self.metadata.label)

    def encode(self) -> bytes:
        fields = {"fingerprint": self.fingerprint, "session": self.session}
        rest = {"note": self.metadata.to_json(), "checkpoints": self.checkpoints}
        packed = {key: b64encode(data).decode() for key, data in self.transcripts.items()}
        return json.dumps(fields | rest | {"transcripts": packed}).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        match fields := json.loads(data):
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
                transcripts = transcripts_in(fields.get("transcripts", {}))
                described = SessionMetadata.from_json(metadata)
                return cls(fingerprint, session, transcripts, described, checkpoints)
        raise ValueError("its description is not valid")


def transcripts_in(packed: object) -> dict[str, bytes]:
    if isinstance(packed, dict) and all(
        re.fullmatch(r"[0-9a-f-]{1,200}", key) and isinstance(text, str)
        for key, text in packed.items()
    ):
        return {key: b64decode(text) for key, text in packed.items()}
    raise ValueError("its transcripts are not valid")


def newest_transcripts(storage: StorageManager, session: str) -> list[Path]:
    """Those that go with it to another machine. One of them is its last turn's."""
    own = [path for path in storage.transcripts.paths() if side_files.is_of(session, path)]
    return own[-MOST_TRANSCRIPTS:]


def transcripts_to_export(storage: StorageManager, session: str) -> dict[str, bytes]:
    found = {}
    for path in newest_transcripts(storage, session):
        with suppress(OSError):
            if path.stat().st_size < LARGEST_MANIFEST // (2 * MOST_TRANSCRIPTS):
                found[path.stem] = path.read_bytes()
    return found


def export_session(storage: StorageManager, session: str) -> Iterator[bytes]:
    with storage.transaction():
        folder, session = Sessions(storage).find(session)
        index, path = folder.index, folder.index.path(*folder.index.tip(session))
        checkpoints = [c for s, end in path for c in index.checkpoints(s) if c.position <= end]
        positions = [checkpoint.position for checkpoint in checkpoints]
        metadata = replace(index.metadata_of(session), tip=None)
        transcripts = transcripts_to_export(storage, session)
        manifest = Manifest(folder.path.name, session, transcripts, metadata, positions)
    if lost := path[0][0].start:
        raise StateError(f"The session lacks tokens before token {lost}. {REPAIR}")

    def chunks() -> Iterator[Data]:
        tokens, row_size = tokens_along(folder.path, path)
        blocks = regroup(rows_along(folder.path, path), len(tokens), row_size)
        yield from container.encode_blob("manifest", manifest.encode())
        yield from container.encode(f"{manifest.fingerprint}/rows", tokens, row_size, blocks)
        for checkpoint in checkpoints:
            identity = f"{manifest.fingerprint}/{checkpoint.position}"
            yield from container.encode_blob(
                identity, disk.read_checkpoint(folder.path, checkpoint)
            )

    def guarded() -> Iterator[bytes]:
        lease = storage.open(manifest.fingerprint, manifest.metadata.model)
        lease.tell(Holding([Hold(session, path[-1][0].id, path[-1][1])], [session]))
        try:
            yield from map(bytes, chunks())
        except DamagedError as error:
            raise StateError(f"Some of the session's tokens are damaged. {REPAIR}") from error
        except disk.UNREADABLE as error:
            raise StateError(f"The session cannot be exported: {error}.") from error
        finally:
            storage.close_lease(lease)

    return guarded()


def tokens_along(folder: Path, path: list[tuple[Segment, int]]) -> tuple[list[int], int]:
    """And the size of a row."""
    tokens: list[int] = []
    for segment, end in path:
        with disk.open_segment(folder, segment) as file:
            tokens += file.tokens()[: end - segment.start]
        if len(tokens) < end:
            raise DamagedError("a checksum does not match")
    return tokens, file.row_size


def rows_along(folder: Path, path: list[tuple[Segment, int]]) -> Iterator[Data]:
    for segment, end in path:
        with disk.open_segment(folder, segment) as file:
            for first, count in container.spans(end - segment.start, file.row_size):
                rows = memoryview(bytearray(count * file.row_size))
                if file.read_rows(first, count, rows) < count:
                    raise DamagedError("a checksum does not match")
                yield rows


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
    """What it will take on disk, at most."""
    size = 0
    try:
        for position, reader in unpack(file)[1]:
            if position:
                size += disk.on_disk(reader.size)
            for _, count, _ in reader.blocks():
                if not position:
                    size += disk.on_disk(segment_file.size_of(count, reader.row_size))
    except (DamagedError, NewerFormatError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"This file cannot be imported: {error}.") from error
    return size


def take_in(storage: StorageManager, file: BinaryIO, size: int) -> Session:
    manifest, parts = unpack(file)
    lease, session = storage.open(manifest.fingerprint, manifest.metadata.model), manifest.session
    folder, needed = lease.folder, size + 3 * disk.DISK_BLOCK
    try:
        with storage.transaction():
            if storage.make_room(needed, needed) < needed:
                raise StateError(
                    f"The session takes {size:,} bytes, and the disk cap of {storage.cap():,} "
                    "leaves no room for it. Raise max_disk, or delete pinned sessions."
                )
        segments = list(store_rows(storage, lease, manifest, next(parts)[1]))
        for position, state in parts:
            holder = next(segment for segment in segments if segment.holds(position))
            checkpoint = Checkpoint(holder.id, position)
            chunks = container.encode_blob(disk.identity(folder.path, checkpoint), state.blob())
            store(lease, manifest.tag, checkpoint, list(chunks))
        with storage.transaction():
            if not folder.index.has(session):
                raise StateError("The session was deleted while it was being imported.")
            for key, data in manifest.transcripts.items():
                storage.transcripts.put(side_files.name_of(key, session), data)
            pinned = manifest.metadata.pinned or folder.index.metadata_of(session).pinned
            folder.write_metadata(
                session, replace(manifest.metadata, pinned=pinned, reused=True, tip=None)
            )
            folder.touch(session)
            if storage.shared:
                storage.shared.stored(folder, manifest.tag, None)
            return folder.index.describe(session)
    finally:
        storage.close_lease(lease)


def store_rows(
    storage: StorageManager, lease: WriterLease, manifest: Manifest, reader: Reader
) -> Iterator[Segment]:
    """Ids come from the content, so that a second import replaces the files of the first."""
    parent, start, rows = ROOT, 0, bytearray()
    for first, count, block in reader.blocks():
        rows += block
        if len(rows) < segment_file.FILE_SIZE and first + count < len(reader.tokens):
            continue
        segment = Segment.of(parent, reader.tokens, start, first + count, manifest.session)
        tokens = reader.tokens[start : segment.end]
        content = f"{manifest.session}{parent}".encode() + pack_tokens(tokens)
        named = segment._replace(id=xxhash.xxh3_64_hexdigest(content))
        with storage.transaction():
            if lease.folder.index.segments.get(named.id, named) == named:  # or it has been cut
                segment = named
        identity = disk.identity(lease.folder.path, segment)
        store(lease, manifest.tag, segment, segment_file.encode(identity, tokens, memoryview(rows)))
        yield segment
        parent, start, rows = segment.id, segment.end, bytearray()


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


def store(lease: WriterLease, tag: Tag, entry: Entry, chunks: Sequence[Data]) -> None:
    parent, position = entry if isinstance(entry, Checkpoint) else (entry.parent, entry.start)
    size = sum(map(len, chunks))
    granted = lease.reserve(Claim(entry.name, tag, parent, position, size, size)).result()
    if granted.size < size:
        raise StateError(f"The session could not be stored: {granted.refusal}.")
    published = Published(entry.name)
    try:
        disk.make_folder(lease.folder.path)
        files.write_atomically(lease.folder.path / entry.name, chunks)
        published = Published(entry.name, entry.name, size)
    finally:
        lease.tell(published)
