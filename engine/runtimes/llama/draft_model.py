"""A second model that guesses a reply's next tokens: a smaller one, or an MTP head.

Nothing of it is stored. After a restore it starts from the conversation's last tokens, so a session
resumes as soon as it would without one.
"""

import ctypes
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models.footprint import DRAFT_CONTEXT
from keepwarm.engine.runtimes.llama.model import Context, Model
from keepwarm.engine.runtimes.llama.native import NativeError, bridge, checked, llama
from keepwarm.engine.runtimes.protocol import BatchEntry, DraftModel
from keepwarm.engine.types.tokens import common_length

LONGEST, LONGEST_MTP = 8, 2  # tokens; llama.cpp's MTP drafter always drafts its longest
OPENING, RECENT = 4, 256  # tokens that a smaller model starts from; attention needs the first few
CATCH_UP = 64  # tokens before one step, so that a short reply does not wait for them all

Row = tuple[int, int, int]  # sequence, position, token


def open_draft_model(target: Model, context: Context, load: Load) -> DraftModel:
    """Raises NativeError if their vocabularies differ."""
    model = target
    if list(load.draft_files) != list(load.files):
        model = Model(replace(load, files=load.draft_files, memory=0, adapters=()), lambda *_: None)
        if not bridge.kw_can_draft(target.handle, model.handle):
            llama.llama_model_free(model.handle)
            raise NativeError("the two have different vocabularies")
    return (MtpHead if load.draft_is_head else SmallerModel)(model, context, load)


class Drafter:
    def __init__(self, context: Context, target: Context, longest: int, *, mtp: bool) -> None:
        self._context, self._memory = context, llama.llama_get_memory(context.handle)
        self._longest, self._vocabulary = longest, target.vocabulary_size
        self._handle = checked(bridge.kw_drafter_new(target.handle, context.handle, mtp, longest))

    def _draft(self, asks: list[Row], length: int) -> dict[int, list[int]]:
        length = min(length, self._longest)
        out = (ctypes.c_int32 * (len(asks) * length))()
        self._context.pools.attach(self._context.handle, decoding=True)
        checked(bridge.kw_draft(self._handle, as_array(asks), len(asks), length, out))
        return {
            sequence: list(takewhile(self._is_token, out[i * length : (i + 1) * length]))
            for i, (sequence, _, _) in enumerate(asks)
        }

    def _is_token(self, token: int) -> bool:
        """One vocabulary may be padded further than the other."""
        return 0 <= token < self._vocabulary

    def wipe(self) -> None:
        llama.llama_memory_clear(self._memory, True)


@dataclass
class View:
    """What a smaller model has of a sequence: its opening, and all after some skipped tokens."""

    tokens: list[int] = field(default_factory=list)
    skipped: int = 0

    def wanted(self, tokens: list[int], vocabulary: int) -> list[int]:
        view = within(vocabulary, tokens[:OPENING] + tokens[OPENING + self.skipped :])
        missing = len(view) - common_length(self.tokens, view)
        fits = min(len(tokens), OPENING + RECENT) <= len(view) <= DRAFT_CONTEXT - LONGEST
        if missing > OPENING + RECENT or not fits:
            self.skipped = max(0, len(tokens) - OPENING - RECENT)
        return within(vocabulary, tokens[:OPENING] + tokens[OPENING + self.skipped :])


