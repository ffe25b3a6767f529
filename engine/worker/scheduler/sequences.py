"""The runtime's sequences, as a cache of the sessions on disk.

Invariants:
- `Sequence.tokens` are exactly the tokens that were decoded or restored into it.
- No two sequences share a cell, so the cells in use are the sum of their lengths.
- With a sliding window, whatever is not saved is still inside the window.
"""

import time
from dataclasses import dataclass, field, replace

from keepwarm.engine.ipc.quota import Holding, Tag, Used
from keepwarm.engine.runtimes.protocol import KVCache
from keepwarm.engine.sessions.cache.match import align_tokens
from keepwarm.engine.sessions.cache.store import NotSavedError, Store
from keepwarm.engine.sessions.cache.tree import Point
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.explain import Reuse


@dataclass(eq=False)
class Sequence:
    id: int
    tokens: list[int] = field(default_factory=list)
    running: bool = False
    last_used: float = 0
    session: Tag | None = None  # None: it is never saved, nor used again
    stored: Point = field(default_factory=Point)
    save_failure: str | None = None
    uses: list[Used] = field(default_factory=list)  # until the ledger is told


class Sequences:
    def __init__(self, kv_cache: KVCache, store: Store, count: int, cells: int) -> None:
        self.store, self._kv_cache, self._cells = store, kv_cache, cells
        self._all = [Sequence(number) for number in range(count)]
        self._explained = 0  # damaged files that a reply has mentioned

    def align_tokens(self, prompt: list[int], session: Tag) -> list[int]:
        """The prompt, with earlier replies in the tokens in which they were sampled."""
        own = (sequence for sequence in self._all if sequence.session == session)
        alignments = [
            align_tokens(prompt, sequence.tokens, self._kv_cache.token_bytes) for sequence in own
        ]
        _, tokens = max(
            [*alignments, self.store.align_tokens(prompt, session)], key=lambda found: found[0]
        )
        return tokens if len(tokens) < self._cells else prompt

    def take_empty(self) -> Sequence:
        """For a request that stays out of the cache."""
        return self._start(self._spare(None), None, 0)

    def resume(self, tokens: list[int], most: int, session: Tag) -> tuple[Sequence, Reuse]:
        """A sequence that holds as many of the first `most` tokens as can be had."""
        while not (found := self._try_resume(tokens, most, session)):
            pass  # a file was damaged, and has left the tree
        sequence, reuse = found
        sequence.stored = self.store.deepest(sequence.tokens)
        self._report_holding()
        damaged, self._explained = self.store.damaged > self._explained, self.store.damaged
        return sequence, replace(reuse, damaged=damaged)

    def record_use(self, sequence: Sequence, session: Tag, prompt_length: int) -> None:
        """For a client's request. A read-ahead, which may run much later, is no use."""
        position, segment = sequence.stored
        own = segment is not None and segment.session == session.id
        # Nearly every prompt shares a template's first few tokens with some other chat.
        if segment and not own and 2 * position >= prompt_length:
            sequence.uses.append(Used(segment.session, reused=True))
        sequence.uses.append(Used(session.id, reused=own))

    def release(self, sequence: Sequence) -> None:
        sequence.running, sequence.last_used = False, time.monotonic()
        # Only now: its first notice has the ledger list the folder, which would delay the reply.
        while sequence.uses:
            self.store.quota.tell(sequence.uses.pop(0))
        if sequence.session is None:
            self.truncate(sequence, 0)
        self._report_holding()

    def truncate(self, sequence: Sequence, length: int) -> None:
        self._kv_cache.truncate(sequence.id, length)
        del sequence.tokens[length:]
        if not length:
            sequence.stored = Point()

    def save(self, sequence: Sequence) -> None:
        if sequence.session is None or not sequence.tokens:
            return
        try:
            self.store.save(sequence.id, sequence.tokens, sequence.session)
            sequence.save_failure = None
        except NotSavedError as error:
            sequence.save_failure = sequence.save_failure or str(error)
        sequence.stored = self.store.deepest(sequence.tokens)

    def save_before_window_moves(self, sequence: Sequence) -> None:
        unsaved = len(sequence.tokens) - sequence.stored.position
        if 0 < self._kv_cache.spec.window <= unsaved and not sequence.save_failure:
            self.save(sequence)

    def make_room(self, cells: int) -> bool:
        """Drop idle sequences, which are on disk, until that many cells are free."""
        while self._cells - sum(len(sequence.tokens) for sequence in self._all) < cells:
            if not (idle := [s for s in self._idle() if s.tokens]):
                return False
            self.truncate(min(idle, key=lambda sequence: sequence.last_used), 0)
        return True

    def forget_idle(self) -> None:
        for sequence in self._idle():
            self.truncate(sequence, 0)
            sequence.session = None
        self._report_holding()

    def wipe(self) -> None:
        """A cell that is given up keeps its bytes. This clears them, and needs all to be idle."""
        self.forget_idle()
        self._kv_cache.wipe()

    def _try_resume(
        self, tokens: list[int], most: int, session: Tag
    ) -> tuple[Sequence, Reuse] | None:
        stored, point = self.store.deepest(tokens), self.store.resumable(tokens[:most])
        nearest, kept = self._best_in_memory(tokens[:most], point.position)
        matched = max(stored.position, common_length(nearest.tokens, tokens))
        on_disk = matched == stored.position
        diverged = self.store.tree.goes_on(stored) if on_disk else matched < len(nearest.tokens)
        spare = self._spare(session)
        # Another chat is not cut up for its first few tokens, if there is any other way.
        spared = 2 * kept < len(nearest.tokens) and (point.position == kept or not spare.tokens)
        if kept and kept >= point.position and (spare is nearest or not spared):
            return self._start(nearest, session, kept), Reuse("memory", kept, matched, diverged)
        self.truncate(spare, 0)
        self.make_room(point.position)
        if not self.store.restore(spare.id, point):
            return None
        self._start(spare, session, point.position).tokens = tokens[: point.position]
        return spare, Reuse("disk" if point.position else "none", point.position, matched, diverged)

    def _idle(self) -> list[Sequence]:
        return [sequence for sequence in self._all if not sequence.running]

    def _best_in_memory(self, tokens: list[int], stored: int) -> tuple[Sequence, int]:
        spec = self._kv_cache.spec

        def usable(sequence: Sequence) -> tuple[int, int]:
            length = common_length(sequence.tokens, tokens)
            if spec.checkpoints:
                return length * (length == len(sequence.tokens)), length
            # It needs its window and, to be saved again after an eviction, all that is not stored.
            oldest = max(0, length - spec.window + 1)
            oldest = oldest if sequence.save_failure else min(oldest, stored)
            return length * self._kv_cache.holds_rows(sequence.id, oldest), length

        best = max(self._idle(), key=usable)
        return best, usable(best)[0]

    def _spare(self, session: Tag | None) -> Sequence:
        """The one least missed: the same chat's stale copy, an empty one, or the longest unused."""

        def worth(sequence: Sequence) -> tuple[bool, bool, float]:
            stale = bool(session and sequence.tokens) and sequence.session == session
            return not stale, bool(sequence.tokens), sequence.last_used

        return min(self._idle(), key=worth)

    def _start(self, sequence: Sequence, session: Tag | None, length: int) -> Sequence:
        self.truncate(sequence, length)
        sequence.running, sequence.session, sequence.save_failure = True, session, None
        return sequence

    def _report_holding(self) -> None:
        tips = [(s.running, s.stored.segment.id) for s in self._all if s.stored.segment]
        running, idle = ([tip for state, tip in tips if state == want] for want in (True, False))
        self.store.quota.tell(Holding(running, idle))
