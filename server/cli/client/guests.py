"""A chat that has the state folder answers the other commands, as a server would."""

import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keepwarm.engine import Engine
from keepwarm.server.cli.client.owner import advertised, key_of
from keepwarm.server.config.load import Config, ConfigError
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.listener import Listener


@contextmanager
def receiving_guests(engine: Engine, config: Config) -> Iterator[None]:
    """Only callers with the key. The HTTP server, which is slow to import, waits for the first."""
    try:
        key = key_of(config)
        listener = Listener(ServerSettings(port=0, api_key=key))
    except (OSError, ConfigError):  # the chat itself needs neither
        yield
        return

    def start_when_called() -> None:
        select.select([listener], [], [])
        listener.start(engine, key, on_exit=lambda: None)

    threading.Thread(target=start_when_called, daemon=True).start()
    with advertised(config.engine.state, listener.address):
        yield
        with suppress(KeyboardInterrupt):  # another chat may be in the middle of a reply
            while listener.is_answering:
                time.sleep(0.1)
    listener.stop()
