"""Ending, from another thread, the calls that wait for a model."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

current: ContextVar["Cancellation | None"] = ContextVar("cancellation", default=None)


class Cancellation:
    """Covers the work that is asked for within its `with` block. A call that waits then raises."""

    def __init__(self) -> None:
        self._stops: list[Callable[[], None]] = []
        self._is_cancelled = False

    def cancel(self) -> None:
        self._is_cancelled = True
        for stop in self._stops:
            stop()

    def cover(self, stop: Callable[[], None]) -> None:
        self._stops.append(stop)
        if self._is_cancelled:
            stop()

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)
