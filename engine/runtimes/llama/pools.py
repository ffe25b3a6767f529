"""A context's threads: a pool to decode with and one to prefill with, which may be the same."""

import ctypes
import os
from contextlib import suppress

from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.runtimes.llama.native import bridge, checked
from keepwarm.engine.runtimes.llama.thread_count import ThreadCount


class Pools:
    def __init__(self, decode: Threads, prefill: Threads, spins: bool) -> None:
        """With `spins`, threads stay awake for a moment after a step, as another is coming."""
        self._wanted = self._running = decode, prefill
        self._spins = spins
        self._handles = start(decode, prefill, spins)
        self.decoding = ThreadCount(decode.count)
        self._retired: list[int] = []
        self._users: dict[int, bool] = {}  # by context: whether it may refer to a retired pool

    def resize(self, decode: Threads, prefill: Threads) -> None:
        """Takes effect at the next step. Safe to call from any thread."""
        self._wanted = decode, prefill

    def attach(self, context: int, decoding: bool, tokens: int = 0) -> None:
        """`tokens` are those of a step whose time `decoding` will be told."""
        if (wanted := self._wanted) != self._running:
            with suppress(OSError):  # the cores may be gone again
                os.sched_setaffinity(0, {core for threads in wanted for core in threads.cores})
            self._retired += set(self._handles)
            self._running, self._handles = wanted, start(*wanted, self._spins)
            self._users = dict.fromkeys(self._users, True)
            self.decoding = ThreadCount(wanted[0].count)
        self._users.setdefault(context, False)
        count = self.decoding.for_step(tokens) if decoding else self._running[1].count
        bridge.kw_use_threads(context, self._handles[0 if decoding else 1], count)

    def free_retired(self, context: int) -> None:
        """Call this only after a step: until then, the context still refers to its old pool."""
        self._users[context] = False
        while self._retired and not any(self._users.values()):
            bridge.kw_threads_free(self._retired.pop())


def start(decode: Threads, prefill: Threads, spins: bool) -> tuple[int, int]:
    first = start_pool(decode, spins)
    return first, first if prefill == decode else start_pool(prefill, spins)


def start_pool(threads: Threads, spins: bool) -> int:
    cores = (ctypes.c_int * len(threads.cores))(*threads.cores)
    return int(checked(bridge.kw_threads_new(threads.count, cores, len(cores), spins)))
