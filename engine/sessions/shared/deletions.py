"""Deleting for everyone. A deletion is an object, a *tombstone*, so it reaches one who was off.

Invariants:
- A replica applies a deletion to its state folder before it counts it in its ledger. So what it
  writes to a living home is from after that deletion.
- One that has not heard of it writes to a dead home. Nobody who has heard reads there, and the
  writer removes it when it hears.
"""

import re
import threading
import time
from collections.abc import Callable

from keepwarm.engine.sessions.format.names import ID
from keepwarm.engine.sessions.manager.sessions import Sessions
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared import layout, sweep
from keepwarm.engine.sessions.shared.layout import DELETED, DIGEST, EVERYTHING, RECORDS, SESSIONS
from keepwarm.engine.sessions.shared.ledger import Ledger, now
from keepwarm.engine.sessions.shared.link import Link, in_background, in_parallel
from keepwarm.engine.sessions.shared.sweep import Listing

CLOCKS_DIFFER = 600_000  # milliseconds. A tombstone that is stamped earlier is seen at a sweep.
LONGEST_WAIT = 10.0  # seconds for which a user's deletion waits for the store
SILENT = 15.0  # seconds without an answer, after which the store is down
LISTENING = "exchanging deletions"


class Deletions:
    def __init__(self, link: Link, ledger: Ledger, storage: StorageManager) -> None:
        self._link, self._ledger, self._storage = link, ledger, storage
        self._sessions, self._lock = Sessions(storage), threading.RLock()
        self._heard_at, self._unpurged = 0, set[str]()
        self._removed = 0  # objects
        self._asked_at: float | None = None  # if no answer has come since

    @property
    def is_answering(self) -> bool:
        """If not, nothing else is asked of it: it could have a chat that has been deleted."""
        asked_at, has_failed = self._asked_at, LISTENING in self._link.troubles
        if is_silent := asked_at and not has_failed and time.monotonic() - asked_at > SILENT:
            self._link.report(LISTENING, "it does not answer")
        return not (asked_at and (has_failed or is_silent))

    @property
    def is_current(self) -> bool:
        """Until it is, nothing goes up: the state folder could have a deleted chat."""
        return self.is_answering and bool(self._heard_at)

    def everywhere(self, subjects: set[str], delete_here: Callable[[], set[str]]) -> bool:
        """`delete_here` gives the sessions that went with them. Whether the store may have had any.

        If the store is out of reach, the ledger keeps the deletion until it is back.
        """
        removed = self._removed
        with self._ledger.deleting(subjects):
            self._ledger.owe(subjects | delete_here())
        if self.is_answering:
            with self._link.attempt(LISTENING):
                in_background(self.exchange).result(LONGEST_WAIT)
                return self._removed > removed
        return True

    def exchange(self, *, whole: bool = False) -> None:
        """Apply the others' deletions, and publish ours."""
        with self._lock:
            self._hear(whole)
            self._publish()
            while subjects := set(self._unpurged):
                self._purge(subjects)
                self._unpurged -= subjects
                self._publish()

    def purge_soon(self, subject: str) -> None:
        """After a write that a deletion has overtaken."""
        with self._lock:
            self._unpurged.add(subject)

    def sweep(self, cap: int, expire_after: float | None) -> None:
        self.exchange(whole=True)
        if self._remove_dead(listing := listed(self._link, {""})):
            listing = listed(self._link, {""})
        oldest = time.time() - expire_after if expire_after else 0
        self._link.objects.delete(sweep.evicted(listing, cap, oldest, time.time()))

    def _purge(self, subjects: set[str]) -> None:
        """Remove from the store what these deletions have killed."""
        folders = {
            f"{SESSIONS if is_session(s) else RECORDS}/{s}/" if is_single(s) else ""
            for s in subjects
        }
        listing = listed(self._link, {""} if "" in folders else folders)
        if "" not in folders:
            dead = filter(self._ledger.is_dead, listing.homes)
            behind = sweep.folders_behind(item for home in dead for item in listing.items(home))
            listing = listed(self._link, folders | behind) if behind else listing
        self._remove_dead(listing)

    def _hear(self, whole: bool) -> None:
        ledger, asked_at = self._ledger, now()
        self._asked_at = self._asked_at or time.monotonic()
        after = layout.tombstone(0 if whole else max(0, self._heard_at - CLOCKS_DIFFER), "")
        listing = self._link.objects.under(f"{DELETED}/", after)
        found = filter(None, (layout.TOMBSTONE.fullmatch(each.key) for each in listing))
        stamps = {s: stamp for stamp, s in sorted((int(each[1]), each[2]) for each in found)}
        self._asked_at = None
        news = {s: stamp for s, stamp in stamps.items() if stamp > ledger.applied.get(s, 0)}
        # "Everything" and "this model's" did not mean the chats of a machine that came later.
        due = {s for s, stamp in news.items() if is_single(s) or stamp >= ledger.joined}
        if news:
            with ledger.deleting(due):
                self._unpurged |= self._delete_here(due)
                with ledger.changing():
                    ledger.applied = ledger.applied | news
        self._heard_at = asked_at

    def _delete_here(self, subjects: set[str]) -> set[str]:
        """Gives those of which this replica had something, and so may have uploaded it."""
        sessions, records = self._sessions, self._storage.records
        if EVERYTHING in subjects:
            sessions.delete_all()
            return {EVERYTHING}
        had = {path.name for path in records.folder.paths()} & subjects
        records.folder.remove(lambda path: path.name in had)
        for model in sessions.models():
            if (subject := layout.subject_of(model)) in subjects:
                own = sessions.of_model(model)
                self._ledger.owe(sessions.erase(own, model).sessions - own)
                had.add(subject)
        if named := set(filter(is_session, subjects)):
            erased = sessions.erase(named, only_known=True).sessions
            self._ledger.owe(erased - named)
            had |= erased & named
        return had

    def _publish(self) -> None:
        ledger, subjects = self._ledger, list(self._ledger.unpublished)
        if subjects:
            # Later than every epoch, whatever this machine's clock says.
            stamp = max([now(), *(known + 1 for known in ledger.applied.values())])
            list(in_parallel(self._link.put, {layout.tombstone(stamp, s) for s in subjects}))
            with ledger.changing():
                ledger.applied = ledger.applied | dict.fromkeys(subjects, stamp)
                ledger.unpublished = ledger.unpublished[len(subjects) :]
            self._unpurged.update(subjects)

    def _remove_dead(self, listing: Listing) -> bool:
        keys, chained = sweep.deleted(listing, self._ledger.is_dead, self._ledger.applied)
        if chained:
            with self._ledger.deleting(chained):
                self._ledger.owe(chained | self._sessions.erase(chained, only_known=True).sessions)
        self._link.objects.delete(keys)
        self._removed += len(keys)
        return bool(keys)


def listed(link: Link, folders: set[str]) -> Listing:
    listings = in_parallel(lambda folder: list(link.objects.under(folder)), folders)
    return Listing(each for listing in listings for each in listing)


def is_session(subject: str) -> bool:
    return bool(re.fullmatch(ID, subject))


def is_single(subject: str) -> bool:
    """A session or a record."""
    return is_session(subject) or bool(re.fullmatch(DIGEST, subject))
