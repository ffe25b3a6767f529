"""A systemd user unit, on Linux."""

import os
import re
from pathlib import Path

from keepwarm.server.cli.commands.service.manager import (
    STOP_SECONDS,
    Job,
    attempt,
    call,
    complaint,
    write_private,
)
from keepwarm.server.cli.common import CommandError

UNIT = "keepwarm.service"
SYSTEMCTL = ("systemctl", "--user")
# systemd refuses a quote in a program's path, and has no escapes for WorkingDirectory.
# It also shows a unit's Environment to whoever asks, so the variables are in a file of their own.
LAUNCHER = ("/bin/sh", "-c", '. "$0" && cd "$1" && shift && exec "$@"')
TEMPLATE = """\
# Written by `keepwarm service install`.
[Unit]
Description=keepwarm, a server for local models

[Service]
ExecStart={command}
SyslogIdentifier=keepwarm
Restart=on-failure
RestartSec=5
# The status of a server that is stopped while it is starting.
SuccessExitStatus=130
# The server stops its own workers, once they have saved, and replaces one that is killed.
KillMode=mixed
OOMPolicy=continue
TimeoutStopSec={stop_seconds}

[Install]
WantedBy=default.target
"""


class Systemd:
    def __init__(self) -> None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.definition = config.absolute() / "systemd/user" / UNIT
        self.variables = self.definition.with_suffix(".env")
        self.log_command = "journalctl --user --unit keepwarm --follow"

    def install(self, job: Job) -> None:
        if (done := attempt(*SYSTEMCTL, "show-environment")).returncode:
            raise CommandError(
                f"systemd is not running for this user ({complaint(done)}). "
                "Log in without su or sudo, or run `keepwarm serve` yourself."
            )
        write_private(self.variables, os.fsencode(job.exports()))
        write_private(self.definition, os.fsencode(unit(job, self.variables)))
        # By its path, since systemd may not have this shell's XDG_CONFIG_HOME. It reloads too.
        call(*SYSTEMCTL, "enable", self.definition)
        self.restart()

    def start(self) -> None:
        call(*SYSTEMCTL, "start", UNIT)

    def restart(self) -> None:
        call(*SYSTEMCTL, "restart", UNIT)

    def stop(self) -> None:
        call(*SYSTEMCTL, "stop", UNIT)

    def remove(self) -> None:
        self.stop()
        call(*SYSTEMCTL, "disable", UNIT)
        self.definition.unlink(missing_ok=True)
        self.variables.unlink(missing_ok=True)
        call(*SYSTEMCTL, "daemon-reload")

    def is_running(self) -> bool:
        return attempt(*SYSTEMCTL, "is-active", UNIT).returncode == 0


def unit(job: Job, variables: Path) -> str:
    words = [*LAUNCHER, str(variables), str(job.folder), *job.command]
    return TEMPLATE.format(
        command=" ".join(quote(word.replace("$", "$$")) for word in words),
        stop_seconds=STOP_SECONDS,
    )


def quote(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda c: f"\\x{ord(c[0]):02x}", escaped) + '"'
