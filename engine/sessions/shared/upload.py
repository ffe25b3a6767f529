"""Putting a turn in the store. What is there already is seen in a listing, so a retry is free."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keepwarm.engine.ipc.quota import Turn
from keepwarm.engine.sessions.format import container, disk, segment_file
from keepwarm.engine.sessions.format.container import DamagedError
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.names import Checkpoint, Segment, pack_tokens
from keepwarm.engine.sessions.manager.archive import newest_transcripts, tokens_along
from keepwarm.engine.sessions.manager.eviction import surplus_checkpoints
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared import layout
from keepwarm.engine.sessions.shared.layout import OPENINGS, ROWS, TURNS, Chat, Home, Item, Piece
from keepwarm.engine.sessions.shared.ledger import now
from keepwarm.engine.sessions.shared.link import Link, in_parallel


class Local(NamedTuple):
    """A path in the state folder, and what goes with it."""

    folder: Path
    path: list[tuple[Segment, int]]
    checkpoints: dict[int, Checkpoint]  # by position
    metadata: SessionMetadata
    transcripts: dict[str, bytes]

    def rows(self, start: int, end: int, row_size: int) -> memoryview:
        rows = memoryview(bytearray((end - start) * row_size))
        for segment, leaves_at in self.path:
            first = max(start, segment.start)
            if (count := min(end, leaves_at) - first) > 0:
                with disk.open_segment(self.folder, segment) as file:
                    into = rows[(first - start) * row_size :]
                    if file.read_rows(first - segment.start, count, into) < count:
                        raise DamagedError("a checksum does not match")
        return rows


def local_path(
    storage: StorageManager, folder: SessionFolder, session: str, tip: tuple[str, int] | None
) -> Local | None:
    """Up to `tip`, or else the session's last. None if the beginning of it is not stored."""
    with storage.transaction():
        if not (index := folder.index).has(session):
            return None
        is_held = tip and tip[1] and index.holds(*tip)
        end = (index.segments[tip[0]], tip[1]) if tip and is_held else index.tip(session)
        path, transcripts = index.path(*end), {}
        for file in newest_transcripts(storage, session):
            with suppress(FileNotFoundError):
                transcripts[file.name] = file.read_bytes()
        checkpoints = {
            c.position: c for s, end in path for c in index.checkpoints(s) if c.position <= end
        }
        metadata = replace(index.metadata_of(session), tip=None, pinned=False, reused=True)
    return (
        None if path[0][0].start else Local(folder.path, path, checkpoints, metadata, transcripts)
    )


def upload(link: Link, home: Home, turn: Turn, local: Local) -> None:
    """Raises DamagedError if its files have gone since. The manifest is written last."""
    tokens, row_size = tokens_along(local.folder, local.path)
    chat, keys = Chat(local.folder.name, pack_tokens(tokens)), link.keys(home.folder)
    opening = opening_of(chat, turn, keys)
    shared = f"{ROWS}/{chat.digest(opening)}/"
    if opening:
        if (mark := Item(home, OPENINGS, chat.digest(opening), f"{opening}")).path not in keys:
            link.put_item(mark)
        keys += link.keys(shared)

    def named(start: int, end: int) -> Piece:
        folder = shared if end <= opening else f"{home.folder}{ROWS}/"
        return Piece(start, end, chat.digest(end), folder)

    present, wanted = chat.pieces(keys), list[Piece]()
    step = max(1, segment_file.FILE_SIZE // max(1, row_size))
    for part in (0, opening), (opening, chat.length):
        for start, end, piece in layout.cover(present, *part):
            cuts = range(start, end, step)
            wanted += [piece] if piece else [named(at, min(end, at + step)) for at in cuts]
    states = {p: named(p, p) for p in sorted(local.checkpoints)}
    states |= {piece.end: piece for piece in present if piece.is_checkpoint}
    surplus = [states.pop(p) for p in surplus_checkpoints([p for p in states if p > opening])]
    wanted += states.values()

    def put(piece: Piece) -> None:
        if piece.is_checkpoint:
            state = disk.read_checkpoint(local.folder, local.checkpoints[piece.end])
            link.put(piece.key, list(container.encode_blob(piece.name, state)))
        else:
            rows, own = (
                local.rows(piece.start, piece.end, row_size),
                tokens[piece.start : piece.end],
            )
            link.put(piece.key, segment_file.encode(piece.name, own, rows))

    list(in_parallel(put, sorted({*wanted} - {*present})))
    pieces = sorted(piece.key for piece in wanted)
    data = layout.Manifest(chat.packed, pieces, local.metadata, local.transcripts).encode()
    seal = (item := Item(home, TURNS, turn.key)).seal(data)
    if same := next((key for key in keys if key.endswith(seal)), None):
        item = Item.of(same) or item
        link.put(item.pointer)  # which a kill may have left out
    else:
        link.put_item(item._replace(rest=f"{now()}-{seal}"), data)
    link.objects.delete(piece.key for piece in surplus if piece in present)


def opening_of(chat: Chat, turn: Turn, keys: list[str]) -> int:
    """The one that the session has used before, or else the turn's."""
    marks = [item for item in filter(None, map(Item.of, keys)) if item.kind == OPENINGS]
    known = (int(m.rest) for m in marks if m.rest.isdigit() and chat.digest(int(m.rest)) == m.key)
    opening = next(known, turn.opening)
    return opening if opening <= chat.length else 0
