"""`keepwarm sessions`"""

import json
import time
from argparse import SUPPRESS, Namespace
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

from keepwarm.engine.state.files import open_private
from keepwarm.engine.types.status import Session
from keepwarm.engine.types.units import format_size
from keepwarm.server.cli.client.owner import owner
from keepwarm.server.cli.common import (
    OWNER_SETTINGS,
    Commands,
    add_command,
    format_duration,
    print_table,
    terminal_width,
)
from keepwarm.server.config.load import Config

SHORT_ID, ROOM_FOR_IDS = 8, 120
ID_HELP = "a session's id, or its beginning"


def register(commands: Commands) -> None:
    add = partial(add_command, settings=OWNER_SETTINGS)
    sessions = add(commands, "sessions", "list and manage the stored conversations", show)
    actions = sessions.add_subparsers(title="actions", metavar="ACTION")
    for parser in sessions, add(actions, "list", "list them (the default)", show):
        parser.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")

    parser = add(actions, "delete", "delete one, a model's, or all", delete)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("id", nargs="?", metavar="ID", help=ID_HELP)
    which.add_argument("--model", dest="of_model", metavar="MODEL", help="its sessions, pinned too")
    which.add_argument("--all", action="store_true", help="every session, pinned or not")

    for name, summary in ("pin", "keep one from eviction and expiry"), ("unpin", "undo a pin"):
        parser = add(actions, name, summary, pin)
        parser.add_argument("id", metavar="ID", help=ID_HELP)
        parser.set_defaults(pinned=name == "pin")

    parser = add(actions, "export", "write one to a file", export)
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    parser.add_argument("file", metavar="FILE", type=Path)

    parser = add(actions, "import", "read an exported file", import_)
    parser.add_argument("file", metavar="FILE", type=Path)


def show(arguments: Namespace, config: Config) -> None:
    from keepwarm.engine.state import chats

    with owner(config) as engine:
        sessions, disk, saved = engine.sessions(), engine.disk_usage(), engine.saved()
    if "json" in arguments:
        print(json.dumps(list(map(asdict, sessions)), indent=2))
        return
    if sessions:
        heading = ("ID", "MODEL", "TOKENS", "SIZE", "LAST USED", "PINNED", "LABEL")
        spare = "SIZE", "TOKENS", "PINNED", "LAST USED", "MODEL"
        print_table(heading, map(row, sessions), spare, cut=("LABEL", "MODEL"))
        print(f"\n{config.engine.state} holds {format_size(disk.used)}.")
        if chats.by_age(config.engine.state):
            print("`keepwarm chat --resume ID` goes back to a chat of the terminal's.")
    else:
        print(f"There are no sessions in {config.engine.state}.")
    if saved.tokens:
        worth = f", which saved about {format_duration(saved.seconds)}" * bool(saved.seconds)
        print(f"{saved.tokens:,} tokens were not read again{worth}.")


def row(session: Session) -> tuple[object, ...]:
    size = format_size(session.size)
    last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.last_used))
    pinned = "yes" if session.pinned else "no"
    label = " ".join(session.label.split())
    shown = session.id[:SHORT_ID] if terminal_width() < ROOM_FOR_IDS else session.id
    return shown, session.model, session.tokens, size, last_used, pinned, label


def delete(arguments: Namespace, config: Config) -> None:
    with owner(config) as engine:
        if arguments.id is None:
            engine.delete_sessions(arguments.of_model)
        else:
            engine.delete_session(arguments.id)


def pin(arguments: Namespace, config: Config) -> None:
    with owner(config) as engine:
        engine.pin_session(arguments.id, arguments.pinned)


def export(arguments: Namespace, config: Config) -> None:
    with owner(config) as engine:
        chunks = engine.export_session(arguments.id)
        first = next(chunks)  # a wrong id must fail before the file is touched
        with open(arguments.file, "wb", opener=open_private) as file:
            file.writelines(chain([first], chunks))


def import_(arguments: Namespace, config: Config) -> None:
    with arguments.file.open("rb") as file, owner(config) as engine:
        print(engine.import_session(file).id)
