"""Prefill on one device, and decode on another.

Each device has the model and a context of its own. Only the decode context's KV cache is saved and
restored. Each sequence in the prefill context is a prefix of the same sequence there. It is brought
up to date before a prefill, whose rows are copied back within the same step.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from keepwarm.engine.runtimes.llama.kv_cache import LlamaKVCache
from keepwarm.engine.runtimes.llama.model import Context
from keepwarm.engine.runtimes.llama.native import checked
from keepwarm.engine.runtimes.protocol import BatchEntry, KVCacheSpec

SHORTEST_SPLIT = 32  # tokens; fewer are prefilled sooner than they are copied


class SplitPrefill:
    """Stands in for the decode context's KV cache, to learn of every change to it."""

    def __init__(
        self,
        prefill: tuple[Context, LlamaKVCache],
        decode: tuple[Context, LlamaKVCache],
        batch: int,
    ) -> None:
        (self._prefill, self._copy), (self._decode, self._kv_cache) = prefill, decode
        self._batch = batch
        self._tokens: dict[int, list[int]] = defaultdict(list)  # a row is imported with its token
        self._copied: dict[int, int] = defaultdict(
            int
        )  # the lengths of the prefill context's sequences

    def warm_up(self) -> None:
        """A device that cannot prefill or copy its rows had better fail before any request."""
        self.step([BatchEntry(0, 0, [0] * SHORTEST_SPLIT, outputs=1)])
        self.truncate(0, 0)

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        prefilled = self._to_prefill(entries)
        decoded = [entry for entry in entries if entry not in prefilled]
        for entry in entries:
            self._tokens[entry.sequence][entry.start :] = entry.tokens
        places = {}
        for context, own in (self._decode, decoded), (self._prefill, prefilled):
            rows = count()
            for entry in own:
                places[entry.sequence] = [(context.handle, next(rows)) for _ in entry.tokens]
        self._decode.moved_rows = [place for entry in entries for place in places[entry.sequence]]
        return (not decoded or self._decode.step(decoded)) and (
            not prefilled or self._prefill_apart(prefilled)
        )

    def _to_prefill(self, entries: Sequence[BatchEntry]) -> list[BatchEntry]:
        prompts = [entry for entry in entries if len(entry.tokens) > entry.outputs]
        # One hand-over could take the cells of another's rows that have left the window unsaved.
        if self.spec.window and len(prompts) > 1:
            return []
        return [entry for entry in prompts if len(entry.tokens) >= SHORTEST_SPLIT]

    def _prefill_apart(self, entries: list[BatchEntry]) -> bool:
        for sequence, start, tokens, *_ in entries:
            self._hand_over(self._kv_cache, self._copy, sequence, self._copied[sequence], start)
            self._copied[sequence] = start + len(tokens)  # if aborted, a truncation follows
        if done := self._prefill.step(entries):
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
            source.finish_copies()
            target.import_rows(sequence, first, tokens, rows, length=first)
        if self.spec.checkpoints:
            state = source.export_checkpoint(sequence)
            checked(target.import_checkpoint(sequence, end, state))

    def truncate(self, sequence: int, length: int) -> None:
        self._kv_cache.truncate(sequence, length)
        del self._tokens[sequence][length:]
        if length < self._copied[sequence]:
            kept = 0 if self.spec.checkpoints or self.spec.window else length
            self._copy.truncate(sequence, kept)
            self._copied[sequence] = kept

    def share(self, source: int, target: int, length: int) -> None:
        raise NotImplementedError("The prefill context would need cells for each.")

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
        return replace(self._kv_cache.spec, shares=False)

    def token_bytes(self, token: int) -> bytes:
        return self._kv_cache.token_bytes(token)

    def holds_rows(self, sequence: int, start: int) -> bool:
        return self._kv_cache.holds_rows(sequence, start)

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        self._kv_cache.export_rows(sequence, start, rows)

    def allocate(self, size: int) -> memoryview:
        return self._kv_cache.allocate(size)

    def finish_copies(self) -> None:
        self._kv_cache.finish_copies()

    def export_checkpoint(self, sequence: int, spare: memoryview | None = None) -> memoryview:
        return self._kv_cache.export_checkpoint(sequence, spare)

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        if imported := self._kv_cache.import_checkpoint(sequence, length, state):
            self.truncate(sequence, length)
        return imported
