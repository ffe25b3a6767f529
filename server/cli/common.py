"""What the commands share: their flags for settings, and their tables."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias, get_args

from keepwarm.engine.models.naming import printable
from keepwarm.engine.types.settings import Bytes, Seconds, Settings
from keepwarm.server.config import options
from keepwarm.server.config.options import Option

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

PLACEHOLDERS = {int: "N", float: "X", Path: "PATH", Bytes: "SIZE", Seconds: "TIME"}


class CommandError(Exception):
    """A command cannot go on. The message says why, and what to do."""


def add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    # An abbreviated flag would stop working as soon as a new setting began the same way.
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(parser=parser)
    return parser


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add `--config`, and the flags of these settings."""
    parser.add_argument(
        "--config", metavar="FILE", default=argparse.SUPPRESS, help="TOML file of settings"
    )
    add_flags(parser, (options.ALL[name] for name in names))


def add_flags(group: argparse._ActionsContainer, chosen: Iterable[Option]) -> None:
    # With no default, a flag before a subcommand is not overwritten by its twin after it.
    for option in chosen:
        if option.kind is bool:
            is_negative = option.name.startswith("no_")
            group.add_argument(
                option.flag,
                action="store_true" if is_negative else argparse.BooleanOptionalAction,
                default=argparse.SUPPRESS,
                help=option.about.help,
            )
        else:
            group.add_argument(
                option.flag,
                action="append" if option.many else "store",
                default=argparse.SUPPRESS,
                metavar=PLACEHOLDERS.get(option.kind) or "|".join(get_args(option.kind)) or None,
                help=option.about.help + " (repeatable)" * option.many,
            )


def require_model_folders(settings: Settings) -> None:
    """The default folder is made by the first pull. Any other was typed, and may be a slip."""
    for folder in settings.models:
        if folder not in Settings().models and not folder.is_dir():
            raise CommandError(f"{folder} is not a folder. Create it, or correct --models.")


def confirm(question: str, yes: bool, *, default: bool) -> None:
    """Raises unless the answer is yes."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise CommandError(f"{question} There is no terminal to ask in, so add --yes.")
    print(
        printable(question), "[Y/n] " if default else "[y/N] ", end="", file=sys.stderr, flush=True
    )
    line = sys.stdin.readline()
    if not (line.strip().lower() in ("y", "yes") or (default and line.isspace())):
        raise CommandError("Nothing was changed.")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable(str(cell)) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
