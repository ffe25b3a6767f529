"""What the engine reports about itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.request import Modality

LoadState = Literal["unloaded", "weights", "context", "warm-up", "ready"]


@dataclass(frozen=True)
class Adapter:
    path: Path
    scale: float  # for a request that gives none


@dataclass(frozen=True)
class RequestStatus:
    label: str  # of its session
    stage: Literal["waiting", "prefill", "decode"]
    prompt_tokens: int
    prefilled: int
    generated: int
    seconds: float  # since it came


@dataclass(frozen=True)
class ModelStatus:
    info: ModelInfo
    context: int  # in effect, or what a load would choose
    state: LoadState = "unloaded"
    progress: float = 0.0  # of the weights, from 0 to 1
    backend: str | None = None  # once loaded, as are the two below
    threads: int | None = None
    pid: int | None = None
    requests: int = 0  # running or queued
    parallel: int = 1  # requests that can run at once
    stuck: bool = False  # its worker has stopped answering, or is in a step without end
    modalities: Sequence[Modality] = ()  # that it takes besides text
    adapters: Sequence[Adapter] = ()  # a request names them by their places here
    needless_misses: int = 0  # replies, since the start, that `reuse = "loose"` would have sped up
    running: Sequence[RequestStatus] = ()  # its replies, as they were up to two seconds ago
    unloads_in: float | None = None  # seconds, if it stays idle; None is never


@dataclass(frozen=True)
class Session:
    """One stored conversation."""

    id: str
    label: str  # its `Request.label`, or the user's first words
    model: str
    tokens: int
    size: int  # the bytes that deleting it would free
    last_used: float  # Unix time
    pinned: bool


@dataclass(frozen=True)
class DiskUsage:
    used: int
    cap: int
    written: int  # since the engine started


@dataclass(frozen=True)
class SharedUsage:
    """Of the shared store, by this engine since it started."""

    is_up: bool  # the last attempt of every kind has worked
    errors: int
    uploaded: int  # bytes
    fetched: int
    pending: int  # turns, responses, deletions and pins that have yet to go up


@dataclass(frozen=True)
class Saved:
    """What the cache has spared since all sessions were last deleted."""

    tokens: int  # of prompts, which were not read again
    seconds: float  # that reading them would have taken, at each model's best measured rate
