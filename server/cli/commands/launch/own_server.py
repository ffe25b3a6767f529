"""A server that `launch` starts. It stops when the last launched agent has ended, in any way.

Each launch shares a lock, and the server waits for it. It then keeps it until it has exited, so
that a new launch does not take up a server that is stopping.
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from keepwarm.engine.state.files import open_private
from keepwarm.server.cli.client.owner import IN_USE, running_server
from keepwarm.server.cli.client.remote import Remote
from keepwarm.server.cli.common import CommandError
from keepwarm.server.config.load import Config

LOG = "launch.log"
SERVE = [sys.executable, "-P", "-m", __name__]
# Another program may have the usual port, and only the agents need to know this one.
ON_LOOPBACK = ["--host=127.0.0.1", "--port=0"]


@contextmanager
def locked(path: Path, how: int) -> Iterator[None]:
    with open(path, "a", opener=open_private) as file:
        fcntl.flock(file, how)
        yield


def in_use(state: Path) -> AbstractContextManager[None]:
    state.mkdir(0o700, parents=True, exist_ok=True)
    return locked(state / IN_USE, fcntl.LOCK_SH)


def turn_to_start(state: Path) -> AbstractContextManager[None]:
    """Of two launches at once, the second must find the server of the first."""
    return locked(state / LOG, fcntl.LOCK_EX)


def start(config: Config, words: Sequence[str]) -> Remote:
    state, key = config.engine.state, config.server.api_key
    with open(state / LOG, "w+", opener=open_private, errors="replace") as log:
        process = subprocess.Popen(
            [*SERVE, state / IN_USE, "serve", *ON_LOOPBACK, *words],
            env=os.environ | ({"KEEPWARM_API_KEY": key} if key else {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the agent, and its terminal may be closed.
        )
        while process.poll() is None and not running_server(config):
            time.sleep(0.02)
        if server := running_server(config):
            return server
        log.seek(0)
        cause = log.read().strip().rpartition("\n")[2].removeprefix("keepwarm: ")
    raise CommandError(f"The server did not start. {cause}")


def stop_when_unused(lock: str) -> None:
    fcntl.flock(os.open(lock, os.O_WRONLY), fcntl.LOCK_EX)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    import runpy

    threading.Thread(target=stop_when_unused, args=[sys.argv.pop(1)], daemon=True).start()
    runpy.run_module("keepwarm", run_name="__main__")
