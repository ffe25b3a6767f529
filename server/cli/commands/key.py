"""`keepwarm key`"""

from argparse import Namespace

from keepwarm.server.cli.client.owner import key_of, running_server
from keepwarm.server.cli.common import Commands, add_command
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    summary = "print the key to the stored conversations"
    add_command(commands, "key", summary, run, ["state", "api_key"])


def run(_: Namespace, config: Config) -> None:
    if server := running_server(config):  # it may have been given another with --api-key
        server.call("GET", "/v1/sessions", params={"limit": 1})
    print(key_of(config))
