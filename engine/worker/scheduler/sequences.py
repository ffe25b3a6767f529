"""The runtime's sequences, as a cache of the sessions on disk.

Invariants:
- `Sequence.tokens` are exactly the tokens that were decoded or restored into it.
- Two sequences share exactly the cells of the first `Sequence.shared` positions.
- With a sliding window, whatever has not gone to the writer is still inside the window.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from keepwarm.engine.ipc.quota import DELETED, NO_ROOM, Hold, Holding, Tag
from keepwarm.engine.runtimes.protocol import KVCache
from keepwarm.engine.sessions.cache.match import align_tokens
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Save, Snapshot
from keepwarm.engine.types.tokens import common_length

WORTH_SHARING = 32  # tokens


@dataclass(eq=False)
class Sequence:
    id: int
    tokens: list[int] = field(default_factory=list)
    undecoded: list[int] = field(default_factory=list)  # the last token of a reply that ended
    shared: dict["Sequence", int] = field(default_factory=dict)
    reserved: int = 0  # cells, for a restore that is under way
    running: bool = False
    last_used: float = 0
    save: Save | None = None  # None: it is never saved, nor used again
    failed_before: bool = False  # the save before this one
    snapshot: Snapshot | None = None  # recurrent state, to go back to before the last reply
    mark: Snapshot | None = None  # the same, from before a step that may be taken back

    @property
    def session(self) -> Tag | None:
        return self.save.session if self.save else None


class Sequences:
    def __init__(self, kv_cache: KVCache, store: Store, count: int, cells: int) -> None:
        self.store, self.kv_cache, self._cells = store, kv_cache, cells
        self._all = [Sequence(number) for number in range(count)]
        spec = kv_cache.spec
        self._shares = spec.shares and spec.row_size > 0
        # Whether another's cells are all that a sequence needs to go on from them.
        self.can_borrow = self._shares and not (spec.window or spec.checkpoints)
        self._reported = Holding([], [], [])

    def align_tokens(self, prompt: list[int], session: Tag) -> list[int]:
        """The prompt, with earlier replies in the tokens in which they were sampled."""
        own = (s.tokens + s.undecoded for s in self._all if s.session == session)
        alignments = [align_tokens(prompt, tokens, self.kv_cache.token_bytes) for tokens in own]
        alignments.append(self.store.catalog.align_tokens(prompt, session.id))
        _, tokens = max(alignments, key=lambda found: found[0])
        return list(tokens if len(tokens) < self._cells else prompt)

    def take_empty(self) -> Sequence:
        """For a request that stays out of the cache."""
        return self._start(self._spare(None), None, 0)

    def take(self, wanted: list[int], session: Tag, stored: int, restorable: int) -> Sequence:
        """One with the beginning of `wanted`, if memory has as much as the disk; else empty."""
        usable = {sequence: self._usable(sequence, wanted, stored) for sequence in self._idle()}
        nearest, spare = max(usable, key=usable.__getitem__), self._spare(session)
        kept = usable[nearest]
        # Another chat is not cut up for its first few tokens, if there is any other way.
        spared = 2 * kept < len(nearest.tokens) and (restorable == kept or not spare.tokens)
        is_reused = kept and kept >= restorable and (spare is nearest or not spared)
        if self.can_borrow:
            lender, lent = self._lender(wanted)
            is_whole = is_reused and (spare is nearest or kept == len(nearest.tokens))
            if lent >= WORTH_SHARING and not (is_whole and kept >= lent):
                self._start(spare, session, lent if spare is lender else 0)
                if spare is not lender:
                    self._share(lender, spare, lent)
                    spare.tokens += wanted[:lent]
                return spare
        return self._start(nearest, session, kept) if is_reused else self._start(spare, session, 0)

    def merge(self, sequence: Sequence) -> None:
        """Give up those of its cells that another sequence has as well."""
        lender, lent = self._lender(sequence.tokens, sequence)
        is_news = lent >= WORTH_SHARING + max(sequence.shared.values(), default=0)
        if is_news and self._shares:
            self._share(lender, sequence, lent)

    def lendable(self, sequence: Sequence) -> int:
        return len(sequence.tokens) if sequence.save and sequence.save.failure != DELETED else 0

    def overlap(self, sequences: Iterable[Sequence]) -> int:
        """By how much their lengths add up to more than their cells."""
        counted: set[Sequence] = set()
        total = 0
        for sequence in sequences:
            total += max((n for other, n in sequence.shared.items() if other in counted), default=0)
            counted.add(sequence)
        return total

    def free_cells(self) -> int:
        lengths = sum(len(sequence.tokens) + sequence.reserved for sequence in self._all)
        return self._cells - lengths + self.overlap(self._all)

    def nearest(self, tokens: list[int]) -> tuple[int, bool]:
        """The most tokens that an idle sequence has in common, and whether it has more."""
        shared = ((common_length(s.tokens, tokens), len(s.tokens)) for s in self._idle())
        return max((same, same < length) for same, length in shared)

    def release(self, sequence: Sequence) -> None:
        sequence.running, sequence.last_used, sequence.mark = False, time.monotonic(), None
        if not sequence.save:
            self.truncate(sequence, 0)
        self.report_holding()

    def set_mark(self, sequence: Sequence) -> None:
        """So that the next step can be taken back."""
        if self.kv_cache.spec.checkpoints and sequence.tokens:
            spare = sequence.mark.state if sequence.mark else None
            state = self.kv_cache.export_checkpoint(sequence.id, spare)
            sequence.mark = Snapshot(len(sequence.tokens), state)

    def take_back(self, sequence: Sequence, length: int) -> None:
        """The end of the last step. Recurrent state loses all of that step."""
        self.truncate(sequence, sequence.mark.position if sequence.mark else length)

    def truncate(self, sequence: Sequence, length: int) -> None:
        """With checkpoints, only to nothing, its mark, its snapshot or its present length."""
        states = {each.position: each.state for each in (sequence.snapshot, sequence.mark) if each}
        if length in states and length < len(sequence.tokens):
            length *= self.kv_cache.import_checkpoint(sequence.id, length, states[length])
        self.kv_cache.truncate(sequence.id, length)
        del sequence.tokens[length:], sequence.undecoded[:]
        for other in [other for other, count in sequence.shared.items() if count > length]:
            set_shared(sequence, other, length)
        if not length:
            sequence.snapshot = sequence.mark = None
            if sequence.save:
                sequence.save.snapshots.clear()

    def make_room(self, cells: int) -> bool:
        """Drop idle sequences, which are on disk, until that many cells are free."""
        while self.free_cells() < cells:
            if not (idle := [s for s in self._idle() if s.tokens]):
                return False
            self.truncate(min(idle, key=lambda sequence: sequence.last_used), 0)
        return True

    def forget_idle(self) -> None:
        for sequence in self._idle():
            self.truncate(sequence, 0)
            sequence.save = None
        self.report_holding()

    def wipe(self) -> None:
        """A cell that is given up keeps its bytes. This clears them, and needs all to be idle."""
        self.forget_idle()
        self.kv_cache.wipe()
        self.store.buffers.wipe()

    def report_holding(self) -> None:
        running = [s.save for s in self._all if s.save and s.running]
        holding = Holding(
            [
                Hold(s.session.id, s.tip.segment.id, s.tip.position)
                for s in running
                if s.tip.segment
            ],
            [save.session.id for save in running],
            [s.session.id for s in self._idle() if s.session and s.tokens],
        )
        if holding != self._reported:
            self._reported = holding
            self.store.quota.tell(holding)

    def _idle(self) -> list[Sequence]:
        return [sequence for sequence in self._all if not sequence.running]

    def _lender(self, tokens: list[int], borrower: Sequence | None = None) -> tuple[Sequence, int]:
        """Of equals, a running one: its cells stay in any case."""
        lent = {
            s: common_length(s.tokens, tokens) if s is not borrower and self.lendable(s) else 0
            for s in self._all
        }
        return max(lent.items(), key=lambda each: (each[1], each[0].running))

    def _share(self, lender: Sequence, borrower: Sequence, length: int) -> None:
        """It shares no more than that with any other so far."""
        self.kv_cache.share(lender.id, borrower.id, length)
        for other in set(self._all) - {borrower}:
            lent = length if other is lender else min(length, lender.shared.get(other, 0))
            set_shared(borrower, other, lent)

    def _usable(self, sequence: Sequence, wanted: list[int], stored: int) -> int:
        length, spec = common_length(sequence.tokens, wanted), self.kv_cache.spec
        if spec.checkpoints and length < len(sequence.tokens):
            position = sequence.snapshot.position if sequence.snapshot else 0
            return position if position <= length else 0
        oldest = max(0, length - spec.window + 1)
        failure = sequence.save and sequence.save.failure
        # Rows that have left the window unsaved must be computed again, if saving them may work.
        if not (failure == NO_ROOM or (failure and sequence.failed_before)):
            oldest = min(oldest, stored)
        return length if self.kv_cache.holds_rows(sequence.id, oldest) else 0

    def _spare(self, session: Tag | None) -> Sequence:
        """The one least missed: the same chat's stale copy, an empty one, or the longest unused."""

        def worth(sequence: Sequence) -> tuple[bool, bool, float]:
            stale = bool(session and sequence.tokens) and sequence.session == session
            return not stale, bool(sequence.tokens), sequence.last_used

        return min(self._idle(), key=worth)

    def _start(self, sequence: Sequence, session: Tag | None, length: int) -> Sequence:
        last = sequence.save
        sequence.failed_before = bool(last and last.failure and last.session == session)
        self.truncate(sequence, length)
        why_unsaved = self.kv_cache.spec.why_unsaved
        sequence.running = True
        sequence.save = None
        if session:
            sequence.save = Save(sequence.id, sequence.tokens, session, failure=why_unsaved)
        return sequence


def set_shared(one: Sequence, other: Sequence, length: int) -> None:
    one.shared[other] = other.shared[one] = length
    if not length:
        del one.shared[other], other.shared[one]
