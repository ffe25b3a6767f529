"""A state folder that has had a shared store, and is opened without it.

A command that runs while the server is off may lack the server's `--shared-store`. The store is
told at the next start that has it.
"""

from keepwarm.engine.sessions.manager.sessions import Erased, Sessions
from keepwarm.engine.sessions.manager.storage import StorageManager
from keepwarm.engine.sessions.shared.ledger import Ledger
from keepwarm.engine.types.status import Session


class DetachedSessions(Sessions):
    def __init__(self, storage: StorageManager) -> None:
        super().__init__(storage)
        self._ledger = Ledger(storage.state)

    def pin(self, session: str, pinned: bool) -> Session:
        described = super().pin(session, pinned)
        self._ledger.owe_pin(described.id, pinned)
        return described

    def erase(
        self, sessions: set[str], model: str | None = None, *, only_known: bool = False
    ) -> Erased:
        erased = super().erase(sessions, model, only_known=only_known)
        self._ledger.owe(erased.sessions)
        return erased

    def delete_all(self) -> None:
        """Only its own, since the others' chats may be months newer when the store hears of it."""
        with self._storage.transaction():
            known = {session for _, session in self._known()}
        lineages = self._storage.records.lineages()
        super().delete_all()
        self._ledger.owe(known | lineages.keys())
