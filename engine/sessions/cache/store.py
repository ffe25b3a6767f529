"""A worker's side of the sessions: between a runtime's memory and one fingerprint's folder."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from keepwarm.engine.ipc.quota import Claim, Damaged, Published, Quota, Tag
from keepwarm.engine.runtimes.protocol import KVCache
from keepwarm.engine.sessions.cache.tree import Point, Tree
from keepwarm.engine.sessions.format import container, disk, names
from keepwarm.engine.sessions.format.container import DamagedError, Data
from keepwarm.engine.sessions.format.disk import DamagedEntryError
from keepwarm.engine.sessions.format.names import ROOT, Checkpoint, Entry, Segment
from keepwarm.engine.state import files

Result = TypeVar("Result")
File = tuple[Entry, Iterable[Data]]


class NotSavedError(Exception):
    """Its message completes "not saved: "."""


class Store:
    def __init__(self, sessions: Path, kv_cache: KVCache, quota: Quota) -> None:
        self.quota = quota
        self.damaged = 0  # files found so, ever
        self._kv_cache, self._row_size = kv_cache, kv_cache.spec.row_size
        self._folder = sessions / kv_cache.spec.fingerprint
        self._scratch = memoryview(bytearray(max(container.BLOCK_SIZE, self._row_size)))
        self._checkpoint_scratch = memoryview(bytearray())
        self.reload()

    def reload(self) -> None:
        self._tokens: dict[str, list[int]] = {}
        self.tree = Tree(self._tokens_of, self._kv_cache.token_bytes)
        listing = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208
        for entry in filter(None, map(names.parse, listing)):
            self.tree.add(entry)

    def forget(self, removed: Iterable[str]) -> None:
        for entry in filter(None, map(names.parse, removed)):
            if not (self._folder / entry.name).exists():  # it may have been written again since
                self._remove(entry)

    def align_tokens(self, prompt: list[int], session: Tag) -> tuple[int, list[int]]:
        return self._past_damage(lambda: self.tree.align_tokens(prompt, session.id))

    def deepest(self, tokens: list[int]) -> Point:
        return self._past_damage(lambda: self.tree.deepest(tokens))

    def resumable(self, tokens: list[int]) -> Point:
        """The longest beginning of `tokens` whose whole state is stored."""
        if self._kv_cache.spec.checkpoints:
            return self._past_damage(lambda: self.tree.deepest_checkpoint(tokens))
        return self.deepest(tokens)

    def restore(self, sequence: int, point: Point) -> bool:
        """Fill an empty sequence up to `point`. On damage it is left empty, and the tree mended."""
        try:
            if self._row_size:
                for segment, length in self.tree.path(point):
                    self._import_rows(sequence, segment, length, point.position)
            if self._kv_cache.spec.checkpoints and point.segment:
                checkpoint = Checkpoint(point.segment.id, point.position)
                with disk.reading(self._folder, checkpoint) as reader:
                    state = reader.blob(self._checkpoint_scratch)
                    if not self._kv_cache.import_checkpoint(sequence, point.position, state):
                        raise DamagedError("the model refused it")
                self._keep_as_scratch(state)
        except DamagedEntryError as error:
            self._kv_cache.truncate(sequence, 0)
            self._discard(error.entry)
            return False
        return True

    def save(self, sequence: int, tokens: list[int], session: Tag) -> None:
        """Store whatever is missing for a sequence to be resumed where it now stands."""
        if self._kv_cache.spec.why_unsaved:
            raise NotSavedError(self._kv_cache.spec.why_unsaved)
        if not self._kv_cache.spec.checkpoints:
            self._save_rows(sequence, tokens, session)
        elif self.resumable(tokens).position < len(tokens):
            state = self._kv_cache.export_checkpoint(sequence, self._checkpoint_scratch)
            self._keep_as_scratch(state)
            size = container.size_of(1, len(state))
            last = self._save_rows(sequence, tokens, session, checkpoint_size=size)
            checkpoint = Checkpoint(last.id, len(tokens))
            self._write(
                Claim(session, last.id, len(tokens), size, size),
                lambda _: (checkpoint, container.encode_blob(self._identity(checkpoint), state)),
            )

    def _save_rows(
        self, sequence: int, tokens: list[int], session: Tag, checkpoint_size: int = 0
    ) -> Segment:
        while (point := self.deepest(tokens)).position < len(tokens) or not point.segment:
            self._extend(sequence, point, tokens[point.position :], session, checkpoint_size)
        return point.segment

    def _extend(
        self, sequence: int, point: Point, tokens: list[int], session: Tag, checkpoint_size: int
    ) -> None:
        if not self._kv_cache.holds_rows(sequence, point.position):
            raise NotSavedError("its beginning is no longer stored, and has left the window")
        parent = point.segment.id if point.segment else ROOT
        size = container.size_of(len(tokens), self._row_size)

        def file(granted: int) -> File:
            # A chat that is larger than the cap keeps its beginning.
            fit = max(1, container.rows_that_fit(granted, self._row_size))
            kept = tokens if granted >= size else tokens[:fit]
            segment = Segment.of(parent, point.position, kept, session.id)
            blocks = self._export_rows(sequence, segment)
            return segment, container.encode(self._identity(segment), kept, self._row_size, blocks)

        # Rows that need a checkpoint are of no use unless it fits as well.
        wanted = disk.on_disk(size) + checkpoint_size if checkpoint_size else size
        least = wanted if checkpoint_size else container.size_of(1, self._row_size)
        self._write(Claim(session, parent, point.position, wanted, least), file)

    def _write(self, claim: Claim, file: Callable[[int], File]) -> None:
        if not (granted := self.quota.reserve(claim)):
            raise NotSavedError("the disk cap (max_disk) leaves no room")
        entry, chunks = file(granted)
        try:
            files.write_atomically(self._folder / entry.name, chunks)
        except OSError as error:
            self.quota.tell(Published(None))
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            if full and not claim.disk_full:
                return self._write(replace(claim, disk_full=True), file)
            raise NotSavedError("the disk is full" if full else error.strerror) from error
        self.quota.tell(Published(entry.name))
        return self.tree.add(entry)

    def _export_rows(self, sequence: int, segment: Segment) -> Iterator[Data]:
        for first, count in container.spans(segment.length, self._row_size):
            block = self._scratch[: count * self._row_size]
            if block:
                self._kv_cache.export_rows(sequence, segment.start + first, block)
            yield block

    def _import_rows(self, sequence: int, segment: Segment, length: int, total: int) -> None:
        with disk.reading(self._folder, segment) as reader:
            if reader.row_size != self._row_size or reader.tokens != self._tokens[segment.id]:
                raise DamagedError("it has changed")
            for first, count, block in reader.blocks(self._scratch):
                tokens = reader.tokens[first : min(first + count, length)]
                self._kv_cache.import_rows(sequence, segment.start + first, tokens, block, total)
                if first + count >= length:
                    break

    def _tokens_of(self, segment: Segment) -> list[int]:
        if segment.id not in self._tokens:
            with disk.reading(self._folder, segment) as reader:
                if len(reader.tokens) != segment.length:
                    raise DamagedError("it does not match its name")
                self._tokens[segment.id] = reader.tokens
        return self._tokens[segment.id]

    def _keep_as_scratch(self, buffer: memoryview) -> None:
        """Fresh pages cost more than the copy into them. Whole snapshots are too large to keep."""
        if self._row_size and len(buffer) > len(self._checkpoint_scratch):
            self._checkpoint_scratch = buffer

    def _past_damage(self, look_up: Callable[[], Result]) -> Result:
        while True:
            try:
                return look_up()
            except DamagedEntryError as error:
                self._discard(error.entry)

    def _discard(self, entry: Entry) -> None:
        self.damaged += 1
        self._remove(entry)
        self.quota.tell(Damaged(entry.name))

    def _remove(self, entry: Entry) -> None:
        self.tree.remove(entry)
        if isinstance(entry, Segment):
            self._tokens.pop(entry.id, None)

    def _identity(self, entry: Entry) -> str:
        return disk.identity(self._folder.name, entry)
