"""The threads on which requests are rendered and tokenised, beside the model's steps."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from keepwarm.engine.ipc.messages import Generate, Work

AT_ONCE = 4


class PreparingThreads:
    def __init__(self) -> None:
        self._places = threading.Semaphore(AT_ONCE)
        self._turns: WeakValueDictionary[object, threading.Semaphore] = WeakValueDictionary()

    def start(self, work: Work[object], prepare: Callable[[], None]) -> None:
        """The choices of one request take turns, and so leave the other places free."""
        key: object = id(work)
        if isinstance(work, Generate):
            key = hash(repr((work.request.prompt, work.request.messages[-1:])))
        turn = self._turns.setdefault(key, threading.Semaphore())

        def run() -> None:
            with turn, self._places:
                prepare()

        threading.Thread(target=run, daemon=True).start()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For one of these threads that only waits: another has its place meanwhile."""
        self._places.release()
        try:
            yield
        finally:
            self._places.acquire()
