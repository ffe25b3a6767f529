"""What a state folder remembers of the shared store: the deletions it has seen, and its debts."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keepwarm.engine.sessions.format.names import LEDGER
from keepwarm.engine.sessions.shared.layout import EVERYTHING, Home, subject_of
from keepwarm.engine.state.files import read_json, write_json

VERSION = 1


def now() -> int:
    """A stamp: milliseconds."""
    return int(time.time() * 1000)


class Ledger:
    """A deletion's *subject* is a session, a model, a record, or everything."""

    def __init__(self, state: Path) -> None:
        self._path, self._lock = state / LEDGER, threading.RLock()
        self._is_closed = False
        # If the file is damaged, every deletion is applied again, and all else goes up again.
        self.joined = 0 if self._path.exists() else now()
        self.uploaded_until = 0.0  # What was used after this time may not have gone up.
        self.applied: dict[str, int] = {}  # the stamp of each subject's last deletion
        self.unpublished: list[str] = []  # subjects that were deleted only here so far
        self.pins: dict[str, bool] = {}  # by session, those that the store has yet to be told
        self._dying: list[str] = []  # subjects that are being deleted here
        match read_json(self._path):
            case {
                "joined": int(joined),
                "uploaded_until": float(until),
                "applied": dict(applied),
                "unpublished": list(unpublished),
                "pins": dict(pins),
            } if all(type(stamp) is int for stamp in applied.values()):
                self.joined, self.uploaded_until, self.applied = joined, until, applied
                self.unpublished, self.pins = unpublished, pins
            case _:
                self._save()

    def home(self, session: str, model: str) -> Home:
        """Ask before reading the state folder. If a deletion comes between, this one is dead."""
        return Home(session, subject := subject_of(model), self._epoch(session, subject))

    def is_dead(self, home: Home) -> bool:
        return home.epoch < self._epoch(home.session, home.model)

    def is_closed(self, home: Home) -> bool:
        """Dead, or about to be. Nothing is read from it or written to it."""
        return self._is_doomed(home.session, home.model, EVERYTHING) or self.is_dead(home)

    def is_deleted(self, record: str) -> bool:
        return self._is_doomed(record) or record in self.applied

    def owe(self, subjects: set[str]) -> None:
        if subjects:
            with self.changing():
                self.unpublished = [*self.unpublished, *subjects]

    def owe_pin(self, session: str, pinned: bool) -> None:
        with self.changing():
            self.pins = self.pins | {session: pinned}

    @contextmanager
    def deleting(self, subjects: set[str]) -> Iterator[None]:
        with self._lock:
            self._dying = [*self._dying, *subjects]
        try:
            yield
        finally:
            with self._lock:
                left = list(self._dying)
                for subject in subjects:
                    left.remove(subject)
                self._dying = left

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self._lock:
            yield
            self._save()

    def close(self) -> None:
        """A thread that the store has kept waiting must not write into another owner's folder."""
        with self._lock:
            self._is_closed = True

    def _save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        with suppress(OSError):  # Deleting must work on a full disk. The next change tries again.
            if not self._is_closed:
                write_json(
                    self._path, {"version": VERSION, **fields}, durable=bool(self.unpublished)
                )

    def _is_doomed(self, *subjects: str) -> bool:
        return any(each in self._dying or each in self.unpublished for each in subjects)

    def _epoch(self, session: str, model: str) -> int:
        return max(self.applied.get(subject, 0) for subject in (session, model, EVERYTHING))
