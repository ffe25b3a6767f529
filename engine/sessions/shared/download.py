"""Finding a chat in the store, and copying its rows into the state folder, every byte checked."""

import io
from collections.abc import Callable
from dataclasses import replace

from keepwarm.engine.ipc.messages import Found
from keepwarm.engine.ipc.quota import Fetch, Look
from keepwarm.engine.sessions.format import container, disk, segment_file
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError, Reader
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint, Segment, new_id, prefix_hashes
from keepwarm.engine.sessions.format.segment_file import SegmentFile
from keepwarm.engine.sessions.manager.archive import store
from keepwarm.engine.sessions.manager.leases import WriterLease
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared import layout
from keepwarm.engine.sessions.shared.layout import ROWS, TURNS, Chat, Item, Manifest, Piece
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import ONE_PAGE, Link, in_parallel

MOST_TRIED = 3  # manifests, or checkpoints, if the best are missing or damaged


def look_up(
    link: Link, ledger: Ledger, storage: StorageManager, lease: WriterLease, look: Look
) -> Found:
    """Two listings at once, and then one object, whatever the store's size."""
    home = ledger.home(look.session, lease.model)
    folders = [f"{home.folder}{TURNS}/", *(f"{TURNS}/{key}/" for key in look.keys[1:2])]
    items = {item for listed in in_parallel(link.items, folders) for item in listed}

    def rank(item: Item) -> tuple[object, ...]:
        is_own = item.home.session == look.session
        return is_own, *(item.key == key for key in look.keys), item.rest

    living = (item for item in items if not ledger.is_closed(item.home))
    for item in sorted(living, key=rank, reverse=True)[:MOST_TRIED]:
        if manifest := read_manifest(link, item):
            with storage.transaction():
                if not ledger.is_closed(item.home):
                    keep_notes(storage, lease, item.home.session, manifest)
            pieces = Chat(lease.folder.path.name, manifest.tokens).pieces(manifest.pieces)
            return Found(look.number, item.home.folder, manifest.tokens, [p.key for p in pieces])
    return Found(look.number)


def read_manifest(link: Link, item: Item) -> Manifest | None:
    if (data := link.get(item.path, layout.LARGEST_TEXT)) is None:
        return None
    try:
        if not item.rest.endswith(item.seal(data)):
            raise ValueError("a checksum does not match")
        return Manifest.decode(data, item.home.session)
    except ValueError as error:
        link.found_damaged(item.path, error)
        return None


def keep_notes(storage: StorageManager, lease: WriterLease, session: str, found: Manifest) -> None:
    """The worker needs the chat's transcript to render the same prompt."""
    size = 2 * disk.DISK_BLOCK
    if session not in lease.folder.index.metadata and storage.make_room(size, size) >= size:
        metadata = replace(found.metadata, model=lease.model, pinned=False, tip=None)
        lease.folder.write_metadata(session, metadata)
    for name, data in found.transcripts.items():
        storage.transcripts.put(name, data)


class Download:
    """The chat's end comes first, because its request may be prefilling from the other end."""

    def __init__(self, link: Link, storage: StorageManager, lease: WriterLease, asked: Fetch):
        self._link, self._storage, self._lease, self._asked = link, storage, lease, asked
        self._chat = Chat(lease.folder.path.name, asked.tokens)
        self.is_wanted = True

    def run(self, arrived: Callable[[int], None]) -> bool:
        """Tells of the tokens that need no prefill now, as they come. Whether all have."""
        asked, chat = self._asked, self._chat
        if asked.pieces:
            pieces = sorted(filter(None, map(Piece.of, asked.pieces)))
        else:
            pieces = chat.pieces(self._link.keys(f"{ROWS}/{chat.digest(chat.length)}/", ONE_PAGE))
        end, state = self._last_state(pieces) if asked.needs_checkpoint else (chat.length, None)
        parts = self._plan(pieces, end)
        missing = end - asked.start - sum(segment.length for segment, _ in parts)
        if state is not None:
            holder = parts[-1][0] if parts else self._holder(end)
            if not (holder and holder.holds(end)) or (parts and not self._copy(parts.pop())):
                return False
            checkpoint = Checkpoint(holder.id, end)
            chunks = container.encode_blob(
                disk.identity(self._lease.folder.path, checkpoint), state
            )
            store(self._lease, asked.session, checkpoint, list(chunks))
            arrived(end - max(holder.start, asked.resumable))
        for count, (segment, _) in zip(
            in_parallel(self._copy, reversed(parts)), reversed(parts), strict=True
        ):
            missing += segment.length - count
            arrived(count)
        return end > asked.resumable and missing <= 0

    def _last_state(self, pieces: list[Piece]) -> tuple[int, memoryview | None]:
        with self._storage.transaction():
            most = self._storage.cap()
        useful = range(self._asked.resumable + 1, self._chat.length + 1)
        for piece in [p for p in reversed(pieces) if p.is_checkpoint and p.end in useful][
            :MOST_TRIED
        ]:
            if (data := self._link.get(piece.key, most)) is not None:
                try:
                    return piece.end, Reader(io.BytesIO(data), piece.name, len(data)).blob()
                except (DamagedError, NewerFormatError) as error:
                    self._link.found_damaged(piece.key, error)
        return 0, None

    def _plan(self, pieces: list[Piece], end: int) -> list[tuple[Segment, Piece]]:
        """Each hangs on the one before. Until that has come, it is found by its prefix."""
        asked, parts = self._asked, []
        tokens, parent = self._chat.tokens(0, end), asked.parent or ROOT
        ranges = list(layout.cover(pieces, asked.start, end))
        prefixes = prefix_hashes(tokens, [start for start, *_ in ranges])
        for (start, stop, piece), prefix in zip(ranges, prefixes, strict=True):
            fields = start, stop - start, tokens[start], asked.session.id, prefix
            segment = Segment(new_id(), parent, *fields)
            parts += [(segment, piece)] if piece else []
            parent = segment.id
        return parts

    def _holder(self, position: int) -> Segment | None:
        """Of rows that are in the state folder already."""
        with self._storage.transaction():
            index = self._lease.folder.index
            tip = index.segments.get(self._asked.parent)
            path = index.path(tip, self._asked.start) if tip else []
        return next((s for s, end in path if s.start < position <= end), None)

    def _copy(self, part: tuple[Segment, Piece]) -> int:
        """How many tokens it has stored: all or none."""
        (segment, piece), row_size = part, self._asked.row_size
        size = segment_file.size_of(piece.end - piece.start, row_size)
        if not self.is_wanted or (data := self._link.get(piece.key, size)) is None:
            return 0
        tokens, first = self._chat.tokens(segment.start, segment.end), segment.start - piece.start
        rows = memoryview(bytearray(segment.length * row_size))
        try:
            file = SegmentFile(io.BytesIO(data), piece.name)
            if (
                file.row_size != row_size
                or file.tokens()[first : first + segment.length] != tokens
                or file.read_rows(first, segment.length, rows) < segment.length
            ):
                raise DamagedError("a checksum does not match")
        except (DamagedError, NewerFormatError) as error:
            self._link.found_damaged(piece.key, error)
            return 0
        identity = disk.identity(self._lease.folder.path, segment)
        store(
            self._lease, self._asked.session, segment, segment_file.encode(identity, tokens, rows)
        )
        return segment.length
