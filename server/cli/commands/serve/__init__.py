"""`keepwarm serve`"""

from argparse import Namespace

from keepwarm.server.cli.common import Commands, add_command, add_flags, add_settings
from keepwarm.server.cli.naming import add_yes
from keepwarm.server.config import options
from keepwarm.server.config.load import Config

FLAG_GROUPS = {
    "server": options.SERVER,
    "folders and limits": options.ENGINE,
    "every model": options.EVERY_MODEL,
    "sampling, for requests that do not set it": options.SAMPLING,
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", "run the server", run)
    parser.usage = "%(prog)s [MODEL ...] [options]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="MODEL",
        help="names, or files to serve too; the first is loaded",
    )
    add_settings(parser)
    parser.add_argument(
        "--starter", action="store_true", help="first fetch a small chat model, if there is none"
    )
    add_yes(parser)
    parser.add_argument(
        "--alias",
        action="append",
        default=[],
        metavar="NAME",
        help="another name for the first model (repeatable)",
    )
    parser.add_argument("--verbose", action="store_true", help="log more")
    for title, group in FLAG_GROUPS.items():
        add_flags(parser.add_argument_group(title), group.values())
    parser.set_defaults(log_format="%(asctime)s %(message)s")


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.server.cli.commands.serve.serving import serve

    serve(arguments, config)
