"""Time a runtime's steps as the scheduler would size them, deep in a conversation."""

import time
from statistics import median

from keepwarm.engine.runtimes.protocol import BatchEntry, Runtime
from keepwarm.engine.worker.scheduler.policy.pacing import ALONE, GRAIN, LONG, Pace

DEPTH = 2000  # tokens
PREFILL_SECONDS = 1.0
DECODE_SECONDS = 0.5
FEWEST_DECODES, MOST_STEPS = 4, 32
ROWS_AT_ONCE = 64


def prefill_rate(runtime: Runtime) -> float:
    pace = Pace(min(runtime.batch - runtime.parallel, runtime.context))

    def read(count: int) -> float:
        # Centred on the depth, so that steps of any size attend to as much for each token.
        start = pretend(runtime, max(0, depth(runtime) - count // 2))
        # The output keeps llama.cpp from skipping work, and a GPU from answering early.
        seconds = timed(
            runtime, BatchEntry(0, start, [i % 256 for i in range(count)], 1, shortlist=1)
        )
        pace.observe(count, seconds)
        return seconds

    read(GRAIN)  # pages in the weights, and finds the pace
    rates: list[float] = []
    spent = 0.0
    while spent < PREFILL_SECONDS and len(rates) < MOST_STEPS:
        seconds = read(count := pace.budget(LONG if runtime.interruptible else ALONE))
        rates.append(count / seconds)
        spent += seconds
    return median(rates)


def decode_rate(runtime: Runtime) -> float:
    start = pretend(runtime, depth(runtime))
    times: list[float] = []
    while len(times) < FEWEST_DECODES or (sum(times) < DECODE_SECONDS and len(times) < MOST_STEPS):
        times.append(
            timed(runtime, BatchEntry(0, start + len(times), [len(times)], 1, shortlist=1))
        )
    return 1 / median(times)


def depth(runtime: Runtime) -> int:
    return min(DEPTH, runtime.context // 2)


def pretend(runtime: Runtime, length: int) -> int:
    """Give the sequence a past of blank rows, where reading one would take a phone minutes."""
    kv_cache, row_size = runtime.kv_cache, runtime.kv_cache.spec.row_size
    kv_cache.truncate(0, 0)
    if not (row_size and length):
        return 0
    blank = memoryview(bytearray(ROWS_AT_ONCE * row_size))
    last = length - 1
    for start in range(0, last, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, last - start)
        kv_cache.import_rows(0, start, [0] * count, blank[: count * row_size], last)
    runtime.step(
        [BatchEntry(0, last, [0], outputs=0)]
    )  # gives recurrent layers a state to hand over
    return length


def timed(runtime: Runtime, entry: BatchEntry) -> float:
    began = time.perf_counter()
    runtime.step([entry])
    return time.perf_counter() - began