class SmallerModel(Drafter):
    def __init__(self, model: Model, target: Context, load: Load) -> None:
        batch = CATCH_UP * load.parallel
        sizes = {"n_batch": batch, "n_ubatch": batch, "n_outputs_max": load.parallel}
        load = replace(load, context=DRAFT_CONTEXT * load.parallel)
        context = Context(
            model, load, target.pools, n_seq_max=load.parallel, swa_full=True, **sizes
        )
        super().__init__(context, target, LONGEST, mtp=False)
        self._views: dict[int, View] = defaultdict(View)
        checks = llama.llama_model_is_recurrent, llama.llama_model_is_hybrid
        self._is_recurrent = any(check(model.handle) for check in checks)

    def follow(self, entries: Sequence[BatchEntry]) -> None:
        """It catches up only when it is asked for a draft."""

    def draft(self, sequences: Mapping[int, list[int]], length: int) -> dict[int, list[int]]:
        entries, asks = [], []
        for sequence, tokens in sequences.items():
            known = self._views[sequence].wanted(tokens, self._context.vocabulary_size)
            held, last = self._keep(sequence, known[:-1]), len(known) - 1
            if new := known[len(held) : min(last, len(held) + CATCH_UP)]:
                entries.append(BatchEntry(sequence, len(held), new, outputs=0))
                held += new
            if len(held) == last:
                asks.append((sequence, last, known[last]))
        if entries:
            self._context.step(entries)
        return self._draft_and_keep(asks, length) if asks else {}

    def wipe(self) -> None:
        super().wipe()
        self._views.clear()

    def _keep(self, sequence: int, wanted: list[int]) -> list[int]:
        held = self._views[sequence].tokens
        same = common_length(held, wanted)
        del held[0 if self._is_recurrent and same < len(held) else same :]
        checked(llama.llama_memory_seq_rm(self._memory, sequence, len(held), -1))
        return held

    def _draft_and_keep(self, asks: list[Row], length: int) -> dict[int, list[int]]:
        if not self._is_recurrent:
            drafts = self._draft(asks, length)
            for sequence, position, token in asks:
                decoded = llama.llama_memory_seq_pos_max(self._memory, sequence) + 1 - position
                self._views[sequence].tokens += [token, *drafts[sequence]][:decoded]
            return drafts
        # Recurrent state cannot forget a wrong guess, so it goes back to before them all.
        partial = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        states = {
            sequence: self._context.export_state(sequence, partial) for sequence, _, _ in asks
        }
        drafts = self._draft(asks, length)
        for sequence, state in states.items():
            checked(self._context.import_state(sequence, state, partial))
        return drafts


class MtpHead(Drafter):
    def __init__(self, model: Model, target: Context, load: Load) -> None:
        batch = llama.llama_n_batch(target.handle)
        sizes = {"n_batch": batch, "n_ubatch": batch, "n_outputs_max": load.parallel}
        kind = llama.LLAMA_CONTEXT_TYPE_MTP
        context = Context(
            model, load, target.pools, n_seq_max=load.parallel, ctx_type=kind, **sizes
        )
        super().__init__(context, target, LONGEST_MTP, mtp=True)

    def follow(self, entries: Sequence[BatchEntry]) -> None:
        rows = []
        for sequence, start, tokens, *_ in entries:
            bridge.kw_mtp_rewind(self._handle, sequence, start)
            known = enumerate(within(self._vocabulary, tokens), start)
            rows += [(sequence, position, token) for position, token in known]
        self._context.pools.attach(self._context.handle, decoding=len(rows) == len(entries))
        if not bridge.kw_mtp_follow(self._handle, as_array(rows), len(rows)):
            self.wipe()  # its cells are full of chats that the target has dropped
            return
        self._context.pools.free_retired(self._context.handle)

    def draft(self, sequences: Mapping[int, list[int]], length: int) -> dict[int, list[int]]:
        asks = [(sequence, len(tokens) - 1, tokens[-1]) for sequence, tokens in sequences.items()]
        for sequence, position, _ in asks:
            bridge.kw_mtp_rewind(self._handle, sequence, position)
        return self._draft(asks, length)


def within(vocabulary: int, tokens: list[int]) -> list[int]:
    """Any token will do for an image's, or for one that this model lacks."""
    return [token if token < vocabulary else 0 for token in tokens]


def as_array(rows: list[Row]) -> "ctypes.Array[ctypes.c_int32]":
    return (ctypes.c_int32 * (3 * len(rows)))(*chain.from_iterable(rows))
