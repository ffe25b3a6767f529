"""What moving KV rows to other positions costs in recall: python -m bench.moved_rows MODEL_FILE

A prompt's blocks take their rows from an earlier prompt that had them elsewhere, turned by
llama.cpp's own shift, and the first tokens of each are prefilled again. The model must be dense.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.facts import CITIES, fact
from keepwarm import ModelSettings, Settings
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.llama.model import Context, Model
from keepwarm.engine.runtimes.llama.native import llama
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice

SEAM = 8  # tokens
EARLIER, NOW, MOVING = range(3)  # sequences
SYSTEM = "<|im_start|>system\nAnswer from what you are given.<|im_end|>\n<|im_start|>user\n"
REPLY = "<|im_end|>\n<|im_start|>assistant\n"
NEXT = "<|im_end|>\n<|im_start|>user\n"


class Trial(NamedTuple):
    earlier: list[str]
    now: list[str]
    answer: str


def reordered(seed: int) -> Trial:
    facts = [fact(6 * seed + number, asides=3) for number in range(6)]
    passages = [f"{each.text}\n\n" for each in facts]
    asked, shuffled = facts[seed % 6], random.Random(seed).sample(passages, 6)
    question = f"{asked.question}{REPLY}The {asked.person} moved to"
    return Trial([SYSTEM, *passages], [SYSTEM, *shuffled, question], asked.city)


def redrawn(seed: int) -> Trial:
    """A list before the chat gains a line, and one of its lines changes."""
    facts = [fact(9 * seed + number) for number in range(9)]
    lines, asked = [f"The {f.person} lives in {f.city}.\n" for f in facts[:6]], facts[seed % 5]
    city = next(city for city in CITIES if all(city != each.city for each in facts))
    now = "".join(lines).replace(asked.city, city)
    chat = "".join(f"{NEXT}{each.text}{REPLY}I see." for each in facts[6:])
    chat += f"{NEXT}I will visit the {asked.person} there.{REPLY}Have a good trip."
    question = f"{NEXT}Where am I going?{REPLY}You are going to the city of"
    return Trial([SYSTEM, "".join(lines[:5]), chat], [SYSTEM, now, chat, question], city)


class Rig:
    def __init__(self, file: Path, state: Path) -> None:
        settings = Settings(state=state, defaults=ModelSettings(context=2048, backend="cpu"))
        load = make_plan(Registry([file], [], {}).scan()[0], settings, Choice()).load
        model = Model(load, lambda *_: None)
        self.context, self.vocabulary = Context(model, load, n_seq_max=3), Vocabulary(model.handle)
        self.memory = llama.llama_get_memory(self.context.handle)

    def logprobs(self, earlier: list[str], now: list[str]) -> NDArray[np.float64]:
        llama.llama_memory_clear(self.memory, False)
        starts, position = {}, 0
        for block in earlier:
            starts[block], position = position, self._decode(EARLIER, position, self.tokens(block))
        position = 0
        for block in now:
            tokens = self.tokens(block)
            self._decode(NOW, position, tokens[:SEAM] if block in starts else tokens)
            if block in starts:
                self._move(starts[block] + SEAM, starts[block] + len(tokens), position + SEAM)
            position += len(tokens)
        found = llama.llama_get_logits_ith(self.context.handle, -1)
        logits = np.ctypeslib.as_array(found, [self.vocabulary.size]).astype(np.float64)
        return np.asarray(logits - np.logaddexp.reduce(logits))

    def tokens(self, text: str) -> list[int]:
        return self.vocabulary.tokenize(text, whole=False)

    def _decode(self, sequence: int, start: int, tokens: list[int]) -> int:
        self.context.step([BatchEntry(sequence, start, tokens, outputs=1)])
        return start + len(tokens)

    def _move(self, start: int, end: int, to: int) -> None:
        llama.llama_memory_seq_cp(self.memory, EARLIER, MOVING, start, end)
        llama.llama_memory_seq_rm(self.memory, EARLIER, start, end)
        llama.llama_memory_seq_add(self.memory, MOVING, -1, -1, to - start)
        llama.llama_memory_seq_cp(self.memory, MOVING, NOW, -1, -1)
        llama.llama_memory_seq_rm(self.memory, MOVING, -1, -1)


def table(rig: Rig, trials: int) -> Iterator[str]:
    yield "| prompt | recall, cold | recall, moved | KL divergence |\n| --- | --- | --- | --- |"
    for make in reordered, redrawn:
        found = defaultdict(list)
        for earlier, now, answer in map(make, range(trials)):
            cold, moved = rig.logprobs([], now), rig.logprobs(earlier, now)
            found["cold"].append(cold.argmax() == (right := rig.tokens(f" {answer}")[0]))
            found["moved"].append(moved.argmax() == right)
            found["kl"].append(np.exp(cold) @ (cold - moved))
        recalls = " | ".join(f"{sum(found[way])} of {trials}" for way in ("cold", "moved"))
        yield f"| {make.__name__} | {recalls} | {np.mean(found['kl']):.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="one with ChatML's special tokens")
    parser.add_argument("--trials", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as state:
        for line in table(Rig(options.model, Path(state)), options.trials):
            print(line, flush=True)


if __name__ == "__main__":
    main()
