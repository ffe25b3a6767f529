"""The engine that a chat talks to: the running server's, another chat's, or its own."""

from collections.abc import Sequence
from contextlib import ExitStack

from keepwarm.engine import Engine
from keepwarm.server.cli.client.guests import receiving_guests
from keepwarm.server.cli.client.owner import Owner, owner
from keepwarm.server.config.load import Config


class Hosting(ExitStack):
    def __init__(self, config: Config, files: Sequence[str]) -> None:
        super().__init__()
        self._config, self._files = config, files
        self._host: Owner | None = None
        self._visit = self.enter_context(ExitStack())

    def current(self) -> Owner:
        """If whoever had the state folder has left, this chat takes it."""
        if not self._host:
            self._host = self._visit.enter_context(owner(self._config, *self._files, evict=True))
            if isinstance(self._host, Engine):
                closing = self._visit.pop_all()
                self.enter_context(receiving_guests(self._host, self._config, closing))
        return self._host

    def pause(self) -> None:
        """Another chat that has the state folder may leave while this one's user types."""
        if not isinstance(self._host, Engine):
            self._host = None
            self._visit.close()
