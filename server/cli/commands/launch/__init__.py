"""`keepwarm launch`"""

from argparse import Namespace

from keepwarm.server.cli.commands.launch.agents import AGENTS
from keepwarm.server.cli.common import OWNER_SETTINGS, Commands, add_command, add_flags
from keepwarm.server.cli.naming import add_yes
from keepwarm.server.config import options
from keepwarm.server.config.load import Config

SERVER_SETTINGS = ("context", "max_memory", "backend", "threads")


def register(commands: Commands) -> None:
    summary = "start a coding agent on a local model"
    parser = add_command(commands, "launch", summary, run, OWNER_SETTINGS)
    parser.usage = "%(prog)s AGENT [--model MODEL] [options] [-- ARGS]"
    parser.epilog = "ARGS go to the agent."
    parser.add_argument("agent", choices=AGENTS, metavar="AGENT", help=", ".join(AGENTS))
    parser.add_argument("--model", help="a model's name or file")
    add_yes(parser)
    without_server = parser.add_argument_group("when no server is running")
    add_flags(without_server, (options.ALL[name] for name in SERVER_SETTINGS))
    parser.set_defaults(passed_on=[])


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.server.cli.commands.launch.start import launch

    launch(arguments, config)
