"""One engine a state folder, under a lock that dies with its process."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from keepwarm.engine.state.files import TEMPORARY_SUFFIX, open_private
from keepwarm.engine.types.errors import StateError, StateLockedError

ABANDONED_AFTER = 60  # seconds


def own(state: Path) -> BinaryIO:
    """Make the folder, private to this user, and hold it until the result is closed."""
    try:
        state.mkdir(parents=True, exist_ok=True)
        state.chmod(0o700)
        lock = open(state / "lock", "ab", opener=open_private)  # noqa: SIM115
    except OSError as error:
        raise StateError(
            f"The state folder {state} cannot be used: {error.strerror}. "
            "Name one that you own with --state."
        ) from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise StateLockedError(
            f"Another keepwarm is using {state}. Stop it, or give this one its own --state."
        ) from None
    except OSError as error:
        lock.close()
        raise StateError(
            f"{state} cannot be locked: {error.strerror}. Android's shared storage has no locks; "
            "name a folder elsewhere with --state."
        ) from error
    remove_abandoned(state)
    return lock


def remove_abandoned(state: Path) -> None:
    """The temporary files that kills left. A fresh one may be a running `keepwarm chat`'s."""
    for path in state.glob(f"*{TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - ABANDONED_AFTER:
                path.unlink()
