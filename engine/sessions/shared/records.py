"""Stored responses in the shared store, so that any replica can go on from one."""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from keepwarm.engine.sessions.manager import records
from keepwarm.engine.sessions.manager.records import DAMAGE, Chain, Records
from keepwarm.engine.sessions.shared.deletions import Deletions, is_session
from keepwarm.engine.sessions.shared.layout import LARGEST_TEXT, MARK, RECORDS, Item
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import READING, Link, in_background
from keepwarm.engine.sessions.shared.outbox import Outbox

# A writer never waits for the store, so a quick client may be here before its last response is.
PAUSES = (0, 0.05, 0.1, 0.25, 0.6)  # seconds
LONGEST_WAIT = 10.0


class SharedRecords:
    def __init__(
        self,
        own: Records,
        link: Link,
        ledger: Ledger,
        deletions: Deletions,
        wake: Callable[[], None],
    ) -> None:
        self._own, self._link, self._ledger = own, link, ledger
        self._deletions, self.outbox = deletions, Outbox[str](self._send, wake)
        self.chain = own.chain

    def put(
        self, key: str, data: bytes, session: str = "", model: str = "", chain: Chain | None = None
    ) -> None:
        self._own.put(key, data, session, model, chain)
        self.outbox.add(records.name_of(key))

    def get(self, key: str, chain: Chain | None = None) -> bytes | None:
        if (data := self._own.get(key, chain)) is not None or not self._deletions.is_answering:
            return data
        with self._link.attempt(READING):
            fetching = in_background(partial(self._fetch, records.name_of(key)))
            if found := fetching.result(LONGEST_WAIT):
                if chain:
                    chain.marks.update(filter(None, found[0]))
                return found[1]
        return None

    def delete(self, key: str) -> bool:
        def delete_here() -> set[str]:
            self._own.delete(key)
            return set()

        # Anybody may ask, so a made-up id leaves no tombstone.
        if exists := self.get(key) is not None:
            self._deletions.everywhere({records.name_of(key)}, delete_here)
        return exists

    def _send(self, name: str) -> bool:
        """Into its session's home, and a mark into the home of each that it has text from."""
        path, ledger = self._own.folder.path / name, self._ledger
        with suppress(FileNotFoundError, *DAMAGE):
            own, *marks = records.marks_of(path)
            sessions = [own or name[:16], *filter(is_session, marks)]
            models = sorted(records.models_in(marks))
            homes = [ledger.home(session, model) for session in sessions for model in models]
            data = path.read_bytes()
            if ledger.is_deleted(name) or any(map(ledger.is_closed, homes)):
                return False  # It is either about to go, or from after that deletion.
            item, *others = (Item(home, RECORDS, name) for home in homes)
            for mark in others:
                self._link.put_item(mark)
            self._link.put_item(item._replace(rest=item.seal(data)), data)
            if ledger.is_deleted(name) or any(map(ledger.is_dead, homes)):
                self._deletions.purge_soon(name)
        return True

    def _fetch(self, name: str) -> tuple[list[str], bytes] | None:
        for pause in PAUSES:
            time.sleep(pause)
            items = self._link.items(f"{RECORDS}/{name}/")
            if self._ledger.is_deleted(name) or any(self._ledger.is_closed(i.home) for i in items):
                return None
            for item in (item for item in items if item.rest != MARK):
                if (data := self._link.get(item.path, LARGEST_TEXT)) is not None:
                    if item.seal(data) == item.rest:
                        with suppress(*DAMAGE):
                            return records.read(io.BytesIO(data))
                    self._link.found_damaged(item.path, "a checksum does not match")
        return None
