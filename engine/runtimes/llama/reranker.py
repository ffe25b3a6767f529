"""A query and a document as one input of a reranker, and its output as a score."""

import math
import re
from collections.abc import Callable

from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import llama
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary

Tokens = list[int]


class Pairs:
    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self._gives_probability = model.metadata("general.architecture") in ("qwen3", "qwen3vl")
        self._parts: list[Tokens | str]  # tokens, and the names of what goes between them
        if template := llama.llama_model_chat_template(model.handle, b"rerank"):
            pieces = re.split(r"\{(query|document)\}", template.decode(errors="replace"))
            self._parts = [
                piece if index % 2 else vocabulary.tokenize(piece, whole=False)
                for index, piece in enumerate(pieces)
            ]
            return
        # BERT's is [CLS] A [SEP] B [SEP], and RoBERTa's <s> A </s></s> B </s>.
        first, last = (ends := vocabulary.tokenize(""))[:-1], ends[-1:]
        is_bert = model.metadata("tokenizer.ggml.model") == "bert"
        doubles = not is_bert and llama.llama_vocab_get_add_sep(vocabulary.handle)
        self._parts = [first, "query", last * (1 + doubles), "document", last]

    def join(self, query: Tokens, document: Tokens, most: int | None = None) -> Tokens:
        """To fit in `most` tokens, the longer of the two is cut first."""
        if most is not None:
            room = max(0, most - len(self.join([], [])))
            query = query[: max(room - len(document), room // 2)]
            document = document[: room - len(query)]
        texts = {"query": query, "document": document}
        return [t for part in self._parts for t in (texts[part] if isinstance(part, str) else part)]

    def scorer(self, raw: bool) -> Callable[[float], float]:
        return float if raw or self._gives_probability else sigmoid


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(min(-logit, 700)))
