"""A message on a pipe: one line, which is a pickle of plain data and of our own types.

Nothing else can be named in it, so reading one runs no code of the sender's choosing.
"""

import io
import pickle
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path

from keepwarm.engine.hardware import threads
from keepwarm.engine.ipc import messages, probe_tasks, quota
from keepwarm.engine.ipc.messages import Command, Report
from keepwarm.engine.types import errors, events, request, settings, status
from keepwarm.engine.types.errors import EngineError

TYPES = {type(Path())} | {
    value
    for module in (errors, events, request, settings, status, threads, messages, probe_tasks, quota)
    for value in vars(module).values()
    if isinstance(value, type) and (is_dataclass(value) or issubclass(value, EngineError))
}
BY_NAME = {(kind.__module__, kind.__name__): kind for kind in TYPES}
# A pickle's own line feeds are escaped, so that a message which a kill has cut is known as such.
ESCAPE, ESCAPED_ESCAPE, ESCAPED_LINE_FEED = b"\xdb", b"\xdb\xdd", b"\xdb\xdc"


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in BY_NAME:
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return BY_NAME[module, name]


def encode(message: object) -> bytes:
    data = pickle.dumps(plain(message))
    return data.replace(ESCAPE, ESCAPED_ESCAPE).replace(b"\n", ESCAPED_LINE_FEED) + b"\n"


def decode(line: bytes) -> object:
    data = line.replace(ESCAPED_LINE_FEED, b"\n").replace(ESCAPED_ESCAPE, ESCAPE)
    return Unpickler(io.BytesIO(data)).load()


def decode_command(line: bytes) -> Command:
    if not isinstance(message := decode(line), Command):
        raise TypeError(f"{type(message).__name__} is not a command to a worker")
    return message


def decode_report(line: bytes) -> Report:
    if not isinstance(message := decode(line), Report):
        raise TypeError(f"{type(message).__name__} is not a report from a worker")
    return message


def plain(value: object) -> object:
    """A copy in built-in types and ours. Any other is refused here, where only its sender fails."""
    match value:
        case None | bool():
            return value
        case str():
            return str.__str__(value)  # `str` would give the name of an enum's member
        case int():
            return int(value)
        case float():
            return float(value)
        case bytes():
            return bytes(value)
        case Path() | EngineError() if type(value) in TYPES:
            return value
        case _ if type(value) in TYPES:
            return type(value)(**{name: plain(item) for name, item in vars(value).items()})
        case array():
            return value.tolist()
        case Mapping():
            return {plain(key): plain(item) for key, item in value.items()}
        case Sequence():
            return list(map(plain, value))
    raise TypeError(f"{type(value).__name__} is not plain data")
