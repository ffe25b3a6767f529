"""What the service managers have in common."""

import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from keepwarm.engine.state.files import write_atomically
from keepwarm.server.cli.common import CommandError

STOP_SECONDS = 60  # for the server to save the replies that are under way


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]

    def exports(self) -> str:
        """The environment, as a shell's commands."""
        pairs = (shlex.quote(f"{name}={value}") for name, value in self.environment.items())
        return "".join(f"export {pair}\n" for pair in pairs)


class Manager(Protocol):
    definition: Path  # exists once the service is installed
    log_command: str

    def install(self, job: Job) -> None:
        """Define the service, and start it with this job in place of any other."""

    def start(self) -> None: ...

    def restart(self) -> None:
        """Starts a stopped service too."""

    def stop(self) -> None:
        """Returns once the server has ended."""

    def remove(self) -> None: ...

    def is_running(self) -> bool: ...


def attempt(*command: str | Path) -> subprocess.CompletedProcess[str]:
    if not shutil.which(command[0]):
        raise CommandError(f"The service needs `{command[0]}`, which is not on the PATH.")
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )


def call(*command: str | Path) -> None:
    if (done := attempt(*command)).returncode:
        raise CommandError(f"`{' '.join(map(str, command))}` failed: {complaint(done)}")


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join((done.stderr or done.stdout).split()) or f"status {done.returncode}"


def wait_for(condition: Callable[[], bool], seconds: float, failure: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise CommandError(failure)
        time.sleep(0.2)


def write_private(path: Path, content: bytes) -> None:
    """Only its owner may read it, since it can hold keys and tokens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, [content], durable=True)
