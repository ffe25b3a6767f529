"""Prompts read on one device, and replies written on another.

Each device has the model and a context of its own. The writer's memory is the true one: it alone
is saved and restored. Each of the reader's sequences is a prefix of the writer's, which is brought
up to date before it reads, and what it reads is handed over within the same step.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from keepwarm.engine.runtimes.llama.kv_cache import LlamaMemory
from keepwarm.engine.runtimes.llama.model import Context
from keepwarm.engine.runtimes.llama.native import checked
from keepwarm.engine.runtimes.protocol import Feed, Layout

WORTH_A_RELAY = 32  # tokens; fewer are read sooner than they are handed over


class Relay:
    """Stands in for the writer's memory, to learn of every change to it."""

    def __init__(
        self,
        reader: tuple[Context, LlamaMemory],
        writer: tuple[Context, LlamaMemory],
        batch: int,
    ) -> None:
        (self._reader, self._copy), (self._writer, self._memory) = reader, writer
        self._batch = batch
        self._tokens: dict[int, list[int]] = defaultdict(list)  # a row is imported with its token
        self._copied: dict[int, int] = defaultdict(int)  # the lengths of the reader's sequences

    def warm_up(self) -> None:
        """A reader that cannot read or hand over had better fail before there is a request."""
        self.step([Feed(0, 0, [0] * WORTH_A_RELAY, outputs=1)])
        self.truncate(0, 0)

    def step(self, feeds: Sequence[Feed]) -> bool:
        read = self._to_read(feeds)
        written = [feed for feed in feeds if feed not in read]
        for feed in feeds:
            self._tokens[feed.sequence][feed.start :] = feed.tokens
        places = {}
        for context, own in (self._writer, written), (self._reader, read):
            rows = count()
            for feed in own:
                places[feed.sequence] = [(context.handle, next(rows)) for _ in feed.tokens]
        self._writer.moved_rows = [place for feed in feeds for place in places[feed.sequence]]
        return (not written or self._writer.step(written)) and (not read or self._read(read))

    def _to_read(self, feeds: Sequence[Feed]) -> list[Feed]:
        prompts = [feed for feed in feeds if len(feed.tokens) > feed.outputs]
        # One hand-over could take the cells of another's rows that have left the window unsaved.
        if self.layout.window and len(prompts) > 1:
            return []
        return [feed for feed in prompts if len(feed.tokens) >= WORTH_A_RELAY]

    def _read(self, feeds: list[Feed]) -> bool:
        for sequence, start, tokens, *_ in feeds:
            self._hand_over(self._memory, self._copy, sequence, self._copied[sequence], start)
            self._copied[sequence] = start + len(tokens)  # if aborted, a truncation follows
        if done := self._reader.step(feeds):
            for sequence, start, tokens, *_ in feeds:
                self._hand_over(self._copy, self._memory, sequence, start, start + len(tokens))
        return done

    def _hand_over(
        self, source: LlamaMemory, target: LlamaMemory, sequence: int, start: int, end: int
    ) -> None:
        """The target has the sequence up to `start`, and the source up to `end`."""
        row_size = self.layout.row_size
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
        if self.layout.checkpoints:
            state = source.export_checkpoint(sequence, memoryview(b""))
            checked(target.import_checkpoint(sequence, end, state))

    def truncate(self, sequence: int, length: int) -> None:
        self._memory.truncate(sequence, length)
        del self._tokens[sequence][length:]
        if length < self._copied[sequence]:
            kept = 0 if self.layout.checkpoints or self.layout.window else length
            self._copy.truncate(sequence, kept)
            self._copied[sequence] = kept

    def wipe(self) -> None:
        self._memory.wipe()
        self._copy.wipe()
        self._tokens.clear()
        self._copied.clear()

    def import_rows(
        self, sequence: int, start: int, tokens: list[int], rows: memoryview, length: int
    ) -> None:
        self._memory.import_rows(sequence, start, tokens, rows, length)
        self._tokens[sequence][start:] = tokens

    @property
    def layout(self) -> Layout:
        return self._memory.layout

    def spell(self, token: int) -> bytes:
        return self._memory.spell(token)

    def holds_rows(self, sequence: int, start: int) -> bool:
        return self._memory.holds_rows(sequence, start)

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        self._memory.export_rows(sequence, start, rows)

    def export_checkpoint(self, sequence: int, scratch: memoryview) -> memoryview:
        return self._memory.export_checkpoint(sequence, scratch)

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        return self._memory.import_checkpoint(sequence, length, state)
