"""What the runtime needs from a .pte program, whichever interface it has."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from keepwarm.engine.runtimes.executorch.cache import Cache

Logits = NDArray[np.float32]


class Callee(Protocol):
    """A loaded method."""

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]: ...

    def buffer(self, name: str) -> NDArray[Any]: ...


Loader = Callable[[], Sequence[Callee]]


class Decoder(Protocol):
    """Holds one sequence. Running a position overwrites its KV, so no truncation is needed."""

    @property
    def cache(self) -> Cache | None:
        """None if the program does not expose its KV cache."""

    @property
    def rewinds(self) -> bool:
        """Whether it can go back to any position, or else only to the beginning."""

    @property
    def width(self) -> int:
        """The most tokens that one call takes."""

    def read(self, tokens: list[int], start: int) -> tuple[int, Logits]:
        """Run one call. Returns how many of the tokens it took, and the last one's logits."""

    def wipe(self) -> None: ...
