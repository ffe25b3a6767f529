"""What users do with sessions: list, find, pin, delete and expire them."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.sessions.format import side_files
from keepwarm.engine.sessions.format.metadata import metadata_path
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.state import files
from keepwarm.engine.types.errors import InvalidRequestError, NotFoundError
from keepwarm.engine.types.status import Session

UNSTARTED = 600  # seconds that a request may wait before its session exists

Found = tuple[SessionFolder, str]


class Sessions:
    """Wherever an id is taken, so is a beginning of it that only one session has."""

    def __init__(self, storage: StorageManager) -> None:
        self._storage = storage

    def page(self, limit: int | None = None, after: str | None = None) -> list[Session]:
        if limit is not None and limit < 0:
            raise InvalidRequestError("The limit cannot be negative.", "limit")
        with self._storage.transaction():
            found = sorted(self._all(), key=lambda f: (-f[0].index.used_at(f[1]), f[1]))
            first = 0 if after is None else found.index(self.find(after)) + 1
            return [folder.index.describe(session) for folder, session in found[first:][:limit]]

    def count(self) -> int:
        with self._storage.transaction():
            return len(self._all())

    def describe(self, session: str) -> Session:
        with self._storage.transaction():
            folder, session = self.find(session)
            return folder.index.describe(session)

    def find(self, prefix: str) -> Found:
        """Within a transaction."""
        found = [(folder, id_) for folder, id_ in self._all() if prefix and id_.startswith(prefix)]
        if not found:
            raise NotFoundError(
                f"There is no session {prefix[:40]!r}. `keepwarm sessions` lists them."
            )
        if len(found) > 1:
            some = ", ".join(sorted(session for _, session in found)[:3])
            raise InvalidRequestError(
                f"The ids of {len(found)} sessions begin with {prefix!r}, such as {some}. "
                "Give more of the id."
            )
        return found[0]

    def pin(self, session: str, pinned: bool) -> Session:
        with self._storage.transaction():
            folder, session = self.find(session)
            folder.index.last_used[session] = folder.index.used_at(session)
            metadata = replace(folder.index.metadata_of(session), pinned=pinned)
            folder.write_metadata(session, metadata)
            described = folder.index.describe(session)
        files.sync(metadata_path(folder.path, session))
        return described

    def delete(self, session: str) -> None:
        with self._storage.transaction():
            folder, session = self.find(session)
        self._delete(folder, lambda: [session])

    def delete_of_model(self, model: str) -> None:
        with self._storage.transaction():
            found = [(f, s) for f, s in self._all() if f.index.metadata_of(s).model == model]
        if not (model and found):
            raise NotFoundError(
                f"No session is of the model {model[:80]!r}. `keepwarm sessions` lists them.",
                "model",
            )
        for folder in {folder for folder, _ in found}:
            self._delete(folder, [session for f, session in found if f is folder].copy)

    def delete_all(self) -> None:
        with self._storage.transaction():
            folders = self._storage.folders()
        for folder in folders:
            self._delete(folder, lambda: None)
        for side in self._storage.side_folders:
            side.remove(lambda _: True)

    def tidy(self, expire_after: float | None) -> None:
        """Apply the expiry and a cap that has shrunk, and drop metadata that has no session."""
        with self._storage.transaction():
            folders, running = self._storage.folders(), self._storage.running()
            for folder in folders:
                for session in folder.index.metadata.keys() - running:
                    folder.drop_metadata_if_unused(session)
            self._drop_side_files(UNSTARTED)
        if expire_after:
            for folder in folders:
                self._delete(folder, partial(self._expired, folder, time.time() - expire_after))
        with self._storage.transaction():
            self._storage.make_room(0, 0)

    def _drop_side_files(self, age: float) -> None:
        """Those whose session has been evicted: the user could no longer find them to delete."""
        known = {session for _, session in self._all()} | self._storage.running()
        for side in self._storage.side_folders:
            side.expire(age, lambda path: side_files.session_of(path) not in known)

    def _all(self) -> list[Found]:
        folders = self._storage.folders()
        return [(folder, session) for folder in folders for session in folder.index.sessions()]

    def _expired(self, folder: SessionFolder, oldest: float) -> list[str]:
        index, running = folder.index, self._storage.running()
        old = (session for session in index.sessions() if index.used_at(session) < oldest)
        return [s for s in old if s not in running and not index.metadata_of(s).pinned]

    def _delete(self, folder: SessionFolder, choose: Callable[[], list[str] | None]) -> None:
        """The chosen sessions, or all. A file at a time, so that others' saves go on between."""
        storage, index = self._storage, folder.index
        with storage.transaction():
            if (chosen := choose()) == []:
                return
            doomed = set(chosen or [*index.sessions(), *index.metadata])
            segments, leases = index.owned(*doomed), storage.leases(folder)
            for lease in leases:
                lease.refuse(chosen)
            for session in doomed:
                index.set_tip(session, None)
        try:
            for planned in segments:
                with storage.transaction():
                    if (segment := index.segments.get(planned.id)) and segment.session in doomed:
                        others = (h for h in storage.holds(folder) if h.session not in doomed)
                        folder.release(segment, others if chosen else ())
            with storage.transaction():
                for session in doomed:
                    folder.drop_metadata_if_unused(session, given_up=True)
                for side in storage.side_folders:
                    side.remove(lambda path: side_files.session_of(path) in doomed)
                self._drop_side_files(0)
        finally:
            for lease in leases:
                lease.listener(ClearMemory(chosen))
