"""One engine a state folder, under a lock that dies with its process."""

import fcntl
from pathlib import Path
from typing import BinaryIO

from keepwarm.engine.sessions.format.disk import open_private
from keepwarm.engine.types.errors import StateError, StateLockedError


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
    return lock
