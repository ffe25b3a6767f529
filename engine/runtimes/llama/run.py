"""Runs of steps, which the bridge takes without Python."""

import ctypes
import time
from collections.abc import Sequence
from typing import cast

from keepwarm.engine.runtimes.llama.model import Context, entry_table
from keepwarm.engine.runtimes.llama.native import bridge, checked
from keepwarm.engine.runtimes.llama.sampler import LlamaSampler
from keepwarm.engine.runtimes.protocol import BatchEntry, Sampled, Sampler

MOST_STEPS = 64  # in one call
# A CPU's launch returns when the step is done, so there a run holds each token back by a step.
SLOWEST_ON_CPU, SLOWEST_ON_GPU = 0.004, 0.05


class LlamaRunner:
    def __init__(self, context: Context, backend: str) -> None:
        self._context = context
        self.slowest_step = SLOWEST_ON_CPU if backend == "cpu" else SLOWEST_ON_GPU

    def launch(self, entries: Sequence[BatchEntry], samplers: Sequence[Sampler]) -> "LlamaRun":
        self._context.abort.value = False
        self._context.launch(entries)
        return LlamaRun(self._context, entries, cast(Sequence[LlamaSampler], samplers))


class LlamaRun:
    def __init__(
        self, context: Context, entries: Sequence[BatchEntry], samplers: Sequence[LlamaSampler]
    ) -> None:
        self._context, self._samplers, self._entries = context, samplers, entry_table(entries)
        self._handles = (ctypes.c_void_p * len(samplers))(*(each.handle for each in samplers))
        self._tokens = (ctypes.c_int32 * ((MOST_STEPS + 1) * len(samplers)))()
        self.is_in_flight = True

    def advance(self, launches: int, seconds: float) -> tuple[list[Sampled], int]:
        context, count = self._context, len(self._samplers)
        launched = ctypes.c_int(min(launches, MOST_STEPS))
        pools, began = context.pools, time.perf_counter()
        if context.counts_threads:
            pools.attach(context.handle, True, count)
        work = self._entries, self._handles, count, pools.decoding.for_step(count), seconds
        steps = checked(
            bridge.kw_run(
                context.handle, context.batch, *work, ctypes.byref(launched), self._tokens
            )
        )
        if context.counts_threads:
            pools.decoding.observe(count, time.perf_counter() - began, launched.value)
        self.is_in_flight = launched.value == steps
        columns = (self._tokens[row : steps * count : count] for row in range(count))
        sampled = [
            Sampled(tokens[:-1], sampler.failure()) if tokens[-1] < 0 else Sampled(tokens, None)
            for sampler, tokens in zip(self._samplers, columns, strict=True)
        ]
        return sampled, launched.value
