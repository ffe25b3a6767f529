"""A message on a pipe: one line of JSON, which holds plain data and never code."""

import json
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from keepwarm.engine.hardware import threads
from keepwarm.engine.ipc import messages, probe_tasks, quota
from keepwarm.engine.ipc.messages import Command, Report
from keepwarm.engine.types import errors, events, request, settings, status
from keepwarm.engine.types.errors import EngineError

TYPES: dict[str, type] = {
    name: value
    for module in (errors, events, request, settings, status, threads, messages, probe_tasks, quota)
    for name, value in vars(module).items()
    if isinstance(value, type) and (is_dataclass(value) or issubclass(value, EngineError))
}


def encode(message: object) -> bytes:
    return json.dumps(pack(message), separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> object:
    return unpack(json.loads(line))


def decode_command(line: bytes) -> Command:
    if not isinstance(message := decode(line), Command):
        raise TypeError(f"{type(message).__name__} is not a command to a worker")
    return message


def decode_report(line: bytes) -> Report:
    if not isinstance(message := decode(line), Report):
        raise TypeError(f"{type(message).__name__} is not a report from a worker")
    return message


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
        case array(typecode="d"):  # a vector, whose digits would take longer than its model
            return ["floats", value.tobytes().hex()]
        case Path():
            return ["Path", str(value)]
        case Mapping():
            return {key: pack(item) for key, item in value.items()}
        case Sequence():
            return ["list", *map(pack, value)]
    raise TypeError(f"{type(value).__name__} is not plain data")


def unpack(value: object) -> Any:
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    match value:
        case ["list", *items]:
            return list(map(unpack, items))
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["floats", digits]:
            return array("d", bytes.fromhex(digits)).tolist()
        case ["Path", path]:
            return Path(path)
    return TYPES[value[0]](**unpack(value[1]))
