"""The digests of weights already hashed, and the model used last. Losing it harms no session."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from keepwarm.engine.state.files import read_json, write_json

MOST_DIGESTS = 40


class DigestCache:
    def __init__(self, state: Path) -> None:
        self._path, self._lock = state / "models.json", threading.Lock()
        self._writer = ThreadPoolExecutor(1, "keepwarm-digests")
        self.last_used: str | None = None
        self._digests: dict[str, str] = {}
        match read_json(self._path):
            case {"last_used": str(last_used), "digests": dict(digests)}:
                self.last_used, self._digests = last_used, digests

    def digest(self, stamp: str) -> str | None:
        return self._digests.get(stamp)

    def remember(self, model: str, digests: dict[str, str] | None = None) -> None:
        """Called by the thread that delivers tokens, so it does not wait for the disk."""
        with self._lock:
            known = dict(list((self._digests | (digests or {})).items())[-MOST_DIGESTS:])
            if (self.last_used, self._digests) != (model, known):
                self.last_used, self._digests = model, known
                self._writer.submit(self._write)

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self) -> None:
        fields = {"version": 1, "last_used": self.last_used, "digests": self._digests}
        with suppress(OSError):
            write_json(self._path, fields)
