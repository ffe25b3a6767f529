"""`keepwarm cp`"""

from argparse import Namespace

from keepwarm.server.cli import naming
from keepwarm.server.cli.client.owner import owner
from keepwarm.server.cli.common import OWNER_SETTINGS, Commands, add_command
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    parser = add_command(commands, "cp", "give a model another name", run, OWNER_SETTINGS)
    parser.add_argument("model", metavar="MODEL", help="its name, or a part of that")
    parser.add_argument("name", metavar="NAME")


def run(arguments: Namespace, config: Config) -> None:
    with owner(config) as host:
        model = naming.find(host, arguments.model).id
        host.copy_model(model, arguments.name)
    print(f"{model} also answers to {arguments.name}.")
