"""A runit service, as Termux's termux-services runs them."""

import os
import shlex
import shutil
from pathlib import Path

from keepwarm.server.cli.commands.service.manager import (
    STOP_SECONDS,
    Job,
    attempt,
    call,
    wait_for,
    write_private,
)

ON_DOWN = """\
# runit runs this on `sv down`, and not between a kill and the restart.
exec termux-wake-unlock
"""
FINISH = """\
# Start again at once after a kill (-1) or a stop (0). Retrying an error would drain the battery.
[ "$1" -le 0 ] || exec sleep 15
"""
SCAN_SECONDS = 30  # runsvdir looks for new services every five


class Runit:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.folder = prefix / "var/service/keepwarm"
        self.definition = self.folder / "run"
        self.log_command = f"tail -f {shlex.quote(str(prefix / 'var/log/sv/keepwarm/current'))}"

    def install(self, job: Job) -> None:
        logger = self.prefix / "share/termux-services/svlogger"
        if not logger.exists():
            call("pkg", "install", "-y", "termux-services")
        scripts = {
            "log/run": f"exec {shlex.quote(str(logger))}\n",
            "control/d": ON_DOWN,
            "finish": FINISH,
            "run": run_script(job),
        }
        # runsv looks for log/ only as it starts, so a new service appears whole.
        folder = self.folder if self.folder.exists() else self.folder.with_name(".keepwarm")
        for name, body in scripts.items():
            draft = folder / f"{name}.new"
            write_private(draft, os.fsencode(f"#!{self.prefix}/bin/sh\n{body}"))
            draft.chmod(0o700)
            draft.replace(folder / name)
        folder.rename(self.folder)
        self.restart()

    def start(self) -> None:
        (self.folder / "down").unlink(missing_ok=True)  # left by sv-disable
        if not self.is_supervised():
            # As each new Termux session does. The one that installed the package has not.
            call("sh", self.prefix / "etc/profile.d/start-services.sh")
            failure = "runit has not taken up the service. Restart Termux."
            wait_for(self.is_supervised, SCAN_SECONDS, failure)
        call("sv", "up", self.folder)

    def restart(self) -> None:
        if self.is_running():
            call("sv", "term", self.folder)  # unlike `down`, this keeps the wake lock
        self.start()

    def stop(self) -> None:
        if self.is_supervised():
            call("sv", "-w", str(STOP_SECONDS), "down", self.folder)
            attempt("termux-wake-unlock")  # control/d is skipped in the pause after an error

    def remove(self) -> None:
        self.stop()
        # Out of runsvdir's sight first, or it would start another runsv.
        hidden = self.folder.with_name(".keepwarm")
        shutil.rmtree(hidden, ignore_errors=True)
        self.folder.rename(hidden)
        attempt("sv", "-w", "5", "exit", hidden)
        shutil.rmtree(hidden)

    def is_running(self) -> bool:
        return attempt("sv", "status", self.folder).stdout.startswith("run:")

    def is_supervised(self) -> bool:
        return attempt("sv", "status", self.folder).stdout.startswith(("run:", "down:", "finish:"))


def run_script(job: Job) -> str:
    start = f"cd {shlex.quote(str(job.folder))} && exec {shlex.join(job.command)}"
    return f"exec 2>&1\ntermux-wake-lock\n{job.exports()}{start}\n"
