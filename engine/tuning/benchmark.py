"""Prefill, decode and resume as a client meets them, in a state folder of their own."""

import tempfile
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from keepwarm.engine.engine import Engine
from keepwarm.engine.supervisor import tuned
from keepwarm.engine.tuning.conditions import check_conditions
from keepwarm.engine.types.errors import InvalidRequestError, ModelError, StateError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.request import Request, Sampling
from keepwarm.engine.types.settings import Settings

RUNS = 3
REPLY_TOKENS = 64


@dataclass(frozen=True)
class Figures:
    """Medians. `keepwarm bench --json` prints these names."""

    model: str
    backend: str | None
    prompt_tokens: int
    prefill_tokens_per_second: float
    decode_tokens_per_second: float
    resume_seconds: float  # to the first token, with the model loaded and the session on disk
    restart_seconds: float  # the same, with no model loaded


class Run(NamedTuple):
    prefill: float
    decode: float
    resume: float
    restart: float


def benchmark(
    info: ModelInfo,
    settings: Settings,
    tokens: int,
    announce: Callable[[str], None],
    *,
    beside_server: bool,
) -> Figures:
    check_conditions(info, settings, beside_server)
    with suppress(OSError):  # without it, each restart would check the CPU again
        tuned.make_folder(settings.state)
    with tempfile.TemporaryDirectory(prefix="keepwarm-bench-") as scratch:
        Path(scratch, tuned.FOLDER).symlink_to(settings.state.absolute() / tuned.FOLDER)
        # Drafts would guess the whole of so regular a reply.
        own = replace(settings.for_model(info.id), drafts=False)
        apart = Settings(
            models=(), state=Path(scratch), max_memory=settings.max_memory, defaults=own
        )
        with Engine(info.files[0], settings=apart) as engine:
            announce("loading")
            request = counting(engine, tokens)
            (status,) = engine.loaded()
            runs = []
            for number in range(1, RUNS + 1):
                announce(f"run {number} of {RUNS}")
                runs.append(run(engine, status.info.id, request))
            length = engine.count_tokens(request)
    return Figures(info.id, status.backend, length, *map(median, zip(*runs, strict=True)))


def run(engine: Engine, model: str, request: Request) -> Run:
    engine.delete_sessions()
    cold = engine.generate(request).finished.statistics
    if cold.completion_tokens < 2:
        raise ModelError(f"{model} ended its reply at once, so its decode cannot be timed.")

    again = replace(request, max_tokens=1)
    engine.reset()
    resumed = engine.generate(again).finished.statistics
    if resumed.cache_source != "disk":
        raise StateError(
            f"The session did not come back from disk ({cold.cache_reason}). "
            "Set TMPDIR to a folder with more room."
        )
    engine.unload(model)
    began = time.monotonic()
    engine.generate(again)
    return Run(
        prefill=cold.prompt_tokens / cold.prefill_seconds,
        decode=(cold.completion_tokens - 1) / cold.decode_seconds,
        resume=resumed.prefill_seconds,
        restart=time.monotonic() - began,
    )


def counting(engine: Engine, tokens: int) -> Request:
    """About `tokens` of "1, 2, 3,": any model goes on with that, and does not end its turn."""
    (status,) = engine.models()
    if tokens + REPLY_TOKENS > status.context:
        raise InvalidRequestError(
            f"{tokens} tokens and a reply of {REPLY_TOKENS} do not fit in a context of "
            f"{status.context}. Lower --tokens, or raise --context."
        )

    def up_to(last: int) -> Request:
        prompt = " ".join(f"{number}," for number in range(1, last + 1))
        return Request(prompt=prompt, max_tokens=REPLY_TOKENS, sampling=Sampling(temperature=0))

    fitting = bisect_right(range(1, tokens), tokens, key=lambda n: engine.count_tokens(up_to(n)))
    return up_to(max(1, fitting))
