"""An embedding model's loop. Requests share steps, the one with the least left going first."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import NoReturn, Protocol

from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.worker.scheduler.request import RequestHandle

Vector = Sequence[float]


def fault_in(vectors: list[Vector], model: str) -> ModelError | None:
    if all(math.isfinite(sum(vector)) for vector in vectors):
        return None
    advice = "Its file may be damaged: download it again, or try another backend."
    return ModelError(f"{model} computed numbers that are not finite. {advice}", "model")


class Encoder(Protocol):
    def fits(self, texts: int, tokens: int) -> bool:
        """Whether one step should take so many. A single text always fits."""

    def run(self, texts: Sequence[list[int]]) -> list[Vector]: ...


@dataclass(eq=False)
class Texts:
    handle: RequestHandle
    tokens: list[list[int]]
    answer: Callable[[list[Vector]], None]
    vectors: list[Vector] = field(default_factory=list)

    @property
    def left(self) -> int:
        return len(self.tokens) - len(self.vectors)


class EmbeddingLoop:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._steps = encoder, 0
        self._inbox: SimpleQueue[Texts] = SimpleQueue()
        self._open: list[Texts] = []
        self.busy_since: float | None = None

    def submit(self, texts: Texts) -> None:
        """From any thread."""
        self._inbox.put(texts)

    def run(self) -> NoReturn:
        while True:
            self.turn()

    def turn(self) -> None:
        self.busy_since = None
        with suppress(Empty):
            while True:
                self._open.append(self._inbox.get(block=not self._open))
        self.busy_since = time.monotonic()
        if step := self._plan():
            vectors = self._encoder.run([tokens for _, tokens in step])
            for (texts, _), vector in zip(step, vectors, strict=True):
                texts.vectors.append(vector)
        for texts in self._open:
            if not texts.left:
                texts.answer(texts.vectors)
        self._open = [texts for texts in self._open if texts.left and not texts.handle.cancelled]

    def _plan(self) -> list[tuple[Texts, list[int]]]:
        wanted = [texts for texts in self._open if not texts.handle.cancelled]
        self._steps += 1
        if self._steps % 2:  # in every other step the oldest goes first, or it might starve
            wanted.sort(key=lambda texts: texts.left)
        step: list[tuple[Texts, list[int]]] = []
        size = 0
        for texts in wanted:
            for index in range(len(texts.vectors), len(texts.tokens)):
                size += len(tokens := texts.tokens[index])
                if step and not self._encoder.fits(len(step) + 1, size):
                    return step
                step.append((texts, tokens))
        return step
