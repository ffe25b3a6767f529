"""`keepwarm key`"""

from argparse import Namespace

from keepwarm.server.cli.common import Commands, add_command, add_settings
from keepwarm.server.cli.owner import key_of
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    parser = add_command(commands, "key", "print the key to the stored conversations")
    add_settings(parser, "state", "api_key")
    parser.set_defaults(run=run)


def run(_: Namespace, config: Config) -> None:
    print(key_of(config))
