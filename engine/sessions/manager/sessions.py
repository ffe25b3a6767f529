"""What users do with sessions: list, find, pin, delete and expire them."""

import re
import time
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from keepwarm.engine.sessions.format.metadata import SessionMetadata, metadata_path
from keepwarm.engine.sessions.format.names import ID
from keepwarm.engine.sessions.manager import deletion
from keepwarm.engine.sessions.manager.folder import SessionFolder
from keepwarm.engine.sessions.manager.records import earlier_sessions, label_mark, model_mark
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.state import chats, files
from keepwarm.engine.types.errors import InvalidRequestError, NotFoundError
from keepwarm.engine.types.status import Session

Found = tuple[SessionFolder, str]


class Erased(NamedTuple):
    sessions: set[str]  # that were here, and those that were chained from them
    had_any: bool


class Sessions:
    """Wherever an id is taken, so is a beginning of it that only one session has.

    A session is listed once it is stored. It can be pinned or deleted as soon as it runs.
    """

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
            return self._describe(*self.find(session, self._unsaved()))

    def find(self, prefix: str, unsaved: Collection[Found] = ()) -> Found:
        """Within a transaction."""
        found = [(f, s) for f, s in [*self._all(), *unsaved] if prefix and s.startswith(prefix)]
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
            folder, session = found = self.find(session, self._unsaved())
            folder.index.last_used[session] = self._describe(*found).last_used
            folder.write_metadata(session, replace(self._metadata(*found), pinned=pinned))
            described = self._describe(*found)
        files.sync(metadata_path(folder.path, session))
        return described

    def delete(self, session: str) -> str:
        """Gives its whole id, by which what outlives an evicted session is deleted too."""
        try:
            with self._storage.transaction():
                session = self.find(session, self._unsaved())[1]
        except NotFoundError:
            if not (re.fullmatch(ID, session) and self._delete({session})):
                raise
        else:
            self._delete({session})
        return session

    def delete_of_model(self, model: str) -> None:
        if not (model and self._delete(self.of_model(model), model)):
            raise NotFoundError(
                f"No session is of the model {model[:80]!r}. `keepwarm sessions` lists them.",
                "model",
            )

    def of_model(self, model: str) -> set[str]:
        with self._storage.transaction():
            known = {found: self._metadata(*found).model for found in self._known()}
        folders = {folder for (folder, _), own in known.items() if own == model}
        # One that has lost its metadata is of the model whose folder it is in.
        return {s for (f, s), own in known.items() if f in folders and own in (model, "")}

    def models(self) -> set[str]:
        """Of which there is a session or a record."""
        with self._storage.transaction():
            own = {self._metadata(*found).model for found in self._known()}
        return own | self._storage.records.models()

    def delete_all(self) -> None:
        self._storage.records.clear()
        with self._storage.transaction():
            chats.delete(self._storage.state)
        deletion.delete(self._storage, lambda: None)

    def tidy(self, expire_after: float | None) -> None:
        """Apply the expiry and a cap that has shrunk, and drop the files that have no session."""
        with self._storage.transaction():
            coming = self._storage.running() | {session for _, session in self._unsaved()}
            for folder in self._storage.folders():
                for session in folder.index.metadata.keys() - coming:
                    folder.drop_metadata_if_unused(session)
            self._storage.drop_side_files()
            living = coming | {session for _, session in self._all()}
            chats.expire(self._storage.state, expire_after, living)
        if expire_after:
            deletion.delete(self._storage, lambda: self._expire_texts(expire_after))
        with self._storage.transaction():
            self._storage.make_room(0, 0)

    def _expire_texts(self, age: float) -> set[str]:
        """The terminal's chats and the stored responses. Gives the sessions that have expired."""
        storage, oldest = self._storage, time.time() - age
        old = [(f, s) for f, s in self._all() if f.index.used_at(s) < oldest]
        expired = {s for f, s in old if not f.index.metadata_of(s).pinned} - storage.running()
        chats.delete_of(storage.state, self._labels(expired))
        storage.records.expire(age, expired)
        return expired

    def _delete(self, sessions: set[str], model: str | None = None) -> bool:
        lineages = self._storage.records.lineages().values()
        earlier = earlier_sessions(lineages, sessions, self._pinned())
        return self.erase(sessions | earlier, model).had_any

    def _pinned(self) -> set[str]:
        with self._storage.transaction():
            folders = self._storage.folders()
            return {s for f in folders for s, known in f.index.metadata.items() if known.pinned}

    def erase(
        self, sessions: set[str], model: str | None = None, *, only_known: bool = False
    ) -> Erased:
        """From this state folder, with the other copies of their text.

        An unknown one may be in a worker's queue, but to look there costs every worker its memory.
        """
        storage, marks = self._storage, {*sessions, *([model_mark(model)] if model else [])}
        with storage.transaction():
            marks.update(map(label_mark, filter(None, self._labels(sessions).values())))
        chained = storage.records.delete_marked(marks)
        with storage.transaction():
            labels = self._labels(sessions := sessions | chained)
            had_chat = chats.delete_of(storage.state, labels, model)
        known = chained | {session for session, label in labels.items() if label is not None}
        deletion.delete(storage, lambda: known if only_known else sessions, model)
        return Erased(known, had_chat or bool(known))

    def _all(self) -> list[Found]:
        folders = self._storage.folders()
        return [(folder, session) for folder in folders for session in folder.index.sessions()]

    def _unsaved(self) -> dict[Found, SessionMetadata]:
        return {
            (folder, session): SessionMetadata(label, lease.model)
            for folder in self._storage.folders()
            for lease in self._storage.leases(folder)
            for session, label in lease.unsaved.items()
            if not folder.index.has(session)
        }

    def _known(self) -> set[Found]:
        described = ((f, s) for f in self._storage.folders() for s in f.index.metadata)
        return {*self._all(), *self._unsaved(), *described}

    def _labels(self, sessions: set[str]) -> dict[str, str | None]:
        known = {s: self._metadata(f, s).label for f, s in self._known() if s in sessions}
        return dict.fromkeys(sessions) | known

    def _metadata(self, folder: SessionFolder, session: str) -> SessionMetadata:
        stored = folder.index.metadata.get(session)
        return stored or self._unsaved().get((folder, session)) or SessionMetadata()

    def _describe(self, folder: SessionFolder, session: str) -> Session:
        if folder.index.has(session):
            return folder.index.describe(session)
        known = self._metadata(folder, session)
        return Session(session, known.label, known.model, 0, 0, time.time(), known.pinned)
