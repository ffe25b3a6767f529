"""Saving. The step loop copies rows into a buffer and goes on; threads check and write them.

Invariants:
- A segment is in the catalog from the moment it is handed over, so nothing is written twice.
  Whoever needs its file waits for its write.
- A sequence has a bounded number of segments under way. Its other rows wait in the KV cache.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from keepwarm.engine.ipc.quota import DISK_FULL, Claim, Granted, Published, Quota, Tag
from keepwarm.engine.runtimes.protocol import KVCache
from keepwarm.engine.sessions.cache.buffers import BufferPool
from keepwarm.engine.sessions.cache.catalog import Catalog
from keepwarm.engine.sessions.cache.tree import ORIGIN, Point, end_of_run
from keepwarm.engine.sessions.format import container, disk, segment_file
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint, Entry, Segment
from keepwarm.engine.state import files
from keepwarm.engine.state.files import Data

Encode = Callable[[int], tuple[Entry, Iterable[Data]]]  # a file within so many bytes
Task = Callable[[Claim, Future[Granted]], None]

BACKLOG = 4  # of writes, as a multiple of what one sequence may have


class NotSavedError(Exception):
    """Its message completes "not saved: "."""

    def __init__(self, cause: str | None, written: Entry | None = None) -> None:
        super().__init__(cause)
        self.written = written  # the beginning of the segment, if there was room for that


class Snapshot(NamedTuple):
    """A checkpoint's state, in memory."""

    position: int
    state: memoryview


@dataclass(eq=False)
class Save:
    """One sequence's way to the disk."""

    sequence: int
    tokens: list[int]  # the sequence's own list, which grows, until it is finished
    session: Tag
    tip: Point = ORIGIN  # all before it is stored, or being written
    wanted: int = 0  # the position up to which rows are to be stored
    snapshots: deque[Snapshot] = field(default_factory=deque)  # to be stored, in order
    writes: set[Future[None]] = field(default_factory=set)  # unfinished ones on its path
    failure: str | None = None
    is_checked: bool = False  # whether its path has been searched for gaps
    lasting: Sequence[int] = ()  # the positions of checkpoints that are not to be thinned
    marks_end: bool = False  # whether the tree must show where it ends: see `_mark_end`

    @property
    def is_handed_over(self) -> bool:
        behind = self.tip.position < min(self.wanted, len(self.tokens)) or self.snapshots
        return bool(self.failure) or not behind


