"""The turns and records that have yet to go up. They wait here while the store is out of reach."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from keepwarm.engine.ipc.quota import Turn
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared import upload
from keepwarm.engine.sessions.shared.deletions import Deletions
from keepwarm.engine.sessions.shared.layout import PINNED
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import Link

Debt = TypeVar("Debt")

NO_TURN = Turn(0, "0" * 32)  # for a session that was imported, or is from before the start


class Outbox(Generic[Debt]):
    def __init__(self, send: Callable[[Debt], bool], wake: Callable[[], None]) -> None:
        """`send` gives False for one that has to wait."""
        self._send, self._wake = send, wake
        self._debts: dict[Debt, float] = {}  # and when each was added, the newest last
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._debts)

    def debts(self) -> list[Debt]:
        with self._lock:
            return list(self._debts)

    def add(self, debt: Debt) -> None:
        with self._lock:
            self._debts.pop(debt, None)
            self._debts[debt] = time.monotonic()
        self._wake()

    def send(self, is_due: Callable[[Debt], bool] = lambda _: True) -> None:
        """The newest first, as it may be wanted soonest. One that fails goes to the back."""
        tried: set[tuple[Debt, float]] = set()
        while True:
            with self._lock:
                due = (d for d in reversed(self._debts.items()) if d not in tried and is_due(d[0]))
                if not (next_up := next(due, None)):
                    return
            tried.add(next_up)
            debt, added_at, is_sent = *next_up, False
            try:
                is_sent = self._send(debt)
            finally:
                with self._lock:
                    if not is_sent:
                        self._debts = {debt: added_at} | self._debts
                    elif self._debts[debt] == added_at:
                        del self._debts[debt]


class Ended(NamedTuple):
    """A turn whose files are in the state folder."""

    folder: SessionFolder
    session: str
    turn: Turn = NO_TURN
    tip: tuple[str, int] | None = None  # None: where the session's last turn ends


def send_turn(
    link: Link, ledger: Ledger, deletions: Deletions, storage: StorageManager, ended: Ended
) -> bool:
    folder, session, turn, tip = ended
    with storage.transaction():
        metadata = folder.index.metadata_of(session)
    if ledger.is_closed(home := ledger.home(session, metadata.model)):
        return False
    try:
        with suppress(DamagedError, NewerFormatError):  # It has been evicted since, or damaged.
            if local := upload.local_path(storage, folder, session, tip):
                upload.upload(link, home, turn, local)
                if metadata.pinned and turn is NO_TURN:
                    link.put(home.folder + PINNED)
    finally:
        if ledger.is_dead(home):
            deletions.purge_soon(session)
    return True
