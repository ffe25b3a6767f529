"""A chat that has the state folder answers the other commands, as a server would."""

import fcntl
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import IO

from keepwarm.engine import Engine
from keepwarm.engine.state.files import open_private
from keepwarm.server.cli.client.owner import IN_USE, advertised, key_of
from keepwarm.server.config.load import Config, ConfigError
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.listener import Listener

LOOK_EVERY = 0.1  # seconds
QUIET_LOOKS, LOOKS_FOR_A_CALL = 20, 100
WAITING = "Waiting for the commands that use this chat's models. Ctrl-C ends them."


@contextmanager
def receiving_guests(engine: Engine, config: Config, closing: ExitStack) -> Iterator[None]:
    """Only callers with the key. `closing` closes the engine, once the guests have finished."""
    state, was_called = config.engine.state, threading.Event()

    def start_when_called() -> None:
        """The HTTP server is slow to import."""
        select.select([listener], [], [])
        was_called.set()
        listener.start(engine, key, on_exit=lambda: None)

    # The lock outlasts the engine, so that whoever waits for it finds the folder free.
    with ExitStack() as last, closing:
        try:
            key = key_of(config)
            lock = last.enter_context(open(state / IN_USE, "a", opener=open_private))
            listener = Listener(ServerSettings(port=0, api_key=key, is_private=True))
        except (OSError, ConfigError):  # the chat itself needs none of these
            yield
            return
        last.callback(listener.stop)
        threading.Thread(target=start_when_called, daemon=True).start()
        with advertised(state, listener.address):
            try:
                yield
            except Exception:  # but not Ctrl-C or a signal
                wait_for_guests(lock, was_called)
                raise
            wait_for_guests(lock, was_called)


def wait_for_guests(lock: IO[str], was_called: threading.Event) -> None:
    """An agent that never calls may hold the lock for a server that has gone."""
    with suppress(KeyboardInterrupt):
        for look in count():
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if look > LOOKS_FOR_A_CALL and not was_called.is_set():
                return None
            if look == QUIET_LOOKS:
                print(WAITING, file=sys.stderr)
            time.sleep(LOOK_EVERY)
    return None
