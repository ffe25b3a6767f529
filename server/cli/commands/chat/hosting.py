"""The engine that a chat talks to: the running server's, another chat's, or its own."""

from collections.abc import Sequence
from contextlib import ExitStack

from keepwarm.engine import Engine
from keepwarm.server.cli.client.guests import receiving_guests
from keepwarm.server.cli.client.owner import Owner, owner, running_server
from keepwarm.server.config.load import Config


class Hosting(ExitStack):
    def __init__(self, config: Config, files: Sequence[str]) -> None:
        super().__init__()
        self._config, self._files = config, files
        self._engine: Engine | None = None

    def current(self) -> Owner:
        """If whoever had the state folder has left, this chat takes it."""
        if host := self._engine or running_server(self._config):
            return host
        host = self.enter_context(owner(self._config, *self._files, evict=True))
        if isinstance(host, Engine):
            self._engine = host
            self.enter_context(receiving_guests(host, self._config))
        return host
