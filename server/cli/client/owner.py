"""A state folder has one owner. A command becomes it, or else asks the server that is."""

import fcntl
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from keepwarm.engine.state.files import write_atomically
from keepwarm.engine.state.key import owners_key
from keepwarm.engine.types.errors import StateLockedError
from keepwarm.engine.types.settings import Bytes
from keepwarm.server.config.load import Config

if TYPE_CHECKING:
    from keepwarm.engine import Engine
    from keepwarm.server.cli.client.remote import Remote

Owner: TypeAlias = "Engine | Remote"

ADDRESS_FILE = "address"
# Commands and launched agents share this lock. An owner that would leave takes it, and so waits.
IN_USE = "launch.lock"
PATIENCE = 3  # seconds for another command to end, or for a server to give its address

log = logging.getLogger(__name__)


def key_of(config: Config) -> str:
    return config.server.api_key or owners_key(config.engine.state)


@contextmanager
def advertised(state: Path, address: str) -> Iterator[None]:
    """The file is locked for as long as it is true."""
    published = state / ADDRESS_FILE
    with ExitStack() as held:
        try:
            published.unlink(missing_ok=True)
            write_atomically(published, [address.encode()])
            fcntl.flock(held.enter_context(published.open()), fcntl.LOCK_EX)
            held.callback(published.unlink, missing_ok=True)
        except OSError as error:
            log.warning(
                "Could not write %s: %s. Commands such as `keepwarm sessions` will not find this "
                "server, but its page and routes work.",
                *(published, error.strerror),
            )
        yield


def running_server(config: Config) -> "Remote | None":
    """Another program may have taken a killed server's port, and must not be sent the key."""
    address = config.engine.state / ADDRESS_FILE
    with suppress(OSError), address.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            from keepwarm.server.cli.client.remote import Remote

            return Remote(file.read(), key_of(config))
    return None


@contextmanager
def owner(config: Config, *model_files: str, evict: bool = False) -> Iterator[Owner]:
    """Eviction is best left to the server, which may run with a larger cap than a command sees."""
    from keepwarm.engine import Engine

    uncapped = replace(
        config.engine, max_disk=Bytes(sys.maxsize), max_shared=Bytes(sys.maxsize), expire_after=None
    )
    deadline = time.monotonic() + PATIENCE
    while True:
        with ExitStack() as visit:
            with suppress(OSError):  # only an owner that heeds it makes the file
                lock = visit.enter_context((config.engine.state / IN_USE).open())
                fcntl.flock(lock, fcntl.LOCK_SH)
            if server := running_server(config):
                yield server
                return
        try:
            engine = Engine(*model_files, settings=config.engine if evict else uncapped)
        except StateLockedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
            continue
        with engine:
            (config.engine.state / ADDRESS_FILE).unlink(missing_ok=True)  # a killed server left it
            yield engine
        return
