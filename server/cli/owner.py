"""A state folder has one owner. A command becomes it, or else asks the server that is."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from keepwarm.engine.state.files import write_atomically
from keepwarm.engine.types.errors import StateLockedError
from keepwarm.engine.types.settings import Bytes
from keepwarm.server.config.load import Config

if TYPE_CHECKING:
    from keepwarm.engine import Engine
    from keepwarm.server.cli.remote import Remote

Owner: TypeAlias = "Engine | Remote"

ADDRESS_FILE = "address"

log = logging.getLogger(__name__)


@contextmanager
def advertised(state: Path, address: str) -> Iterator[None]:
    published = state / ADDRESS_FILE
    try:
        published.unlink(missing_ok=True)
        write_atomically(published, [address.encode()])
    except OSError as error:
        log.warning(
            "Could not write %s: %s. Commands such as `keepwarm sessions` will not find this "
            "server, but its page and routes work.",
            *(published, error.strerror),
        )
    try:
        yield
    finally:
        published.unlink(missing_ok=True)


@contextmanager
def owner(config: Config, *model_files: str, evict: bool = False) -> Iterator[Owner]:
    """Eviction is best left to the server, which may run with a larger cap than a command sees."""
    from keepwarm.engine import Engine

    address = config.engine.state / ADDRESS_FILE
    uncapped = replace(config.engine, max_disk=Bytes(sys.maxsize), expire_after=None)
    try:
        engine = Engine(*model_files, settings=config.engine if evict else uncapped)
    except StateLockedError as error:
        if not address.exists():
            raise StateLockedError(
                f"{error} To use several commands at once, start `keepwarm serve` first."
            ) from None
    else:
        with engine:
            address.unlink(missing_ok=True)  # a killed server left it
            yield engine
        return
    from keepwarm.server.cli.remote import Remote

    yield Remote(address.read_text(), config.server.api_key)
