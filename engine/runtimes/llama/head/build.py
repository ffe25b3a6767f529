"""Fit an approximate head to a model, check it on other text, and store it only if it passes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models import head_file
from keepwarm.engine.models.header import Tensor, read_header
from keepwarm.engine.runtimes.llama.head import openings
from keepwarm.engine.runtimes.llama.head.approximate import ApproximateHead
from keepwarm.engine.runtimes.llama.head.fit import ExactHead, fit
from keepwarm.engine.runtimes.llama.head.transcript import Recorder, Transcript
from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import bridge, checked, llama
from keepwarm.engine.types.errors import ModelError

SHORTLISTS = (512, 1024, 2048)
MOST_ROWS = 16  # that the kernel takes at once
LEAST_DEPTH, LEAST_RECALL = 40, 0.999
# A shortlist is chosen on the text that was fitted, so it has to clear a higher bar there.
AIMED_DEPTH, AIMED_RECALL = 64, 0.9993


class Check(NamedTuple):
    positions: int
    top_tokens_missed: int
    recalls: Sequence[float]  # the share found of the likeliest 1, 2, 3... tokens

    @classmethod
    def of(cls, found: NDArray[np.bool_]) -> "Check":
        """`found` has a row for each position, and a column for each rank."""
        recalls = found.mean(axis=0).cumsum() / np.arange(1, found.shape[1] + 1)
        return cls(len(found), int((~found[:, 0]).sum()), recalls.tolist())

    def depth(self, recall: float = LEAST_RECALL) -> int:
        """How many of the likeliest tokens the shortlist can be trusted to hold."""
        short = (rank for rank, share in enumerate(self.recalls) if share < recall)
        return 0 if self.top_tokens_missed else next(short, len(self.recalls))

    def __str__(self) -> str:
        return (
            f"the top token at {self.positions - self.top_tokens_missed} of {self.positions} "
            f"held-out positions, and {self.recalls[LEAST_DEPTH - 1]:.3%} of the top {LEAST_DEPTH}"
        )


def build(load: Load) -> str:
    """Returns what the check found. Raises `ModelError` if the model is to keep its exact head."""
    assert load.weights_digest
    model = Model(load, lambda *_: None)
    shard, offset, tensor = locate(load.files, bridge.kw_head_name(model.handle).decode())
    width, vocabulary = tensor.shape
    fits = width == llama.llama_model_n_embd_out(model.handle) and width % head_file.BLOCK == 0
    if not fits or vocabulary < 8 * SHORTLISTS[-1]:
        raise ModelError(f"An output head of {vocabulary} by {width} cannot be approximated.")

    recorder = Recorder(model, load)
    fitting = recorder.record(openings.FITTING, openings.FITTING_LENGTH)
    held_out = recorder.record(openings.HELD_OUT, openings.HELD_OUT_LENGTH)
    arrays = fit(ExactHead(load.files[shard], offset, tensor), fitting.states)

    def check(facts: head_file.Facts, transcript: Transcript) -> Check:
        bridge.kw_use_head(ApproximateHead(model, load, facts, arrays).handle)
        return Check.of(shortlisted(model, transcript, vocabulary, load.prefill_threads.count))

    *smaller, largest = (head_file.Facts(size, 0, shard, offset) for size in SHORTLISTS)
    enough = (f for f in smaller if check(f, fitting).depth(AIMED_RECALL) >= AIMED_DEPTH)
    facts = next(enough, largest)
    result = check(facts, held_out)
    finding = f"Its shortlist of {facts.shortlist} had {result}."
    if result.depth() < LEAST_DEPTH:
        raise ModelError(f"{finding} That is too few.")
    path = head_file.path_of(load.heads, load.weights_digest)
    head_file.write(path, facts._replace(depth=result.depth()), arrays)
    return finding


def locate(files: Sequence[Path], name: str) -> tuple[int, int, Tensor]:
    for shard, header in enumerate(map(read_header, files)):
        if (tensor := header.tensors.get(name)) and len(tensor.shape) == 2:
            return shard, header.size + tensor.offset, tensor
    raise ModelError("The model has no plain output head.")


def shortlisted(
    model: Model, transcript: Transcript, vocabulary: int, threads: int
) -> NDArray[np.bool_]:
    """Which of the likeliest tokens are in the shortlist, using the same kernel as serving does."""
    found = []
    for first in range(0, len(transcript.states), MOST_ROWS):
        rows = slice(first, first + MOST_ROWS)
        states, likeliest = transcript.states[rows], transcript.likeliest[rows]
        logits = np.empty((len(states), vocabulary), np.float32)
        checked(
            bridge.kw_run_head(
                model.handle, states.ctypes.data, len(states), logits.ctypes.data, threads
            )
        )
        if np.isfinite(logits[0]).all():
            raise ModelError("The approximate head could not be run.")
        found.append(np.isfinite(np.take_along_axis(logits, likeliest, axis=1)))
    return np.vstack(found)
