"""What the commands share: their flags for settings, and their tables."""

import argparse
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NoReturn, TypeAlias, get_args

from keepwarm.engine.models.naming import printable
from keepwarm.engine.types.settings import Bytes, Seconds, Settings
from keepwarm.server.config import options
from keepwarm.server.config.load import Config
from keepwarm.server.config.options import Option

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Names = Sequence[str]
Run = Callable[[argparse.Namespace, Config], None]

OWNER_SETTINGS = ("models", "state", "api_key")  # of a command that uses the engine or its server
GAP, SHORTEST_CUT = "  ", 14
PLACEHOLDERS = {int: "N", float: "X", Path: "PATH", Bytes: "SIZE", Seconds: "TIME"}


class CommandError(Exception):
    """A command cannot go on. The message says why, and what to do."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The usage would fill a phone's screen, and hide the message."""
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")

    def parse_words(self, words: Sequence[str]) -> argparse.Namespace:
        """argparse leaves over the positional words that follow a flag: `chat MODEL -c PROMPT`."""
        if "--" in words and words[0] == "launch":  # argparse would drop a second one of these
            own = words.index("--")
            arguments = self.parse_words(words[:own])
            arguments.passed_on = list(words[own + 1 :])
            return arguments
        arguments, rest = self.parse_known_args(words)
        if rest and ("words" not in arguments or any(word.startswith("-") for word in rest)):
            getattr(arguments, "parser", self).error(f"unrecognised: {' '.join(rest)}")
        if rest:
            arguments.words = [*arguments.words, *rest]
        return arguments


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    run: Run | None = None,
    settings: Names = (),
) -> Parser:
    # An abbreviated flag would stop working as soon as a new setting began the same way.
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(parser=parser, run=run)
    if settings:
        add_settings(parser, *settings)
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
        add = partial(group.add_argument, option.flag, default=argparse.SUPPRESS)
        if option.kind is bool:
            switch = argparse.BooleanOptionalAction  # gives --NAME and --no-NAME
            add(action="store_true" if option.name == "no_key" else switch, help=option.about.help)
        else:
            add(
                action="append" if option.many else "store",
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
    choices = "[Y/n] " if default else "[y/N] "
    print(printable(question), choices, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not (line.strip().lower() in ("y", "yes") or (default and line.isspace())):
        raise CommandError("Nothing was changed.")


def print_table(
    heading: Sequence[str], rows: Iterable[Sequence[object]], spare: Names = (), cut: Names = ()
) -> None:
    """To fit a terminal, it cuts the `cut` columns short, and drops the `spare` ones in turn."""
    cells = ([printable(str(cell)) for cell in row] for row in (heading, *rows))
    table = dict(zip(heading, zip(*cells, strict=True), strict=True))
    whole = {name: max(map(columns, column)) for name, column in table.items()}
    widths = {name: min(w, SHORTEST_CUT) if name in cut else w for name, w in whole.items()}

    def room() -> int:
        return terminal_width() - sum(widths.values()) - len(GAP) * (len(widths) - 1)

    for name in spare:
        if room() < 0:
            widths.pop(name, None)
    for name in filter(widths.__contains__, cut):
        widths[name] = min(whole[name], widths[name] + max(0, room()))
    for line in zip(*(table[name] for name in widths), strict=True):
        print(GAP.join(map(fitted, line, widths.values())).rstrip())


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 9.95 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def fitted(text: str, width: int) -> str:
    if columns(text) > width:
        kept = sum(end < width for end in accumulate(map(columns, text)))
        text = text[:kept] + "\N{HORIZONTAL ELLIPSIS}"
    return text + " " * (width - columns(text))


def columns(text: str) -> int:
    visible = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(letter) in ("W", "F") else 1 for letter in visible)


def terminal_width() -> int:
    """A pipe has no limit, unless COLUMNS gives one."""
    return shutil.get_terminal_size((sys.maxsize, 0)).columns
