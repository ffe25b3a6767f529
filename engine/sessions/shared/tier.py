"""The supervisor's side of the shared store: it answers workers, and keeps the store up to date.

Every request to the store is made on a thread that nobody waits for without a limit.
"""

import math
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

from keepwarm.engine.ipc.quota import Question, Tag
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.leases import WriterLease
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared.deletions import LISTENING, Deletions
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.sessions.shared.link import Link, in_background, open_objects
from keepwarm.engine.sessions.shared.objects import Objects
from keepwarm.engine.sessions.shared.outbox import NO_TURN, Ended, Outbox, send_turn
from keepwarm.engine.sessions.shared.readers import Readers
from keepwarm.engine.sessions.shared.records import SharedRecords
from keepwarm.engine.sessions.shared.sessions import SharedSessions
from keepwarm.engine.types.errors import StateError
from keepwarm.engine.types.status import SharedUsage

LISTEN_EVERY, SWEEP_EVERY = 3.0, 600.0  # seconds, as are the next
TIME_TO_CHECK, TIME_TO_FINISH = 3.0, 3.0
SETTLING = 0.01  # in which a turn's last notices come
SWEEP_AFTER = 1 / 20  # of the cap, uploaded


def connect(place: str) -> Objects:
    """A store that is set up wrongly stops the start. One that is down does not."""
    objects = open_objects(place)
    with suppress(OSError):
        in_background(objects.check).result(TIME_TO_CHECK)
    return objects


class SharedTier:
    def __init__(
        self, objects: Objects, storage: StorageManager, cap: int, expire_after: float | None
    ) -> None:
        self._storage, self._cap, self._expire_after = storage, cap, expire_after
        self._link, self._ledger = link, ledger = Link(objects), Ledger(storage.state)
        self._to_talk, self._to_upload, self._to_sweep = (threading.Event() for _ in range(3))
        self._deletions = deletions = Deletions(link, ledger, storage)
        self.sessions = SharedSessions(storage, link, ledger, deletions, self._to_talk.set)
        self.records = SharedRecords(storage.records, link, ledger, deletions, self._to_talk.set)
        send = partial(send_turn, link, ledger, deletions, storage)
        self._turns = Outbox[Ended](send, self._to_upload.set)
        self._readers = Readers(link, ledger, deletions, storage)
        self._talking, self._uploading = threading.Lock(), threading.Lock()
        self._swept_bytes = 0
        self._is_closing = self._knows_backlog = False
        storage.shared = self

    def start(self) -> None:
        self._to_talk.set()
        for task, wake, seconds in [
            (self.talk, self._to_talk, LISTEN_EVERY),
            (self.upload, self._to_upload, LISTEN_EVERY),
            (self.sweep, self._to_sweep, min(SWEEP_EVERY, self._expire_after or math.inf)),
        ]:
            in_background(partial(self._repeat, task, wake, seconds))

    def close(self) -> None:
        """What cannot go up in time does after the next start."""
        with suppress(StateError), self._storage.transaction():  # The workers' last notices first.
            pass
        self._is_closing = True
        for wake in self._to_talk, self._to_upload, self._to_sweep:
            wake.set()
        if self._deletions.is_answering:
            wait([in_background(self._finish)], TIME_TO_FINISH)
        self._note_progress()
        self._ledger.close()

    def usage(self) -> SharedUsage:
        link, ledger = self._link, self._ledger
        owed = len(self._turns) + len(self.records.outbox)
        owed += len(ledger.unpublished) + len(ledger.pins)
        is_up = self._deletions.is_answering and not link.troubles
        return SharedUsage(is_up, link.errors, link.uploaded, link.fetched, owed)

    # What the storage manager calls, under its lock.

    def stored(self, folder: SessionFolder, session: Tag, tip: tuple[str, int] | None) -> None:
        self._turns.add(Ended(folder, session.id, session.turn or NO_TURN, tip))

    def hear(self, lease: WriterLease, asked: Question) -> None:
        self._readers.hear(lease, asked)

    # A round of each of the three threads.

    def talk(self) -> None:
        """The small things, which must not wait behind rows."""
        with self._talking:
            self._send_small_things()  # first, as another replica may be waiting for a response
            with self._link.attempt(LISTENING):
                self._deletions.exchange()
            self._send_small_things()

    def _send_small_things(self) -> None:
        if self._deletions.is_current and (self.records.outbox or self._ledger.pins):
            with self._link.attempt("writing a response or a pin"):
                self.records.outbox.send()
                self.sessions.publish_pins()

    def upload(self) -> None:
        with self._uploading:
            if self._deletions.is_current:
                with self._link.attempt("writing"):
                    if not (self._knows_backlog or self._is_closing):
                        self._find_backlog()
                    self._turns.send(lambda ended: ended.turn != NO_TURN or not self._is_closing)
        if self._link.uploaded - self._swept_bytes > self._cap * SWEEP_AFTER:
            self._to_sweep.set()

    def sweep(self) -> None:
        self._swept_bytes = self._link.uploaded
        with self._link.attempt("applying its cap and expiry"):
            self._deletions.sweep(self._cap, self._expire_after)
        self._note_progress()

    def _finish(self) -> None:
        self.talk()
        self.upload()

    def _repeat(self, task: Callable[[], None], wake: threading.Event, seconds: float) -> None:
        while True:
            wake.wait(seconds * random.uniform(0.5, 1))  # so that replicas do not keep in step
            time.sleep(SETTLING)
            wake.clear()
            if self._is_closing:
                return
            task()

    def _find_backlog(self) -> None:
        """What a kill or an outage left behind, or all that was here before there was a store."""
        since, storage = self._ledger.uploaded_until, self._storage
        with storage.transaction():
            owed = self._turns.debts()
            known = {ended.session for ended in owed}
            stored = [(f, s) for f in storage.folders() for s in {*f.index.sessions()} - known]
            for folder, session in sorted(stored, key=lambda each: each[0].index.used_at(each[1])):
                if folder.index.used_at(session) >= since:
                    self._turns.add(Ended(folder, session))
            for ended in owed:
                self._turns.add(ended)
            for path in storage.records.folder.paths():
                if path.stat().st_mtime >= since:
                    self.records.outbox.add(path.name)
        self._knows_backlog = True

    def _note_progress(self) -> None:
        with self._ledger.changing():
            checked_at = time.time()
            if self._knows_backlog and not (self._turns or self.records.outbox):
                self._ledger.uploaded_until = checked_at
