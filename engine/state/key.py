"""The owner's key. Whoever can read the state folder owns what is in it, so the key lies there."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from keepwarm.engine.state.files import open_private

FILE = "key"


def new_key() -> str:
    return os.urandom(24).hex()


def owners_key(state: Path) -> str:
    """Written at first need. The lock makes a server and a command that start together agree."""
    with suppress(OSError):  # it may be another user's, or mounted read-only
        if (state / FILE).stat().st_mode & 0o077:
            (state / FILE).chmod(0o600)
    with suppress(FileNotFoundError):
        if key := os.fsdecode((state / FILE).read_bytes().strip()):
            return key
    state.mkdir(0o700, parents=True, exist_ok=True)
    with open(state / FILE, "a+b", opener=open_private) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (key := os.fsdecode(file.read().strip())):
            file.write(f"{(key := new_key())}\n".encode())
    return key
