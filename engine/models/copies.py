"""The names that `cp` has given to models. Each is an alias, kept in the state folder."""

import threading
from pathlib import Path

from keepwarm.engine.state.files import read_json, write_json
from keepwarm.engine.types.errors import InvalidRequestError, StateError

FILE = "aliases.json"
VERSION = 1
MOST = 1000

_writing = threading.Lock()


def read(state: Path) -> dict[str, str]:
    """Each name's model."""
    match read_json(state / FILE):
        case {"aliases": dict(names)}:
            return {name: model for name, model in names.items() if isinstance(model, str)}
    return {}


def change(state: Path, name: str, model: str | None) -> None:
    """None removes the name."""
    with _writing:
        names = {known: meant for known, meant in read(state).items() if known != name}
        if model and len(names) >= MOST:
            raise InvalidRequestError(f"There are {MOST} copies already. Delete some first.")
        fields = {"version": VERSION, "aliases": names | ({name: model} if model else {})}
        try:
            write_json(state / FILE, fields, durable=True)
        except OSError as error:
            raise StateError(f"{state / FILE} cannot be written: {error.strerror}.") from error
