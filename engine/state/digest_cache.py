"""What the engine remembers of models between runs. Losing it harms no session."""

import json
import threading
from contextlib import suppress
from pathlib import Path

import xxhash

from keepwarm.engine.sessions.format.disk import publish
from keepwarm.engine.state.savings import Savings
from keepwarm.engine.types.events import Statistics
from keepwarm.engine.types.model_info import ModelInfo

MOST_DIGESTS = 40


class DigestCache:
    def __init__(self, state: Path) -> None:
        self._path, self._lock = state / "models.json", threading.Lock()
        self.savings = Savings(state)
        self.last_used: str | None = None
        self._digests: dict[str, str] = {}
        with suppress(OSError, ValueError):
            match json.loads(self._path.read_bytes()):
                case {"last_used": str(last_used), "digests": dict(digests)}:
                    self.last_used, self._digests = last_used, digests

    def digest(self, stamp: str) -> str | None:
        return self._digests.get(stamp)

    def remember_reply(self, model: str, statistics: Statistics) -> None:
        self.remember(model)
        self.savings.add(model, statistics)

    def remember(self, model: str, digests: dict[str, str] | None = None) -> None:
        with self._lock:
            known = dict(list((self._digests | (digests or {})).items())[-MOST_DIGESTS:])
            if (self.last_used, self._digests) != (model, known):
                self.last_used, self._digests = model, known
                fields = {"version": 1, "last_used": model, "digests": self._digests}
                with suppress(OSError):
                    publish(self._path, [json.dumps(fields).encode()])


def stamp_of(info: ModelInfo) -> str:
    """Changes whenever the bytes may have: a program can set a file's date, but not its ctime."""
    stats = [file.stat() for file in info.files]
    facts = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    return xxhash.xxh3_128_hexdigest(repr(facts).encode())
