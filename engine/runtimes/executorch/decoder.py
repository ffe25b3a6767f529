"""What the runtime needs of either layout."""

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
    """One sequence. Reading at a position overwrites what was there, so nothing is ever cut."""

    @property
    def cache(self) -> Cache | None:
        """None if its state cannot be reached."""

    @property
    def rewinds(self) -> bool:
        """Whether it can go back to any position, or else only to the beginning."""

    @property
    def width(self) -> int:
        """The most tokens that one call reads."""

    def read(self, tokens: list[int], start: int) -> tuple[int, Logits]:
        """One call: how many of the tokens it read, and the logits after the last of those."""

    def wipe(self) -> None: ...
