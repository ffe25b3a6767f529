"""Restoring. Threads read and check rows ahead of the step loop, which copies them in, in order."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from keepwarm.engine.runtimes.protocol import KVCache, KVCacheSpec
from keepwarm.engine.sessions.cache.buffers import BufferPool
from keepwarm.engine.sessions.cache.catalog import Catalog
from keepwarm.engine.sessions.cache.tree import Span
from keepwarm.engine.sessions.cache.writer import Writer
from keepwarm.engine.sessions.format import container, disk
from keepwarm.engine.sessions.format.container import DamagedError
from keepwarm.engine.sessions.format.names import Checkpoint, Entry
from keepwarm.engine.state.buffers import new_buffer

Outcome = Literal["restored", "unfinished", "failed"]


class Plan(NamedTuple):
    """How to bring a sequence from `start` to `end` without a prefill."""

    start: int
    end: int
    spans: list[Span]
    checkpoint: Checkpoint | None
    next_start: int | None  # where more is stored, after a gap


def plan_rows(spans: list[Span], start: int, checkpoints: list[Checkpoint] | None = None) -> Plan:
    """From all that is stored of the wanted tokens. Given `checkpoints`, it must end at one."""
    runs: list[list[Span]] = []
    for span in (span._replace(start=max(start, span.start)) for span in spans if span.end > start):
        if runs and runs[-1][-1].end == span.start:
            runs[-1].append(span)
        else:
            runs.append([span])
    plan = Plan(start, start, [], None, None)
    for run in runs:
        inside = [c for c in checkpoints or () if run[0].start < c.position <= run[-1].end]
        if checkpoints is not None and not inside:
            continue
        if run[0].start > start:
            return plan._replace(next_start=run[0].start)
        end = inside[-1].position if inside else run[-1].end
        needed = [span._replace(end=min(span.end, end)) for span in run if span.start < end]
        plan = Plan(start, end, needed, inside[-1] if inside else None, None)
    return plan


def chunks_of(spans: list[Span], spec: KVCacheSpec) -> Iterator[Span]:
    step = max(1, spec.copy_size // max(1, spec.row_size))
    if step > (block := container.rows_in_block(spec.row_size)):
        step -= step % block  # format 1's blocks can only be checked whole
    for segment, start, end in spans:
        while start < end:
            edge = min(end, start + step - (start - segment.start) % step)
            yield Span(segment, start, edge)
            start = edge


def read_chunk(folder: Path, chunk: Span, row_size: int, into: memoryview) -> int:
    """How many of its rows were sound."""
    segment, start, end = chunk
    with suppress(DamagedError), disk.open_segment(folder, segment) as file:
        if file.row_size == row_size:
            return file.read_rows(start - segment.start, end - start, into)
    return 0


class Restore:
    """One plan, under way. After a failure the catalog has changed, so a new plan may succeed."""

    def __init__(
        self,
        plan: Plan,
        catalog: Catalog,
        kv_cache: KVCache,
        writer: Writer,
        buffers: BufferPool,
        executor: Executor,
        depth: int,
    ) -> None:
        self.plan = plan
        self.position = plan.start  # of the next row to be imported
        self.seconds = 0.0  # that the step loop has spent on it
        self._catalog, self._kv_cache, self._writer = catalog, kv_cache, writer
        self._buffers, self._executor, self._depth = buffers, executor, depth
        self._chunks = chunks_of(plan.spans, kv_cache.spec)
        self._reads: deque[tuple[Span, memoryview, Future[int]]] = deque()
        self._state: Future[memoryview] | None = None
        if checkpoint := plan.checkpoint:
            written = writer.write_of(checkpoint)
            self._state = executor.submit(self._read_state, checkpoint, written)
        self._read_ahead()

    def advance(self, sequence: int, tokens: list[int], seconds: float) -> Outcome:
        """Import what arrives within about that time."""
        began = time.monotonic()
        try:
            return self._import(sequence, tokens, began + seconds)
        except TimeoutError:
            return "unfinished"
        finally:
            self.seconds += time.monotonic() - began

    def close(self) -> None:
        for _, buffer, read in self._reads:
            read.cancel()
            read.add_done_callback(lambda _, b=buffer: self._buffers.give_back(b))  # type: ignore[misc]
        self._reads.clear()

    def _import(self, sequence: int, tokens: list[int], deadline: float) -> Outcome:
        while self._reads:
            (segment, start, end), buffer, read = self._reads[0]
            if self._has_failed(segment, read, deadline):
                return "failed"
            if sound := read.result():
                wanted = tokens[start : start + sound]
                self._kv_cache.import_rows(sequence, start, wanted, buffer, self.plan.end)
                self.position = start + sound
            if start + sound < end:
                self._catalog.found_damaged(segment, start + sound - segment.start)
                return "failed"
            self._reads.popleft()
            self._buffers.give_back(buffer)
            self._read_ahead()
            if self._reads and time.monotonic() > deadline:
                return "unfinished"
        if self._state and (checkpoint := self.plan.checkpoint):
            if self._has_failed(checkpoint, self._state, deadline):
                return "failed"
            if not self._kv_cache.import_checkpoint(sequence, self.plan.end, self._state.result()):
                self._catalog.found_unreadable(checkpoint, ValueError("llama.cpp refused it"))
                self._kv_cache.truncate(sequence, 0)
                self.plan = self.plan._replace(start=0)
                return "failed"
        return "restored"

    def _has_failed(self, entry: Entry, read: Future[int] | Future[memoryview], by: float) -> bool:
        error = read.exception(max(0, by - time.monotonic()))
        if isinstance(error, DamagedError):
            self._catalog.found_damaged(entry)
        elif isinstance(error, disk.UNREADABLE):
            self._catalog.found_unreadable(entry, error)
        elif error:
            raise error
        return bool(error)

    def _read_ahead(self) -> None:
        while len(self._reads) < self._depth and (chunk := next(self._chunks, None)):
            buffer, written = self._buffers.take(), self._writer.write_of(chunk.segment)
            self._reads.append(
                (chunk, buffer, self._executor.submit(self._read, chunk, buffer, written))
            )

    def _read(self, chunk: Span, buffer: memoryview, written: Future[None] | None) -> int:
        if written:
            written.exception()
        return read_chunk(self._catalog.folder, chunk, self._kv_cache.spec.row_size, buffer)

    def _read_state(self, checkpoint: Checkpoint, written: Future[None] | None) -> memoryview:
        if written:
            written.exception()
        return disk.read_checkpoint(self._catalog.folder, checkpoint)


class Prefetch:
    """For a disk that is slower than prefill: reads a plan's files into the page cache, last first.

    The prompt is prefilled from its other end meanwhile, and is restored from where they meet.
    """

    def __init__(self, plan: Plan, folder: Path, spec: KVCacheSpec) -> None:
        self.frontier = plan.end  # all from here on has been read
        self.wanted = True
        threading.Thread(target=self._run, args=[plan, folder, spec], daemon=True).start()

    def _run(self, plan: Plan, folder: Path, spec: KVCacheSpec) -> None:
        chunks = list(chunks_of(plan.spans, spec))
        rows = max((chunk.end - chunk.start for chunk in chunks), default=0)
        scratch = new_buffer(rows * spec.row_size)
        with suppress(DamagedError, *disk.UNREADABLE):  # the restore will report it
            if plan.checkpoint:
                disk.read_checkpoint(folder, plan.checkpoint)
            while chunks and self.wanted:
                read_chunk(folder, chunk := chunks.pop(), spec.row_size, scratch)
                self.frontier = chunk.start
            if not chunks:
                self.frontier = 0
