"""The runtime's sequences, as a cache of the sessions on disk.

Only `Sequences` changes a sequence's tokens or cells. Invariants:
- `Sequence.tokens` are exactly the tokens that were decoded or restored into it.
- Two sequences share exactly the cells of the first `Sequence.shared` positions. A window's cells
  are never shared, so that they can always be recycled.
- With a sliding window, whatever has not gone to the writer is still inside the window.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from keepwarm.engine.ipc.quota import DELETED, NO_ROOM, Hold, Holding, Tag
from keepwarm.engine.runtimes.protocol import BatchEntry, KVCache
from keepwarm.engine.sessions.cache.disclosure import Disclosure
from keepwarm.engine.sessions.cache.match import Filler, align_tokens
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import Save, Snapshot
from keepwarm.engine.types.tokens import common_length
from keepwarm.engine.worker.scheduler.kv.memory import memory_of
from keepwarm.engine.worker.scheduler.policy.admission import Pool, overlap
from keepwarm.engine.worker.scheduler.request import Job

WORTH_SHARING = 32  # tokens

Entries = dict[Job, BatchEntry]


@dataclass(eq=False)
class Sequence:
    id: int
    tokens: list[int] = field(default_factory=list)
    undecoded: list[int] = field(default_factory=list)  # The last token of a reply that ended.
    shared: dict[int, int] = field(default_factory=dict)  # cells, by the other sequence
    reserved: int = 0  # cells, for a restore that is under way
    is_idle: bool = True
    last_used: float = 0
    save: Save | None = None  # Without one it is never saved, nor used again.
    failed_before: bool = False  # The save before this one failed.
    snapshot: Snapshot | None = None  # Recurrent state from before the last reply.
    mark: Snapshot | None = None  # The same, from before a step that may be taken back.

    @property
    def session(self) -> Tag | None:
        return self.save.session if self.save else None

    @property
    def is_saved(self) -> bool:
        return self.save is not None and not self.save.failure

    @property
    def lendable(self) -> int:
        return len(self.tokens) if self.save and self.save.failure != DELETED else 0

    def matched(self, disclosure: Disclosure) -> int:
        common = common_length(self.tokens, disclosure.tokens)
        return disclosure.of(common, common if self.is_idle and common == len(self.tokens) else 0)


class Sequences:
    def __init__(self, kv_cache: KVCache, store: Store, pool: Pool) -> None:
        self.memory, self.pool = memory_of(kv_cache.spec), pool
        self.released = 0  # How many times one has become idle.
        self._store, self._kv_cache = store, kv_cache
        self._all = [Sequence(number) for number in range(pool.sequences)]
        self._taken: dict[Job, Sequence] = {}
        self._reported = Holding([], [], [])

    # What is there.

    def __getitem__(self, job: Job) -> Sequence:
        return self._taken[job]

    @property
    def jobs(self) -> Mapping[Job, Sequence]:
        return self._taken

    def disclosure(self, job: Job) -> Disclosure:
        request, token_bytes = job.request, self._kv_cache.token_bytes
        is_closed = bool(request.messages) and not request.continue_final_message
        return Disclosure(
            job.tokens, token_bytes, request.is_owner, is_closed, job.prompt.reply_opening
        )

    def public(self, job: Job) -> Disclosure:
        """What a caller without the key could learn of its matches."""
        return replace(self.disclosure(job), is_owner=False)

    def resumable(self, job: Job) -> Disclosure:
        """A caller may resume at any checkpoint, so those where chats part go by `public`."""
        exact = Disclosure(job.tokens, self._kv_cache.token_bytes)
        return self.disclosure(job) if self.memory.rolls_back else exact

    def stored(self, job: Job) -> int:
        """How far the disk would bring it."""
        catalog = self._store.catalog
        return self.resumable(job).of(self.memory.plan(catalog, job.tokens, 0).end)

    def nearest(self, job: Job) -> tuple[int, bool]:
        """The most tokens that an idle sequence has in common with it, and whether it has more."""
        disclosure = self.disclosure(job)
        matches = ((s.matched(disclosure), len(s.tokens)) for s in self._idle())
        return max(((same, same < length) for same, length in matches), default=(0, False))

    def aligned(self, job: Job) -> list[int]:
        """Its prompt, with earlier replies in the tokens in which they were sampled."""
        assert job.session
        prompt, catalog, text = job.prompt.tokens, self._store.catalog, self._kv_cache.token_bytes
        filler = Filler(job.prompt.empty_thinking, text)

        def disclosed(whole: int, tokens: list[int], turn_end: int) -> tuple[int, list[int]]:
            """The count of its tokens would tell as much as the length of a match."""
            matched = len(tokens) - (len(prompt) - whole)
            shown = replace(self.disclosure(job), tokens=tokens).of(matched, turn_end)
            if shown >= matched:
                return whole, tokens
            return align_tokens(prompt, tokens[:shown], text, filler)

        found = []
        for own in (sequence for sequence in self._all if sequence.session == job.session):
            whole, tokens = align_tokens(prompt, own.tokens + own.undecoded, text, filler)
            is_turn = own.is_idle and tokens[: len(own.tokens)] == own.tokens
            found.append(disclosed(whole, tokens, len(own.tokens + own.undecoded) * is_turn))
        if shared := job.inquiry and job.inquiry.tokens_of(job.session):
            whole, tokens = align_tokens(prompt, shared, text, filler)
            found.append(disclosed(whole, tokens, len(shared) * (tokens[: len(shared)] == shared)))
        whole, tokens = catalog.align_tokens(prompt, job.session.id, filler)
        is_plain = job.request.is_owner or tokens == prompt
        turn_end = len(tokens) if is_plain else catalog.last_end(tokens).position
        _, tokens = max([*found, disclosed(whole, tokens, turn_end)], key=lambda each: each[0])
        return list(tokens if len(tokens) < self.pool.cells else prompt)

    def borrowable(self, shared: Mapping[Job, int]) -> int:
        """The cells that a job would not need, even for a moment, if it shares so many tokens."""
        lent = (min(length, self[other].lendable) for other, length in shared.items())
        most = max(lent, default=0) - 1  # The last token is always decoded.
        return most if most >= WORTH_SHARING and self.memory.can_borrow else 0

    def free_cells(self) -> int:
        lengths = sum(len(sequence.tokens) + sequence.reserved for sequence in self._all)
        return self.pool.cells - lengths + overlap_of(self._all)

    def snapshot(self, sequence: Sequence, spare: Snapshot | None = None) -> Snapshot:
        """A copy of its recurrent state, which may overwrite `spare`."""
        state = self._kv_cache.export_checkpoint(sequence.id, spare.state if spare else None)
        return Snapshot(len(sequence.tokens), state)

    # Taking and releasing.

    def take_empty(self, job: Job) -> Sequence:
        return self._start(self._spare(job.session), job, 0)

    def take(self, job: Job, most: int, stored: int, restorable: int) -> Sequence:
        """One with up to `most` of its tokens, if memory has as many as the disk; else empty."""
        resumable = self.resumable(job)
        matched = {s: min(most, s.matched(resumable)) for s in self._all}
        usable = {s: self._usable(s, matched[s], stored) for s in self._idle()}
        nearest, spare = max(usable, key=usable.__getitem__), self._spare(job.session)
        kept = usable[nearest]
        # Another chat is not cut up for its first few tokens, if there is any other way.
        spared = 2 * kept < len(nearest.tokens) and (restorable == kept or not spare.tokens)
        is_reused = kept and kept >= restorable and (spare is nearest or not spared)
        if self.memory.can_borrow:
            lender, lent = best_lender(matched)
            is_whole = is_reused and (spare is nearest or kept == len(nearest.tokens))
            if lent >= WORTH_SHARING and not (is_whole and kept >= lent):
                self._start(spare, job, lent if spare is lender else 0)
                if spare is not lender:
                    self._share(lender, spare, lent)
                return spare
        return self._start(nearest, job, kept) if is_reused else self._start(spare, job, 0)

    def release(self, job: Job) -> Sequence:
        sequence = self._taken.pop(job)
        sequence.is_idle, sequence.last_used, sequence.mark = True, time.monotonic(), None
        sequence.undecoded = job.tokens[len(sequence.tokens) :] if job.generated else []
        if not sequence.save:
            self.roll_back(sequence, 0)
        self.released += 1
        self.report_holding()
        return sequence

    def report_holding(self) -> None:
        saves = [sequence.save for sequence in self._taken.values() if sequence.save]
        holding = Holding(
            [Hold(s.session.id, s.tip.segment.id, s.tip.position) for s in saves if s.tip.segment],
            [save.session.id for save in saves],
            [s.session.id for s in self._idle() if s.session and s.tokens],
        )
        if holding != self._reported:
            self._reported = holding
            self._store.quota.tell(holding)

    # Changing tokens and cells.

    def decode(self, entries: Entries, step: Callable[[list[BatchEntry]], bool]) -> bool:
        """Run a step. If it is aborted, its sequences are as they were."""
        is_done = step(list(entries.values()))
        for job, entry in entries.items():
            self.append(self[job], entry.tokens)
            if not is_done:
                self.roll_back(self[job], entry.start)
        return is_done

    def append(self, sequence: Sequence, tokens: list[int]) -> None:
        """The runtime has just computed or imported their cells."""
        sequence.tokens += tokens

    def set_mark(self, sequence: Sequence) -> None:
        """So that the next step can be taken back."""
        if not self.memory.rolls_back and sequence.tokens:
            sequence.mark = self.snapshot(sequence, sequence.mark)

    def take_back(self, sequence: Sequence, length: int) -> None:
        """The end of the last step. Recurrent state loses all of that step."""
        if len(sequence.tokens) > length:
            self.roll_back(sequence, sequence.mark.position if sequence.mark else length)

    def roll_back(self, sequence: Sequence, length: int) -> None:
        """Recurrent state goes only to nothing, its mark, its snapshot or its present length."""
        states = {each.position: each.state for each in (sequence.snapshot, sequence.mark) if each}
        if length in states and length < len(sequence.tokens):
            length *= self._kv_cache.import_checkpoint(sequence.id, length, states[length])
        self._kv_cache.truncate(sequence.id, length)
        del sequence.tokens[length:], sequence.undecoded[:]
        for other in [other for other, count in sequence.shared.items() if count > length]:
            set_shared(sequence, self._all[other], length)
        if not length:
            sequence.snapshot = sequence.mark = None
            if sequence.save:
                sequence.save.snapshots.clear()

    def merge(self, sequence: Sequence) -> None:
        """Give up those of its cells that another sequence has as well."""
        lender, lent = best_lender(
            {s: 0 if s is sequence else common_length(s.tokens, sequence.tokens) for s in self._all}
        )
        is_news = lent >= WORTH_SHARING + max(sequence.shared.values(), default=0)
        if is_news and self.memory.can_share:
            self._share(lender, sequence, lent)

    def make_room(self, cells: int) -> bool:
        """Drop idle sequences, which are on disk, until that many cells are free."""
        while self.free_cells() < cells:
            if not (idle := [s for s in self._idle() if s.tokens]):
                return False
            self.roll_back(min(idle, key=lambda sequence: sequence.last_used), 0)
        return True

    def forget_idle(self) -> None:
        for sequence in self._idle():
            self.roll_back(sequence, 0)
            sequence.save = None
        self.report_holding()

    def wipe(self) -> None:
        """A cell that is given up keeps its bytes. This clears them, and needs all to be idle."""
        self.forget_idle()
        self._kv_cache.wipe()
        self._store.buffers.wipe()

    def _share(self, lender: Sequence, borrower: Sequence, length: int) -> None:
        """The borrower shares no more than that with any other so far."""
        self._kv_cache.share(lender.id, borrower.id, length)
        self.append(borrower, lender.tokens[len(borrower.tokens) : length])
        for other in set(self._all) - {borrower}:
            lent = length if other is lender else min(length, lender.shared.get(other.id, 0))
            set_shared(borrower, other, lent)

    def _start(self, sequence: Sequence, job: Job, length: int) -> Sequence:
        last, session = sequence.save, job.session
        sequence.failed_before = bool(last and last.failure and last.session == session)
        self.roll_back(sequence, length)
        sequence.is_idle, sequence.save, self._taken[job] = False, None, sequence
        if session:
            failure = DELETED if job.is_deleted else self._kv_cache.spec.why_unsaved
            sequence.save = Save(sequence.id, sequence.tokens, session, failure=failure)
        return sequence

    def _idle(self) -> list[Sequence]:
        return [sequence for sequence in self._all if sequence.is_idle]

    def _usable(self, sequence: Sequence, matched: int, stored: int) -> int:
        snapshot = sequence.snapshot.position if sequence.snapshot else 0
        length = self.memory.resumes_at(matched, len(sequence.tokens), snapshot)
        oldest, failure = self.memory.first_needed(length), sequence.save and sequence.save.failure
        # Rows that have left the window unsaved must be computed again, if saving them may work.
        if not (failure == NO_ROOM or (failure and sequence.failed_before)):
            oldest = min(oldest, stored)
        return length if self._kv_cache.holds_rows(sequence.id, oldest) else 0

    def _spare(self, session: Tag | None) -> Sequence:
        """The one least missed: the same chat's stale copy, an empty one, or the longest unused."""

        def worth(sequence: Sequence) -> tuple[bool, bool, float]:
            stale = bool(session and sequence.tokens) and sequence.session == session
            return not stale, bool(sequence.tokens), sequence.last_used

        return min(self._idle(), key=worth)


def best_lender(matched: Mapping[Sequence, int]) -> tuple[Sequence, int]:
    """Of equals, a running one: its cells stay in any case."""
    lent = ((sequence, min(length, sequence.lendable)) for sequence, length in matched.items())
    return max(lent, key=lambda each: (each[1], not each[0].is_idle))


def overlap_of(sequences: Iterable[Sequence]) -> int:
    return overlap({sequence.id: sequence.shared for sequence in sequences})


def set_shared(one: Sequence, other: Sequence, length: int) -> None:
    one.shared[other.id] = other.shared[one.id] = length
    if not length:
        del one.shared[other.id], other.shared[one.id]
