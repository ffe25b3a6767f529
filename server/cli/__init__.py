"""The `keepwarm` command. A command's module imports what is slow only once it runs."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from keepwarm.engine.types.errors import EngineError
from keepwarm.server.cli.common import CommandError, Parser
from keepwarm.server.config.load import ConfigError, load_config

COMMANDS = (
    *("serve", "chat", "launch", "models", "show", "pull", "cp", "rm", "ps", "stop"),
    *("sessions", "key", "tune", "bench", "doctor", "export", "rpc", "service"),
)
OLLAMAS_NAMES = {
    "run": "chat",
    "list": "models",
    "ls": "models",
    "start": "serve",
    "-v": "--version",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if "help" in words[:1]:
        words = [*words[1:], "--help"]
    if words and words[0] in ("create", "push", "signin", "signout"):
        from keepwarm.server.showing import NO_MODELFILES, NO_PUBLISHING

        return fail(NO_MODELFILES if words[0] == "create" else NO_PUBLISHING)
    words = [*(OLLAMAS_NAMES.get(word, word) for word in words[:1]), *words[1:]]
    parser = build_parser(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    arguments = parser.parse_words(words)
    if arguments.version:
        from importlib.metadata import version

        print("keepwarm", version("keepwarm"))
        return 0
    if arguments.run is None:
        parser.print_help()
        return 2
    # PID 1 never sees a signal that has no handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format=arguments.log_format, datefmt="%H:%M:%S")
    logging.getLogger("keepwarm").setLevel(logging.DEBUG if arguments.verbose else logging.INFO)
    try:
        arguments.run(arguments, load_config(vars(arguments)))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`; Python would complain again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (CommandError, ConfigError, EngineError) as error:
        return fail(str(error))
    except OSError as error:
        return fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    return 0


def build_parser(names: Sequence[str]) -> Parser:
    parser = Parser(
        prog="keepwarm",
        description="Serve local models, and never read the same conversation twice.",
        epilog="Begin with `keepwarm serve --starter`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    parser.set_defaults(run=None, verbose=False, log_format="%(message)s")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        import_module(f"{__name__}.commands.{name}").register(commands)
    return parser


def fail(message: str) -> int:
    print(f"keepwarm: {message}", file=sys.stderr)
    return 1
