"""What the engine and its workers say to each other: one line of JSON a message, never code."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc import quota
from keepwarm.engine.types import errors, events, request
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import Embeddings, Event
from keepwarm.engine.types.request import Request
from keepwarm.engine.types.settings import ModelSettings
from keepwarm.engine.types.status import LoadState

# Down, to a worker.


@dataclass(frozen=True)
class Load:
    model: str
    files: Sequence[Path]
    embedding: bool
    settings: ModelSettings
    context: int
    decode_threads: Threads
    prefill_threads: Threads
    parallel: int
    sessions: Path
    heads: Path  # the folder of approximate output heads
    weights_digest: str | None = None  # if it is known already


@dataclass(frozen=True)
class Rethread:
    """The cores that the process may use have changed."""

    decode: Threads
    prefill: Threads


@dataclass(frozen=True)
class Generate:
    request: Request


@dataclass(frozen=True)
class Count:
    request: Request


@dataclass(frozen=True)
class Embed:
    texts: Sequence[str]


Work = Generate | Count | Embed


@dataclass(frozen=True)
class Ask:
    request_id: int
    work: Work


@dataclass(frozen=True)
class Cancel:
    request_id: int


@dataclass(frozen=True)
class Granted:
    size: int


@dataclass(frozen=True)
class Forget:
    """Stored files have gone. Without names: list them afresh, and empty the memory too."""

    names: list[str] | None = None


@dataclass(frozen=True)
class Stop:
    """Save, and exit."""


# Up, to the engine. So do the quota's claims and notices.


@dataclass(frozen=True)
class Stage:
    state: LoadState
    progress: float


@dataclass(frozen=True)
class Ready:
    backend: str
    fingerprint: str | None = None
    weights_digest: str | None = None


Answer = Event | Embeddings | int | EngineError


@dataclass(frozen=True)
class Answers:
    by_request: Sequence[tuple[int, Answer]]


TYPES: dict[str, Any] = {
    name: value
    for names in (vars(errors), vars(events), vars(request), vars(quota), globals())
    for name, value in names.items()
    if isinstance(value, type) and (is_dataclass(value) or issubclass(value, EngineError))
}


def pack(value: object) -> object:
    """Every JSON array names its type first, so a client's own data can never pass for a type."""
    if value is None or isinstance(value, str | int | float):
        return value
    if is_dataclass(value):
        return [type(value).__name__, pack(vars(value))]
    match value:
        case EngineError():
            return [type(value).__name__, vars(value)]
        case bytes():
            return ["bytes", value.hex()]
        case Path():
            return ["Path", str(value)]
        case Mapping():
            return {key: pack(item) for key, item in value.items()}
        case Sequence():
            return ["list", *map(pack, value)]
    raise TypeError(f"{type(value).__name__} is not plain data")


def unpack(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    match value:
        case ["list", *items]:
            return list(map(unpack, items))
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["Path", path]:
            return Path(path)
    return TYPES[value[0]](**unpack(value[1]))


def encode(message: object) -> bytes:
    return json.dumps(pack(message), separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Any:
    return unpack(json.loads(line))