class Writer:
    """Only the step loop may call it."""

    def __init__(
        self,
        catalog: Catalog,
        kv_cache: KVCache,
        quota: Quota,
        buffers: BufferPool,
        executor: Executor,
        most_writes: int,
    ) -> None:
        self.on_written: Callable[[], None] = lambda: None  # called by the thread that wrote
        self.why_stale: Callable[[], str | None] = lambda: None
        self._catalog, self._kv_cache, self._quota = catalog, kv_cache, quota
        self._buffers, self._executor, self._most_writes = buffers, executor, most_writes
        self._row_size = kv_cache.spec.row_size
        self._writes: dict[str, tuple[Entry, Future[None]]] = {}  # by identity

    def write_of(self, entry: Entry) -> Future[None] | None:
        """If it is unfinished."""
        return found[1] if (found := self._writes.get(entry.identity)) else None

    def advance(self, save: Save, *, wait: bool = False) -> None:
        """Hand over what there is room for or, with `wait`, all that is wanted."""
        self._collect_for(save)
        while not save.is_handed_over:
            end = self._pass_stored(save)
            if save.is_handed_over:
                return
            if save.tip.position < end and self._segments_under_way(save) >= self._most_writes:
                if not wait:
                    return
                futures.wait(save.writes, return_when=futures.FIRST_COMPLETED)
                self._collect_for(save)
            elif self._buffers.is_exhausted and self._writes and not wait:
                return
            elif why := self.why_stale():
                save.failure = why
            elif save.tip.position < end:
                self._hand_over_rows(save, end)
            elif save.snapshots:
                self._hand_over_checkpoint(save, save.snapshots.popleft())

    def finish(self, save: Save, *, wait: bool = False) -> bool:
        """Hand over the rest. Whether its sequence is now free for other use."""
        self.advance(save, wait=wait)
        if save.is_handed_over and not save.is_checked:
            # Earlier ranges may have been lost, or be another sequence's writes, or follow a gap.
            save.tip, save.is_checked = ORIGIN, True
            self.advance(save, wait=wait)
        if save.is_handed_over and save.marks_end:
            self._mark_end(save)
        # Or a disk that has stalled would fill the memory with ended turns' buffers.
        has_room = wait or not save.writes or len(self._writes) <= BACKLOG * self._most_writes
        if is_free := save.is_handed_over and has_room:
            save.tokens = list(save.tokens)
        return is_free

    def is_in_place(self, save: Save) -> bool:
        """Or has failed. For one that is finished."""
        self._collect_for(save)
        if not save.writes:
            save.snapshots.clear()
            self._catalog.adopt_orphans(save.tokens)
        return not save.writes

    def collect(self, *, wait: bool = False) -> None:
        """Correct the catalog for the writes that have ended otherwise than planned."""
        for identity, (planned, write) in list(self._writes.items()):
            if wait or write.done():
                del self._writes[identity]
                try:
                    write.result()
                except NotSavedError as error:
                    self._catalog.remove(planned)
                    if error.written:
                        self._catalog.add(error.written)

    def _mark_end(self, save: Save) -> None:
        """If it ends inside a longer stored chat, store its last row again as a branch.

        Anybody's match may reach the end of a stored turn. Were this one's not to show, its sender
        could tell from the next match that the tokens were stored already.
        """
        save.marks_end, tokens = False, save.tokens[: save.tip.position]
        if save.failure or self._catalog.last_end(tokens).position == len(tokens):
            return
        save.tip = end_of_run(self._catalog.cover(tokens[:-1]))
        if save.tip.position == len(tokens) - 1:
            self._hand_over_rows(save, len(tokens))

    def _segments_under_way(self, save: Save) -> int:
        """Only these take buffers. A checkpoint's state is in memory already."""
        writes = self._writes.values()
        return sum(isinstance(entry, Segment) and write in save.writes for entry, write in writes)

    def _collect_for(self, save: Save) -> None:
        ended = [write for write in save.writes if write.done()]
        self.collect()
        for write in ended:
            save.writes.remove(write)
            if error := write.exception():
                save.failure = save.failure or str(error)

    def _pass_stored(self, save: Save) -> int:
        """Move its tip past what is stored already. Gives the end of what is missing there."""
        goal = save.snapshots[0].position if save.snapshots else min(save.wanted, len(save.tokens))
        if save.tip.position >= goal:  # a snapshot may come after later rows
            return goal
        self._catalog.retry_first_failures()
        for span in self._catalog.cover(save.tokens[:goal], save.tip):
            if span.start > save.tip.position:
                return span.start
            save.tip = Point(span.end, span.segment)
            save.writes.update(filter(None, [self.write_of(span.segment)]))
        return goal

    def _hand_over_rows(self, save: Save, goal: int) -> None:
        """The next file's worth."""
        start, parent = save.tip.position, save.tip.segment.id if save.tip.segment else ROOT
        if not self._kv_cache.holds_rows(save.sequence, start):
            save.failure = "its beginning is no longer stored, and has left the window"
            return
        end = min(goal, start + self._buffers.rows)
        segment = Segment.of(parent, save.tokens, start, end, save.session.id)
        tokens, buffer = save.tokens[start:end], self._buffers.take()
        if self._row_size:
            self._kv_cache.export_rows(save.sequence, start, buffer[: len(tokens) * self._row_size])

        size = segment_file.size_of(len(tokens), self._row_size)
        least = segment_file.size_of(1, self._row_size)
        if save.snapshots:  # rows are of no use unless their checkpoint fits as well
            rows = disk.on_disk(segment_file.size_of(goal - start, self._row_size))
            least = rows + container.size_of(1, len(save.snapshots[0].state))

        def encode(granted: int) -> tuple[Entry, Iterable[Data]]:
            # A chat that is larger than the cap keeps its beginning.
            count = min(len(tokens), segment_file.rows_that_fit(granted, self._row_size))
            identity, rows = self._identity(segment), buffer[: count * self._row_size]
            return segment._replace(length=count), segment_file.encode(
                identity, tokens[:count], rows
            )

        def write(claim: Claim, answer: Future[Granted]) -> None:
            try:
                self._kv_cache.finish_copies()
                self._write(claim, answer, encode)
            finally:
                self._buffers.give_back(buffer)

        self._catalog.add(segment, tokens)
        self._submit(
            save, segment, Claim(segment.name, save.session, parent, start, size, least), write
        )
        save.tip = Point(end, segment)

    def _hand_over_checkpoint(self, save: Save, snapshot: Snapshot) -> None:
        position, state = snapshot
        tokens = save.tokens[:position]
        if (stored := self._catalog.checkpoints(tokens)) and stored[-1].position == position:
            save.writes.update(filter(None, [self.write_of(stored[-1])]))
            return
        if not (spans := self._catalog.cover(tokens)) or spans[-1].end < position:
            save.failure = "its rows have just been deleted"
            return
        checkpoint, size = (
            Checkpoint(spans[-1].segment.id, position),
            container.size_of(1, len(state)),
        )
        rows = list(save.writes)

        def encode(_: int) -> tuple[Entry, Iterable[Data]]:
            for write in rows:  # without them it is of no use
                if error := write.exception():
                    raise NotSavedError(str(error))
            return checkpoint, container.encode_blob(self._identity(checkpoint), state)

        place = checkpoint.segment, position
        claim = Claim(checkpoint.name, save.session, *place, size, size, lasting=save.lasting)
        self._catalog.add(checkpoint)
        self._submit(save, checkpoint, claim, partial(self._write, encode=encode))

    def _submit(self, save: Save, entry: Entry, claim: Claim, task: Task) -> None:
        # Claimed here and not by the thread, so that earlier tokens get room first.
        write = self._executor.submit(task, claim, self._quota.reserve(claim))
        self._writes[entry.identity] = entry, write
        save.writes.add(write)
        write.add_done_callback(lambda _: self.on_written())

    def _write(self, claim: Claim, answer: Future[Granted], encode: Encode) -> None:
        if not (grant := answer.result()).size:
            raise NotSavedError(grant.refusal)
        published = Published(claim.name)
        try:
            entry, chunks = encode(grant.size)
            disk.make_folder(self._catalog.folder)
            size = files.write_atomically(self._catalog.folder / entry.name, chunks)
            published = Published(claim.name, entry.name, size)
            if entry.name != claim.name:
                raise NotSavedError(grant.refusal, entry)
            return None
        except OSError as error:
            if not (full := files.is_disk_full(error)) or claim.disk_full:
                raise NotSavedError(DISK_FULL if full else error.strerror) from error
        finally:
            self._quota.tell(published)
        claim = replace(claim, disk_full=True)
        return self._write(claim, self._quota.reserve(claim), encode)

    def _identity(self, entry: Entry) -> str:
        return disk.identity(self._catalog.folder, entry)
