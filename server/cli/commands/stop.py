"""`keepwarm stop`"""

from argparse import Namespace
from contextlib import suppress

from keepwarm.engine.types.errors import NotFoundError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.server.cli import naming
from keepwarm.server.cli.client.owner import owner
from keepwarm.server.cli.common import OWNER_SETTINGS, Commands, add_command
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    summary = "end a model's requests, and unload it"
    parser = add_command(commands, "stop", summary, run, OWNER_SETTINGS)
    parser.add_argument("model", metavar="MODEL", help="its name, or a part of that")


def run(arguments: Namespace, config: Config) -> None:
    with owner(config) as host:
        name = choose(host, arguments.model).id
        was_loaded = host.model(name).state != "unloaded"
        host.unload(name, force=True)
    print(f"Stopped {name}." if was_loaded else f"{name} was not loaded.")


def choose(host: naming.Models, name: str) -> ModelInfo:
    """Of several that the name fits, the one that is loaded."""
    from keepwarm.engine.models.references import parse_reference

    with suppress(NotFoundError):
        if (model := host.model(name)).state != "unloaded" or not parse_reference(name):
            return model.info
    loaded = naming.having_part([m for m in host.models() if m.state != "unloaded"], name)
    return naming.the_one(loaded, name) if loaded else naming.find(host, name)
