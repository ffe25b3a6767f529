"""A GGUF chat model, as the scheduler's `Runtime`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc.messages import Load, Tokenize
from keepwarm.engine.models.footprint import BATCH
from keepwarm.engine.runtimes.inputs import MediaCache
from keepwarm.engine.runtimes.llama.draft_model import open_draft_model
from keepwarm.engine.runtimes.llama.kv_cache import LlamaKVCache
from keepwarm.engine.runtimes.llama.model import LONGEST_LIST, Context, Model, Report
from keepwarm.engine.runtimes.llama.native import NativeError, bridge
from keepwarm.engine.runtimes.llama.preparer import Preparer
from keepwarm.engine.runtimes.llama.run import LlamaRunner
from keepwarm.engine.runtimes.llama.split_prefill import SplitPrefill
from keepwarm.engine.runtimes.protocol import BatchEntry, DraftModel, KVCache, Prompt, Runner
from keepwarm.engine.types.events import Tokens
from keepwarm.engine.types.request import Request

LONGEST_DRAFT = 15


class LlamaRuntime:
    spare_outputs = LONGEST_DRAFT

    def __init__(self, load: Load, report: Report, weights_digest: Callable[[], str]) -> None:
        self.context, self.parallel = load.context, load.parallel
        self.batch = (load.settings.batch or BATCH) + self.parallel
        sizes: dict[str, Any] = {
            "n_batch": self.batch,
            "n_ubatch": self.batch,
            "n_seq_max": self.parallel,
            "n_outputs_max": self.parallel + LONGEST_DRAFT,
        }
        model = Model(load, report, **sizes)
        report("context", 1)
        self.backend, self._context = model.backend, Context(model, load, **sizes)
        is_whole = not load.settings.prefill_backend
        can_shortlist = bridge.kw_can_shortlist(self._context.handle, LONGEST_LIST)
        self._context.shortlists = is_whole and can_shortlist
        self._context.counts_threads = self.backend == "cpu"
        self._contexts, self._step = [self._context], self._context.step
        self._preparer = Preparer(model, load, self._context.logits, model.adapters)
        self.reads_clock, vocabulary = self._preparer.reads_clock, self._preparer.vocabulary

        self.draft_model: DraftModel | None = None
        self.warnings: list[str] = []
        try:
            if load.draft_files:
                self.draft_model = open_draft_model(model, self._context, load)
        except NativeError as error:
            self.warnings.append(f"{load.model} runs without its draft_model: {error}.")

        self.runner: Runner | None = None
        if is_whole and not self.draft_model:  # which must follow each step
            self.runner = LlamaRunner(self._context, self.backend)

        report("warm-up", 1)
        self.step([BatchEntry(0, 0, [0, 0], outputs=1, shortlist=1)])
        kv_cache = LlamaKVCache(self._context, vocabulary, load, weights_digest())
        kv_cache.truncate(0, 0)
        self.kv_cache: KVCache = kv_cache
        if prefill_backend := load.settings.prefill_backend:
            load = replace(
                load, draft_files=(), settings=replace(load.settings, backend=prefill_backend)
            )
            self._contexts.append(context := Context(Model(load, report, **sizes), load, **sizes))
            copy = LlamaKVCache(context, vocabulary, load, weights_digest())
            self.kv_cache = split = SplitPrefill(
                (context, copy), (self._context, kv_cache), self.batch
            )
            self.backend, self._step = f"{prefill_backend}+{model.backend}", split.step
            split.warm_up()
        self.interruptible = self.backend == "cpu"  # GPUs ignore an abort
        self.longest_draft = 0 if load.settings.drafts is False else LONGEST_DRAFT

    def prepare(self, request: Request, now: int, cache: MediaCache | None = None) -> Prompt:
        return self._preparer.prepare(request, now, self.kv_cache.spec.checkpoints, cache)

    def count(self, request: Request, now: int) -> int:
        return self._preparer.count(request, now)

    def render(self, request: Request, now: int) -> str:
        return self._preparer.render(request, now)

    def tokenize(self, work: Tokenize) -> Tokens:
        return self._preparer.vocabulary.look_up(work)

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        return self._step(entries)

    def set_abort(self, abort: bool) -> None:
        for context in self._contexts:
            context.abort.value = abort

    def use_threads(self, decode: Threads, prefill: Threads) -> None:
        for context in self._contexts:
            context.pools.resize(decode, prefill)
