"""`keepwarm rm`"""

import logging
from argparse import Namespace
from typing import get_args

from keepwarm.engine.types.model_info import ModelKind
from keepwarm.engine.types.units import format_size
from keepwarm.server.cli import naming
from keepwarm.server.cli.common import CommandError, Commands, add_command, add_settings, confirm
from keepwarm.server.cli.owner import owner
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    parser = add_command(commands, "rm", "delete a model's files")
    parser.add_argument("model", metavar="MODEL", help="its name, or a part of that")
    naming.add_yes(parser, "delete it")
    add_settings(parser, "models", "state", "api_key")
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    logging.getLogger("keepwarm.models").setLevel(logging.ERROR)  # it may well be a damaged one
    with owner(config) as host:
        kinds = [kind for kind in get_args(ModelKind) if kind != "projector"]  # it goes too
        info = naming.find(host, arguments.model, kinds)
        if info.owner:
            raise CommandError(f"{info.id} is {info.owner}'s, so delete it there.")
        confirm(f"Delete {info.id} ({format_size(info.size)})?", arguments.yes, default=False)
        host.delete_model(info.id)
    print(f"Deleted {info.id}. Any sessions of it stay: see `keepwarm sessions`.")
