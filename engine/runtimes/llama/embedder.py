"""A GGUF embedding model."""

import math
from collections.abc import Iterator, Sequence

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama.model import Context, Model, Report
from keepwarm.engine.runtimes.llama.native import checked, llama
from keepwarm.engine.runtimes.llama.special_tokens import Escaper
from keepwarm.engine.runtimes.llama.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.runtimes.truncation import most_counted, too_long
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.events import Embeddings

TEXTS_IN_A_STEP = 16
TOKENS_IN_A_STEP = 512  # attention's cost grows with the square of a step's tokens


class Embedder:
    def __init__(self, load: Load, report: Report) -> None:
        model = Model(load, report)
        report("context", 1)
        self.backend, self._name, self._size = model.backend, load.model, load.context
        pooling = model.metadata(f"{model.metadata('general.architecture')}.pooling_type")
        unpooled = pooling in (None, str(llama.LLAMA_POOLING_TYPE_NONE))
        self._context = Context(
            model,
            load,
            embeddings=True,
            pooling_type=llama.LLAMA_POOLING_TYPE_MEAN if unpooled else int(pooling or 0),
            n_batch=load.context,
            n_ubatch=load.context,
            n_seq_max=TEXTS_IN_A_STEP,
        )
        self.use_threads = self._context.pools.resize
        self._ranks = pooling == str(llama.LLAMA_POOLING_TYPE_RANK)
        self._width: int = llama.llama_model_n_embd_out(model.handle)
        self.vocabulary = Vocabulary(model.handle, most=most_counted(load.context))
        self._escaper = Escaper(self.vocabulary.special_tokens.values())

    def embed(self, texts: Sequence[str | Sequence[int]], truncate: bool = False) -> Embeddings:
        if self._ranks:
            raise InvalidRequestError(
                f"{self._name} ranks texts, and gives no embeddings.", "model"
            )
        prompts = [
            self._tokens(text, f"input[{index}]", truncate) for index, text in enumerate(texts)
        ]
        cut = sum(len(tokens) > self._size for tokens in prompts)
        # The last token may be the one that is pooled, or a separator that the model expects.
        prompts = [p[: self._size - 1] + p[-1:] if len(p) > self._size else p for p in prompts]
        vectors = [vector for step in self._steps(prompts) for vector in self._run(step)]
        warnings = [f"{cut} of the inputs were cut to {self._size} tokens."] if cut else []
        return Embeddings(self._name, vectors, sum(map(len, prompts)), warnings)

    def _tokens(self, text: str | Sequence[int], name: str, truncate: bool) -> list[int]:
        if isinstance(text, str):
            tokens = self.vocabulary.tokenize(self._escaper.text(text))
        else:
            self.vocabulary.require_ids(tokens := list(text), "input")
        if not tokens:
            raise InvalidRequestError(f"{name} has no tokens.", "input")
        if len(tokens) > self._size and not truncate:
            raise too_long(len(tokens), self._size, name, "Split it, or send `truncate: true`.")
        return tokens

    def _steps(self, prompts: list[list[int]]) -> Iterator[list[BatchEntry]]:
        step: list[BatchEntry] = []
        for tokens in prompts:
            size = len(tokens) + sum(len(entry.tokens) for entry in step)
            if step and (len(step) == TEXTS_IN_A_STEP or size > min(self._size, TOKENS_IN_A_STEP)):
                yield step
                step = []
            step.append(BatchEntry(len(step), 0, tokens, outputs=len(tokens)))
        if step:
            yield step

    def _run(self, step: list[BatchEntry]) -> Iterator[list[float]]:
        context = self._context.handle
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        self._context.step(step)
        for entry in step:
            vector = checked(llama.llama_get_embeddings_seq(context, entry.sequence))[: self._width]
            length = math.hypot(*vector) or 1
            yield [value / length for value in vector]
