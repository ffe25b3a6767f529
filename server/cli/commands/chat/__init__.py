"""`keepwarm chat`"""

from argparse import SUPPRESS, Namespace

from keepwarm.server.cli.common import Commands, add_command, add_flags, add_settings
from keepwarm.server.cli.naming import add_yes
from keepwarm.server.config import options
from keepwarm.server.config.load import Config

# A request carries these, so they hold beside a server too.
REQUEST_SETTINGS = ("thinking", "thinking_budget", "temperature", "seed")
ENGINE_SETTINGS = ("max_disk", "context", "truncate", "backend", "threads")


def register(commands: Commands) -> None:
    parser = add_command(commands, "chat", "talk to a model in the terminal")
    parser.usage = "%(prog)s [MODEL] [PROMPT] [options]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="MODEL PROMPT",
        help="a model's name or file; and a message to answer once, which follows any piped input",
    )
    parser.add_argument(
        "-c",
        "--continue",
        dest="resume",
        action="store_const",
        const="",
        help="go on with the last chat",
    )
    parser.add_argument(
        "-r", "--resume", metavar="ID", help="go on with an earlier chat, by its id in `sessions`"
    )
    parser.add_argument(
        "-a",
        "--attach",
        action="append",
        default=[],
        metavar="FILE",
        help="a file for the first message: text, a PDF, an image or audio",
    )
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="most tokens in a reply")
    parser.add_argument("--format", metavar="json|SCHEMA", help="answer in JSON")
    parser.add_argument("--keepalive", metavar="TIME", help="how long the model then stays loaded")
    parser.add_argument("--nowordwrap", action="store_true", help="do not break a reply's lines")
    parser.add_argument(
        "--verbose", dest="timings", action="store_true", help="give the timings in a script too"
    )
    # Ollama's spellings. As there, a word after --think is the prompt and never its value.
    for value in "", "=true", "=false", "=low", "=medium", "=high":
        own = value[1:] or "true"
        parser.add_argument(
            f"--think{value}", dest="think", action="store_const", const=own, help=SUPPRESS
        )
    parser.add_argument("--hidethinking", action="store_true", help=SUPPRESS)  # it is always folded
    add_yes(parser)
    add_settings(parser, *REQUEST_SETTINGS, "models", "state", "api_key")
    without_server = parser.add_argument_group("when no server is running")
    add_flags(without_server, (options.ALL[name] for name in ENGINE_SETTINGS))
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.server.cli.commands.chat.start import start

    start(arguments, config)
