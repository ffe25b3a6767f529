"""What a probe's short-lived process can be asked to do, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from keepwarm.engine.ipc.messages import Load, Result
from keepwarm.engine.types.settings import ModelSettings

Outputs = Sequence[Sequence[float]]  # logits or embeddings, by position


class Task(Generic[Result]):
    """It is answered with one `Result`, or with an error."""


@dataclass(frozen=True)
class Cpu:
    library: str
    instruction_sets: list[str]


@dataclass(frozen=True)
class Rates:
    prefill: float  # tokens a second
    decode: float


@dataclass(frozen=True)
class DescribeCpu(Task[Cpu]):
    pass


@dataclass(frozen=True)
class ListDevices(Task[list[str]]):
    settings: ModelSettings


@dataclass(frozen=True)
class MeasureGpus(Task[int]):
    settings: ModelSettings


@dataclass(frozen=True)
class ComputeOutputs(Task[Outputs]):
    load: Load


@dataclass(frozen=True)
class MeasureRates(Task[Rates]):
    load: Load
