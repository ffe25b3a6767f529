"""What a request asked for and does not get. Its reply names each, and the log does once."""

import logging
from collections.abc import Iterable
from contextvars import ContextVar
from functools import lru_cache

from keepwarm.server.http.jsontext import Json
from keepwarm.server.http.log import printable

logger = logging.getLogger(__name__)

MOST = 20  # in one reply

_collected: ContextVar[dict[str, None] | None] = ContextVar("warnings", default=None)


def begin() -> None:
    """For the request that this task serves."""
    _collected.set({})


def warn(*texts: str) -> None:
    collected = _collected.get()
    for text in texts:
        if collected is not None and len(collected) <= MOST:
            collected[text if len(collected) < MOST else "There are more warnings."] = None
            _log_once(text)


def field() -> Json:
    """To add to a reply."""
    return {"warnings": list(collected)} if (collected := _collected.get()) else {}


def left_out(what: str, names: Iterable[str]) -> None:
    for name in names:
        warn(f"The {what} {name[:100]!r} is left out, as keepwarm does not support it.")


@lru_cache(maxsize=1024)
def _log_once(text: str) -> None:
    logger.warning("%s", printable(text))
