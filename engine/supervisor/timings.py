"""At a model's first load on the CPU, time whose kernels and which threads run it fastest.

The result stands for this build, device and shape of model, unless `keepwarm tune` has chosen.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from keepwarm.engine.hardware.battery import read_battery
from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.state.files import read_json
from keepwarm.engine.supervisor import cpu_check, probe_cache, tuned
from keepwarm.engine.supervisor.cpu_paths import wanted
from keepwarm.engine.supervisor.plan import thread_pools
from keepwarm.engine.supervisor.probes import Adopt, KilledError
from keepwarm.engine.supervisor.search import Search, Speed, fastest_threads, turns_per_second
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.types.errors import EngineError, ModelError
from keepwarm.engine.types.model_info import ModelInfo

log = logging.getLogger("keepwarm.engine")

SMALLEST = 200e6  # bytes; a smaller model is quick under any choice
PATIENCE = 1.5  # seconds of timings that other programs may spoil; our own start is among those
RETRY_AFTER = 3600  # seconds
# A timing is spoilt if its threads lacked a fifth of a core, and a little for each one's clock.
LOST_CORES, LOST_BY_EACH = 0.2, 0.03


class SpoiltError(Exception):
    """The device is busy or hot, or the timing was killed."""


class Timings:
    def __init__(self, state: Path, info: ModelInfo) -> None:
        self._info = info
        self._applies = info.size >= SMALLEST and tuned.recall(state, info) == Choice()
        subject = ["timings", tuned.shape(info), tuned.device(), *probe_cache.build("cpu")]
        self._file = probe_cache.named_after(subject, state)
        fields = read_json(self._file) if self._applies else None
        self._choice, self._done, self._spoilt_at = tuned.parse(fields), list[Any](), 0.0
        match fields:
            case {"done": list(done), "spoilt_at": float(spoilt_at)}:
                self._done, self._spoilt_at = done, spoilt_at

    def applied(self, load: Load) -> Load:
        return with_choice(load, self._choice) if self._applies else load

    def complete(self, load: Load, adopt: Adopt) -> None:
        """Times what neither the user nor an earlier load has settled."""
        stages: dict[str, Callable[[Search, Choice], Choice]] = {}
        if "KEEPWARM_KERNELS" not in os.environ:
            stages["kernels"] = lambda search, best: fastest_kernels(search, best, load.embedding)
        if not load.settings.threads:
            stages["threads"] = fastest_threads
        pending = [name for name in stages if name not in self._done]
        if not (self._applies and pending) or 0 <= time.time() - self._spoilt_at < RETRY_AFTER:
            return
        log.info("Loading %s: timing the processor, once", load.model)
        search = Search(Stopwatch(load, adopt).measure, log.debug)
        try:
            if (battery := read_battery()) and battery.why_to_rest:
                raise SpoiltError
            for name in pending:
                with suppress(EngineError):  # then the default stays, and the load says why
                    self._choice = stages[name](search, self._choice)
                self._done.append(name)
        except SpoiltError:
            log.info("The device is busy or hot, so a later load will time it.")
            self._spoilt_at = time.time()
        progress = {"done": self._done, "spoilt_at": self._spoilt_at}
        probe_cache.write(self._file, asdict(self._choice) | progress)


class Stopwatch:
    def __init__(self, load: Load, adopt: Adopt) -> None:
        self._load, self._adopt, self._patience = load, adopt, PATIENCE

    def measure(self, choice: Choice) -> Speed:
        load = with_choice(self._load, choice)
        assert load.cpu
        path = replace(load.cpu, kernels=wanted(choice.kernels or load.cpu.kernels))
        threads, file = load.prefill_threads, max(load.files, key=os.path.getsize)
        while self._patience > 0:
            began = time.monotonic()
            try:
                timing = cpu_check.timing(path, file, threads, self._adopt)
            except KilledError:
                break
            if not timing:
                raise ModelError(f"{file.name} cannot be timed.")
            prefill, decode, cores = timing
            if threads.count - cores < LOST_CORES + LOST_BY_EACH * threads.count:
                return Speed(prefill, decode)
            self._patience -= time.monotonic() - began
        raise SpoiltError


def fastest_kernels(search: Search, base: Choice, only_prefills: bool) -> Choice:
    candidates = {"default": base, "stock-matrices": replace(base, kernels="stock-matrices")}
    return search.compare(
        "kernels", candidates, lambda s: s.prefill if only_prefills else turns_per_second(s)
    )


def with_choice(load: Load, choice: Choice) -> Load:
    count = load.settings.threads
    decode, prefill = thread_pools(Choice() if count else choice, count)
    return replace(load, kernels=choice.kernels, decode_threads=decode, prefill_threads=prefill)
