"""Answering the workers' lookups and fetches, each on a thread of its own."""

import threading
import time
from contextlib import suppress
from functools import partial

from keepwarm.engine.ipc.messages import Arrived, Found
from keepwarm.engine.ipc.quota import Fetch, Look, Question, Unwanted
from keepwarm.engine.sessions.manager.leases import WriterLease
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared.deletions import Deletions
from keepwarm.engine.sessions.shared.download import Download, look_up
from keepwarm.engine.sessions.shared.layout import Home
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import READING, Link, in_background
from keepwarm.engine.types.errors import StateError

MOST_READING = 32  # so that a store which hangs cannot gather threads
SLOW = 1.0  # seconds for a lookup


class Readers:
    def __init__(
        self, link: Link, ledger: Ledger, deletions: Deletions, storage: StorageManager
    ) -> None:
        self._link, self._ledger, self._deletions, self._storage = link, ledger, deletions, storage
        self._places = threading.Semaphore(MOST_READING)
        self._downloads: dict[tuple[WriterLease, int], Download] = {}

    def hear(self, lease: WriterLease, asked: Question) -> None:
        """Under the storage manager's lock."""
        match asked:
            case Look() if self._may_read():
                in_background(partial(self._look_up, lease, asked))
            case Look(number):
                lease.listener(Found(number))
            case Fetch(number) if not self._is_deleted(lease, asked) and self._may_read():
                # With a lease of its own, whose claims a deletion refuses for good.
                own = self._storage.open(lease.folder.path.name, lease.model)
                self._downloads[lease, number] = Download(self._link, self._storage, own, asked)
                in_background(partial(self._fetch, lease, own, number))
            case Fetch(number):
                lease.listener(Arrived(number, 0, "ended"))
            case Unwanted(number) if download := self._downloads.get((lease, number)):
                download.is_wanted = False

    def _may_read(self) -> bool:
        return self._deletions.is_answering and self._places.acquire(blocking=False)

    def _is_deleted(self, lease: WriterLease, fetch: Fetch) -> bool:
        home = Home.of(fetch.home)
        return lease.is_deleted(fetch.session.id) or bool(home and self._ledger.is_closed(home))

    def _look_up(self, lease: WriterLease, look: Look) -> None:
        found, began = Found(look.number), time.monotonic()
        with self._link.attempt(READING):
            found = look_up(self._link, self._ledger, self._storage, lease, look)
            if (seconds := time.monotonic() - began) > SLOW:
                raise TimeoutError(f"a lookup took {seconds:.1f} s")
        self._places.release()
        lease.listener(found)

    def _fetch(self, lease: WriterLease, own: WriterLease, number: int) -> None:
        def tell(news: Arrived) -> None:
            """By way of the manager's queue, so that the worker hears of the files first."""
            self._storage.post(partial(lease.listener, news))

        is_whole = False
        with self._link.attempt(READING), suppress(StateError):  # no room here, or deleted
            is_whole = self._downloads[lease, number].run(lambda n: tell(Arrived(number, n)))
        tell(Arrived(number, 0, "whole" if is_whole else "ended"))
        del self._downloads[lease, number]
        self._places.release()
        self._storage.close_lease(own)
