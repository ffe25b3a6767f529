"""`keepwarm service`. It checks flags with `serve`'s parser, so its layer is above `serve`."""

import os
import shutil
import sys
from argparse import REMAINDER, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from keepwarm.server.cli.common import CommandError, Commands, add_command
from keepwarm.server.config.load import Config

if TYPE_CHECKING:  # the managers are slow to import
    from keepwarm.server.cli.commands.service.manager import Manager

STOPPED, NOT_INSTALLED = 3, 4  # the exit statuses of `systemctl status`


def register(commands: Commands) -> None:
    parser = add_command(commands, "service", "keep the server running in the background", status)
    # An empty config, so that a broken one cannot keep the service from being stopped.
    parser.set_defaults(config=os.devnull)
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    # No word can begin with NUL, so serve's flags reach us as they were typed.
    installer = actions.add_parser(
        "install",
        help="start it now and at each login",
        usage="%(prog)s [MODEL ...] [options]",
        description="Run `keepwarm serve` with these models and options, now and at each login. "
        "With none, it runs `keepwarm serve --starter`.",
        prefix_chars="\0",
        add_help=False,
    )
    installer.add_argument("flags", nargs=REMAINDER, help="see `keepwarm serve --help`")
    installer.set_defaults(run=install, parser=installer)
    for run, summary in (
        (start, "start it"),
        (stop, "stop it until the next start or login"),
        (restart, "stop it and start it, as after a change of settings"),
        (status, "say whether it is running (the default)"),
        (remove, "stop it for good; models and sessions stay"),
    ):
        add_command(actions, run.__name__, summary, run)


def install(arguments: Namespace, _: Config) -> None:
    from keepwarm.server.cli.commands.service.job import plan

    if {"-h", "--help"} & set(arguments.flags):
        arguments.parser.print_help()
        return
    job, manager = plan(arguments.flags), find_manager()
    manager.install(job)
    print(f"Wrote {manager.definition}")
    if job.environment:
        print(f"It keeps this shell's {', '.join(job.environment)}.")
    if job.folder != Path.home():
        print(f"Relative paths start at {job.folder}, so keep that folder.")
    announce_start(manager)


def start(_: Namespace, __: Config) -> None:
    (manager := installed()).start()
    announce_start(manager)


def restart(_: Namespace, __: Config) -> None:
    (manager := installed()).restart()
    announce_start(manager)


def stop(_: Namespace, __: Config) -> None:
    installed().stop()
    print("The service is stopped until `keepwarm service start`, or the next login.")


def remove(_: Namespace, __: Config) -> None:
    if (manager := find_manager()).definition.exists():
        manager.remove()
        print("The service is removed. Models and sessions are kept.")
    else:
        print("The service is not installed.")


def status(_: Namespace, __: Config) -> None:
    if not (manager := find_manager()).definition.exists():
        print("The service is not installed. `keepwarm service install` installs it.")
        sys.exit(NOT_INSTALLED)
    running = manager.is_running()
    print(f"The service is {'running' if running else 'not running'}.")
    print(f"Definition: {manager.definition}\nLog: {manager.log_command}")
    if not running:
        sys.exit(STOPPED)


def announce_start(manager: "Manager") -> None:
    print(f"The service is starting. To follow its log: {manager.log_command}")


def installed() -> "Manager":
    if not (manager := find_manager()).definition.exists():
        raise CommandError("The service is not installed. Run `keepwarm service install`.")
    return manager


def find_manager() -> "Manager":
    from keepwarm.server.cli.commands.service.launchd import Launchd
    from keepwarm.server.cli.commands.service.runit import Runit
    from keepwarm.server.cli.commands.service.systemd import Systemd

    if (prefix := os.environ.get("PREFIX")) and shutil.which("termux-wake-lock"):
        return Runit(Path(prefix))
    if shutil.which("launchctl"):
        return Launchd()
    if shutil.which("systemctl"):
        return Systemd()
    raise CommandError(
        "A service needs systemd, launchd or Termux. Have your own supervisor run `keepwarm serve`."
    )
