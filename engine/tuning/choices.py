"""Which choices are worth trying for a model, and in what order."""

import os
from collections.abc import Sequence
from dataclasses import replace

from keepwarm.engine.models.footprint import BATCH
from keepwarm.engine.supervisor.search import Search, fastest_threads
from keepwarm.engine.supervisor.tuned import KERNELS, LOSSY_KV_TYPES, Choice
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.settings import ModelSettings, named_backend
from keepwarm.engine.worker.scheduler.policy.pacing import ALONE, LONG

OTHER_BATCHES = (128, 2048)


def choose(search: Search, own: ModelSettings, backends: Sequence[str], lossy_kv: bool) -> Choice:
    """What the user has set is not varied. The first of `backends` is the default."""
    names = [named] if (named := named_backend(own)) else backends
    prefill = own.prefill_backend and own.prefill_backend.lower()
    while True:
        candidates = {name: Choice(backend=name, prefill_backend=prefill) for name in names}
        backend = search.compare("backend", candidates)
        if not prefill:
            backend = split(search, backend, list(candidates.values()))
        try:
            return refine(search, backend, own, lossy_kv)
        except EngineError:
            if search.speed(backend):
                raise
            search.comparisons.clear()  # the winner has crashed since, so another gets its turn


def split(search: Search, best: Choice, tried: Sequence[Choice]) -> Choice:
    """If one backend prefills fastest and another decodes fastest, each may do its own part."""
    speeds = {choice.backend: speed for choice in tried if (speed := search.speed(choice))}
    prefill = max(speeds, key=lambda backend: speeds[backend].prefill)
    decode = max(speeds, key=lambda backend: speeds[backend].decode)
    if prefill == decode:
        return best
    both = Choice(backend=decode, prefill_backend=prefill)
    return search.compare(
        "two backends", {f"{best.backend} alone": best, f"{prefill}+{decode}": both}
    )


def refine(search: Search, best: Choice, own: ModelSettings, lossy_kv: bool) -> Choice:
    speed = search.speed(best)
    assert speed

    def vary(setting: str, default: str, others: dict[str, Choice]) -> Choice:
        return search.compare(setting, {default: best} | others) if others else best

    on_cpu = "cpu" in (best.backend, best.prefill_backend) or own.gpu_layers is not None
    if on_cpu and "KEEPWARM_KERNELS" not in os.environ:
        others = {label: replace(best, kernels=name) for name, label in KERNELS.items()}
        best = vary("CPU kernels", "keepwarm's", others)
    if on_cpu and not own.threads:
        best = fastest_threads(search, best)
    if own.flash_attention is None and own.kv_type not in LOSSY_KV_TYPES:
        best = vary("flash attention", "automatic", {"off": replace(best, flash_attention=False)})
    if not own.batch:
        step = speed.prefill * (
            LONG if best.backend == "cpu" and not best.prefill_backend else ALONE
        )
        sizes = [size for size in OTHER_BATCHES if changes_steps(size, step)]
        best = vary("batch", str(BATCH), {str(size): replace(best, batch=size) for size in sizes})
    if lossy_kv and not own.kv_type and own.flash_attention is not False:
        lossy = {kv: replace(best, kv_type=kv, flash_attention=None) for kv in LOSSY_KV_TYPES}
        best = vary("KV type", "f16", {str(kv): choice for kv, choice in lossy.items()})
    return best


def changes_steps(batch: int, step: float) -> bool:
    """The scheduler sizes steps by time, so a slow device never fills a large batch."""
    return step > min(batch, BATCH)
