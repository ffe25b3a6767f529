"""A launchd agent, on macOS."""

import os
import plistlib
import shlex
from contextlib import suppress
from pathlib import Path

from keepwarm.server.cli.commands.service.manager import (
    STOP_SECONDS,
    Job,
    attempt,
    call,
    wait_for,
    write_private,
)
from keepwarm.server.cli.common import CommandError

LABEL = "keepwarm"


class Launchd:
    def __init__(self) -> None:
        self.definition = Path.home() / f"Library/LaunchAgents/{LABEL}.plist"
        self.log = Path.home() / "Library/Logs/keepwarm.log"
        self.log_command = f"tail -f {shlex.quote(str(self.log))}"
        self.domain = f"gui/{os.getuid()}"
        self.target = f"{self.domain}/{LABEL}"

    def install(self, job: Job) -> None:
        agent = {
            "Label": LABEL,
            "ProgramArguments": list(job.command),
            "WorkingDirectory": str(job.folder),
            "EnvironmentVariables": dict(job.environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": STOP_SECONDS,
            "ProcessType": "Interactive",  # any other type has its CPU and disk throttled
            "StandardOutPath": str(self.log),
            "StandardErrorPath": str(self.log),
        }
        self.log.parent.mkdir(parents=True, exist_ok=True)
        write_private(self.definition, property_list(agent))
        self.restart()

    def start(self) -> None:
        if self.is_loaded():
            call("launchctl", "kickstart", self.target)
        else:
            call("launchctl", "bootstrap", self.domain, self.definition)

    def restart(self) -> None:
        self.stop()
        self.start()

    def stop(self) -> None:
        # bootout returns before the job has gone, and until then bootstrap fails.
        attempt("launchctl", "bootout", self.target)
        failure = f"launchd has not stopped the service. See `launchctl print {self.target}`."
        wait_for(lambda: not self.is_loaded(), STOP_SECONDS + 10, failure)

    def remove(self) -> None:
        self.stop()
        self.definition.unlink()

    def is_running(self) -> bool:
        return "state = running" in attempt("launchctl", "print", self.target).stdout

    def is_loaded(self) -> bool:
        return attempt("launchctl", "print", self.target).returncode == 0


def property_list(agent: dict[str, object]) -> bytes:
    """XML, which people can read, unless a value has a control character that it would lose."""
    for form in plistlib.FMT_XML, plistlib.FMT_BINARY:
        with suppress(ValueError):
            if plistlib.loads(written := plistlib.dumps(agent, fmt=form)) == agent:
                return written
    raise CommandError("launchd takes only UTF-8, and a flag or a kept variable is not. Retype it.")
