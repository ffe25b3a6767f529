"""Generate replies, and record the output head's input and top tokens at each position."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama.head.openings import LONGEST_PROMPT
from keepwarm.engine.runtimes.llama.model import Context, Model
from keepwarm.engine.runtimes.llama.native import checked, llama
from keepwarm.engine.runtimes.llama.preparer import load_template
from keepwarm.engine.runtimes.llama.prompts import Prompter
from keepwarm.engine.runtimes.llama.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.types.request import Message, Request

RANKS = 128  # how many of the likeliest tokens are recorded
CHOICES = 40  # how many of those are sampled from


class Transcript(NamedTuple):
    """A row for each position."""

    states: NDArray[np.float32]
    likeliest: NDArray[np.intp]  # tokens, the likeliest first


class Recorder:
    def __init__(self, model: Model, load: Load) -> None:
        self._context = Context(
            model,
            load,
            n_batch=LONGEST_PROMPT,
            n_ubatch=LONGEST_PROMPT,
            n_seq_max=load.parallel,
            n_outputs_max=load.parallel,
            pooling_type=llama.LLAMA_POOLING_TYPE_NONE,
        )
        template = load_template(model, load)
        self._vocabulary = Vocabulary(model.handle, template.source)
        self._prompter = Prompter(template, self._vocabulary)
        self._width: int = llama.llama_model_n_embd_out(model.handle)
        self._random = np.random.default_rng(0)

    def record(self, openings: Sequence[str], length: int) -> Transcript:
        """Generate `length` tokens in reply to each opening, as one batch."""
        context = self._context.handle
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        llama.llama_set_embeddings(context, False)
        entries = [self._prefill(sequence, opening) for sequence, opening in enumerate(openings)]
        llama.llama_set_embeddings(context, True)  # a token's embedding is the head's input
        states, likeliest = [], []
        for _ in range(length):
            self._context.step(entries)
            for row, entry in enumerate(entries):
                state = checked(llama.llama_get_embeddings_ith(context, row))
                states.append(np.ctypeslib.as_array(state, (self._width,)).copy())
                tokens, logits = self._highest(row)
                likeliest.append(tokens)
                entries[row] = BatchEntry(
                    row, entry.start + 1, [self._sample(tokens, logits)], outputs=1
                )
        return Transcript(np.array(states), np.array(likeliest))

    def _prefill(self, sequence: int, opening: str) -> BatchEntry:
        """Prefill all of the prompt but its last token, and return the entry for that token."""
        chat = self._prompter.render(Request(messages=[Message("user", opening)]), now=0)
        *tokens, last = self._prompter.tokenize(chat)[-LONGEST_PROMPT:]
        self._context.step([BatchEntry(sequence, 0, tokens, outputs=0)])
        return BatchEntry(sequence, len(tokens), [last], outputs=1)

    def _highest(self, row: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        pointer = checked(llama.llama_get_logits_ith(self._context.handle, row))
        logits = np.ctypeslib.as_array(pointer, (self._vocabulary.size,))
        tokens = np.argpartition(logits, -RANKS)[-RANKS:]
        tokens = tokens[np.argsort(-logits[tokens])]
        return tokens, logits[tokens]

    def _sample(self, tokens: NDArray[np.intp], logits: NDArray[np.float32]) -> int:
        """Avoids the end-of-turn token, after which a model has nothing sensible to say."""
        order = np.argsort(-(logits[:CHOICES] + self._random.gumbel(size=CHOICES)))
        going_on = (t for t in tokens[order].tolist() if not self._vocabulary.ends_turn(t))
        return int(next(going_on, tokens[0]))
