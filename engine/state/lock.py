"""One engine a state folder, under a lock that dies with its process."""

import errno
import fcntl
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from keepwarm.engine.state.files import TEMPORARY_SUFFIX, is_disk_full, open_private
from keepwarm.engine.types.errors import StateError, StateLockedError

log = logging.getLogger("keepwarm.engine")

ABANDONED_AFTER = 60  # seconds


class Ownership:
    """On a disk so full that the folder cannot be made, the engine serves until it can."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._lock: BinaryIO | None = None
        try:
            self._lock = own(state)
        except OSError:
            log.warning("The disk is full: conversations cannot be saved in %s for now.", state)

    def require(self) -> None:
        """Raises OSError unless the folder is ours."""
        try:
            self._lock = self._lock or own(self._state)
        except StateError as error:
            raise OSError(errno.EBUSY, "the state folder could not be locked") from error

    def close(self) -> None:
        if self._lock:
            self._lock.close()


def own(state: Path) -> BinaryIO:
    """Make the folder, private to this user, and hold it until the result is closed."""
    try:
        state.mkdir(parents=True, exist_ok=True)
        state.chmod(0o700)
        lock = open(state / "lock", "ab", opener=open_private)  # noqa: SIM115
    except OSError as error:
        if is_disk_full(error):
            raise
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
    """The temporary files that kills left, but not one that a `keepwarm chat` is writing."""
    for path in state.glob(f"*{TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - ABANDONED_AFTER or writer_has_ended(path):
                path.unlink()


def writer_has_ended(temporary: Path) -> bool:
    try:
        os.kill(int(temporary.stem.rpartition(".")[2]), 0)  # signal 0 only asks
    except ProcessLookupError:
        return True
    except (ValueError, OverflowError):
        pass
    return False
