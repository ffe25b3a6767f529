"""Deleting and pinning where there is a shared store. A whole id works on any replica."""

import time
from collections.abc import Callable
from functools import partial

from keepwarm.engine.sessions.manager.records import earlier_sessions
from keepwarm.engine.sessions.manager.sessions import Sessions
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared.deletions import LONGEST_WAIT, Deletions, is_session, listed
from keepwarm.engine.sessions.shared.layout import (
    EVERYTHING,
    PINNED,
    RECORDS,
    SESSIONS,
    Home,
    subject_of,
)
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import READING, Link, in_background
from keepwarm.engine.sessions.shared.sweep import Listing
from keepwarm.engine.types.errors import NotFoundError
from keepwarm.engine.types.status import Session


class SharedSessions(Sessions):
    def __init__(
        self,
        storage: StorageManager,
        link: Link,
        ledger: Ledger,
        deletions: Deletions,
        wake: Callable[[], None],
    ) -> None:
        super().__init__(storage)
        self._link, self._ledger, self._deletions, self._wake = link, ledger, deletions, wake

    def pin(self, session: str, pinned: bool) -> Session:
        try:
            described = super().pin(session, pinned)
        except NotFoundError:
            if not (is_session(session) and self._is_in_store(session)):
                raise
            described = Session(session, "", "", 0, 0, time.time(), pinned)
        self._ledger.owe_pin(described.id, pinned)
        self._wake()
        return described

    def publish_pins(self) -> None:
        ledger = self._ledger
        for session, pinned in ledger.pins.items():
            homes = self._homes(session)
            if pinned and not homes:  # Its rows have yet to go up.
                try:
                    homes = {ledger.home(session, self.describe(session).model)}
                except NotFoundError:
                    homes = set()
            if any(map(ledger.is_closed, homes)):
                continue
            for key in (home.folder + PINNED for home in homes):
                if pinned:
                    self._link.put(key)
                else:
                    self._link.objects.delete([key])
            with ledger.changing():
                ledger.pins = dict(ledger.pins.items() - {(session, pinned)})

    def delete_all(self) -> None:
        def delete_here() -> set[str]:
            Sessions.delete_all(self)
            return set()

        self._deletions.everywhere({EVERYTHING}, delete_here)

    def _delete(self, sessions: set[str], model: str | None = None) -> bool:
        had_any, stored = False, Listing([])
        if self._deletions.is_answering:
            with self._link.attempt(READING):
                stored = in_background(partial(self._chains_of, sessions)).result(LONGEST_WAIT)
        lineages = stored.lineages() | self._storage.records.lineages()
        pinned = self._pinned() | {home.session for home in stored.homes if stored.is_pinned(home)}
        earlier = earlier_sessions(lineages.values(), sessions, pinned)

        def delete_here() -> set[str]:
            nonlocal had_any
            erased, had_any = self.erase(sessions | earlier, model)
            return (erased | earlier) - sessions

        subjects = {subject_of(model)} if model else sessions
        return self._deletions.everywhere(subjects, delete_here) or had_any

    def _chains_of(self, sessions: set[str]) -> Listing:
        """The homes of all the sessions that their responses have text from."""
        own = listed(self._link, {f"{SESSIONS}/{session}/" for session in sessions})
        pointers = listed(self._link, {f"{RECORDS}/{name}/" for name in own.lineages()}).pointers
        homes = {item.home for item in pointers if not self._ledger.is_dead(item.home)}
        return listed(self._link, {home.folder for home in homes})

    def _homes(self, session: str) -> set[Home]:
        homes = filter(None, map(Home.of, self._link.keys(f"{SESSIONS}/{session}/")))
        return {home for home in homes if not self._ledger.is_dead(home)}

    def _is_in_store(self, session: str) -> bool:
        with self._link.attempt(READING):
            return bool(in_background(partial(self._homes, session)).result(LONGEST_WAIT))
        return False
