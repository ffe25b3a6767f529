"""A GGUF embedding model, or a reranker, whose vector for a pair of texts is its score."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

from keepwarm.engine.ipc.messages import Load, Rerank
from keepwarm.engine.runtimes.llama.model import Context, Model, Report
from keepwarm.engine.runtimes.llama.native import checked, llama, stop_if_cancelled
from keepwarm.engine.runtimes.llama.prompt.special_tokens import Escaper
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.runtimes.llama.reranker import Pairs
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.runtimes.truncation import most_counted, too_long
from keepwarm.engine.types.errors import InvalidRequestError

TOO_LARGE = "That is too large: split it, or send `truncate: true`."
TEXTS_IN_A_STEP = 16
TOKENS_IN_A_STEP = 512  # attention's cost grows with the square of a step's tokens


class Embedder:
    def __init__(self, load: Load, report: Report) -> None:
        sizes: dict[str, Any] = {
            "embeddings": True,
            "n_batch": load.context,
            "n_ubatch": load.context,
            "n_seq_max": TEXTS_IN_A_STEP,
        }
        model = Model(load, report, **sizes)
        report("context", 1)
        self.backend, self._size = model.backend, load.context
        pooling = model.metadata(f"{model.metadata('general.architecture')}.pooling_type")
        unpooled = pooling in (None, str(llama.LLAMA_POOLING_TYPE_NONE))
        pooling_type = llama.LLAMA_POOLING_TYPE_MEAN if unpooled else int(pooling or 0)
        pooling_type = llama.LLAMA_POOLING_TYPE_RANK if load.ranks else pooling_type
        self._context = Context(model, load, pooling_type=pooling_type, **sizes)
        self.use_threads = self._context.pools.resize
        self._width: int = llama.llama_model_n_embd_out(model.handle)
        self.vocabulary = Vocabulary(model.handle, most=most_counted(load.context))
        self._escaper = Escaper(self.vocabulary.special_tokens.values())
        self.pairs = Pairs(model, self.vocabulary) if load.ranks else None

    def tokenize(
        self, texts: Sequence[str | Sequence[int]], truncate: bool
    ) -> tuple[list[list[int]], list[str]]:
        """Their tokens, and warnings."""
        prompts = [
            self._tokens(text, f"input[{index}]", truncate) for index, text in enumerate(texts)
        ]
        cut = sum(len(tokens) > self._size for tokens in prompts)
        # The last token may be the one that is pooled, or a separator that the model expects.
        prompts = [p[: self._size - 1] + p[-1:] if len(p) > self._size else p for p in prompts]
        return prompts, [f"{cut} of the inputs were cut to {self._size} tokens."] if cut else []

    def tokenize_pairs(self, work: Rerank) -> tuple[list[list[int]], list[str]]:
        assert self.pairs
        query, prompts, cut = self._bare(work.query), [], 0
        for index, text in enumerate(work.documents):
            length = len(self.pairs.join(query, document := self._bare(text)))
            if length > self._size and not work.truncate:
                raise too_long(length, self._size, f"query and documents[{index}]", TOO_LARGE)
            cut += length > self._size
            prompts.append(self.pairs.join(query, document, self._size)[: self._size] or [0])
        return prompts, [f"{cut} of the pairs were cut to {self._size} tokens."] if cut else []

    def fits(self, texts: int, tokens: int) -> bool:
        return texts <= TEXTS_IN_A_STEP and tokens <= min(self._size, TOKENS_IN_A_STEP)

    def run(self, texts: Sequence[list[int]]) -> list[Sequence[float]]:
        llama.llama_memory_clear(llama.llama_get_memory(self._context.handle), False)
        self._context.step([BatchEntry(i, 0, each, len(each)) for i, each in enumerate(texts)])
        return [self._vector(sequence) for sequence in range(len(texts))]

    def _vector(self, sequence: int) -> Sequence[float]:
        vector = checked(llama.llama_get_embeddings_seq(self._context.handle, sequence))
        if self.pairs:
            return [vector[0]]
        length = math.hypot(*(values := vector[: self._width])) or 1
        return array("d", [value / length for value in values])

    def _bare(self, text: str) -> list[int]:
        stop_if_cancelled()
        return self.vocabulary.tokenize(self._escaper.text(text), whole=False)

    def _tokens(self, text: str | Sequence[int], name: str, truncate: bool) -> list[int]:
        stop_if_cancelled()
        if isinstance(text, str):
            tokens = self.vocabulary.tokenize(self._escaper.text(text))
        else:
            self.vocabulary.require_ids(tokens := list(text), "input")
        if not tokens:
            raise InvalidRequestError(f"{name} has no tokens.", "input")
        if len(tokens) > self._size and not truncate:
            raise too_long(len(tokens), self._size, name, TOO_LARGE)
        return tokens
