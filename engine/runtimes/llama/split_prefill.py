"""Prompts read on one device, and replies written on another.

Each device has the model and a context of its own. The writer's memory is the true one: it alone
is saved and restored. Each of the reader's sequences is a prefix of the writer's, which is brought
up to date before it reads, and what it reads is handed over within the same step.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from keepwarm.engine.runtimes.llama.kv_cache import LlamaKVCache
from keepwarm.engine.runtimes.llama.model import Context
from keepwarm.engine.runtimes.llama.native import checked
from keepwarm.engine.runtimes.protocol import BatchEntry, KVCacheSpec

SHORTEST_SPLIT = 32  # tokens; fewer are read sooner than they are handed over


class SplitPrefill:
    """Stands in for the writer's memory, to learn of every change to it."""

    def __init__(
        self,
        reader: tuple[Context, LlamaKVCache],
        writer: tuple[Context, LlamaKVCache],
        batch: int,
    ) -> None:
        (self._reader, self._copy), (self._writer, self._kv_cache) = reader, writer
        self._batch = batch
        self._tokens: dict[int, list[int]] = defaultdict(list)  # a row is imported with its token
        self._copied: dict[int, int] = defaultdict(int)  # the lengths of the reader's sequences

    def warm_up(self) -> None:
        """A reader that cannot read or hand over had better fail before there is a request."""
        self.step([BatchEntry(0, 0, [0] * SHORTEST_SPLIT, outputs=1)])
        self.truncate(0, 0)

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        read = self._to_read(entries)
        written = [entry for entry in entries if entry not in read]
        for entry in entries:
            self._tokens[entry.sequence][entry.start :] = entry.tokens
        places = {}
        for context, own in (self._writer, written), (self._reader, read):
            rows = count()
            for entry in own:
                places[entry.sequence] = [(context.handle, next(rows)) for _ in entry.tokens]
        self._writer.moved_rows = [place for entry in entries for place in places[entry.sequence]]
        return (not written or self._writer.step(written)) and (not read or self._read(read))

    def _to_read(self, entries: Sequence[BatchEntry]) -> list[BatchEntry]:
        prompts = [entry for entry in entries if len(entry.tokens) > entry.outputs]
        # One hand-over could take the cells of another's rows that have left the window unsaved.
        if self.spec.window and len(prompts) > 1:
            return []
        return [entry for entry in prompts if len(entry.tokens) >= SHORTEST_SPLIT]

    def _read(self, entries: list[BatchEntry]) -> bool:
        for sequence, start, tokens, *_ in entries:
            self._hand_over(self._kv_cache, self._copy, sequence, self._copied[sequence], start)
            self._copied[sequence] = start + len(tokens)  # if aborted, a truncation follows
        if done := self._reader.step(entries):
            for sequence, start, tokens, *_ in entries:
                self._hand_over(self._copy, self._kv_cache, sequence, start, start + len(tokens))
        return done

    def _hand_over(
        self, source: LlamaKVCache, target: LlamaKVCache, sequence: int, start: int, end: int
    ) -> None:
        """The target has the sequence up to `start`, and the source up to `end`."""
        row_size = self.spec.row_size
        if start == end:
            return
        if not (row_size and source.holds_rows(sequence, start)):
            source.copy_whole(sequence, target)
            return
        for first in range(start, end, self._batch):
            tokens = self._tokens[sequence][first : min(first + self._batch, end)]
            rows = memoryview(bytearray(len(tokens) * row_size))
            source.export_rows(sequence, first, rows)
            target.import_rows(sequence, first, tokens, rows, length=first)
        if self.spec.checkpoints:
            state = source.export_checkpoint(sequence, memoryview(b""))
            checked(target.import_checkpoint(sequence, end, state))

    def truncate(self, sequence: int, length: int) -> None:
        self._kv_cache.truncate(sequence, length)
        del self._tokens[sequence][length:]
        if length < self._copied[sequence]:
            kept = 0 if self.spec.checkpoints or self.spec.window else length
            self._copy.truncate(sequence, kept)
            self._copied[sequence] = kept

    def wipe(self) -> None:
        self._kv_cache.wipe()
        self._copy.wipe()
        self._tokens.clear()
        self._copied.clear()

    def import_rows(
        self, sequence: int, start: int, tokens: list[int], rows: memoryview, length: int
    ) -> None:
        self._kv_cache.import_rows(sequence, start, tokens, rows, length)
        self._tokens[sequence][start:] = tokens

    @property
    def spec(self) -> KVCacheSpec:
        return self._kv_cache.spec

    def token_bytes(self, token: int) -> bytes:
        return self._kv_cache.token_bytes(token)

    def holds_rows(self, sequence: int, start: int) -> bool:
        return self._kv_cache.holds_rows(sequence, start)

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        self._kv_cache.export_rows(sequence, start, rows)

    def export_checkpoint(self, sequence: int, scratch: memoryview) -> memoryview:
        return self._kv_cache.export_checkpoint(sequence, scratch)

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        return self._kv_cache.import_checkpoint(sequence, length, state)
