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
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from keepwarm.engine.state.files import open_private
from keepwarm.server.cli.client.owner import running_server
from keepwarm.server.cli.common import CommandError
from keepwarm.server.config.load import Config

if TYPE_CHECKING:
    from keepwarm.server.cli.client.remote import Remote

LOCK, LOG = "launch.lock", "launch.log"
# Another program may have the usual port, and only the agents need to know this one.
SERVE = [sys.executable, "-P", "-m", __name__]
ON_LOOPBACK = ["--host=127.0.0.1", "--port=0"]


@contextmanager
def in_use(state: Path) -> Iterator[None]:
    with open(state / LOCK, "a", opener=open_private) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def start(config: Config, words: Sequence[str]) -> "Remote":
    state, key = config.engine.state, config.server.api_key
    with open(state / LOG, "w+", opener=open_private, errors="replace") as log:
        process = subprocess.Popen(
            [*SERVE, state / LOCK, "serve", *ON_LOOPBACK, *words],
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
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


if __name__ == "__main__":
    import runpy

    threading.Thread(target=stop_when_unused, args=[sys.argv.pop(1)], daemon=True).start()
    runpy.run_module("keepwarm", run_name="__main__")
