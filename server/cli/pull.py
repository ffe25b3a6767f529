"""`keepwarm pull`"""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from keepwarm.engine.types.settings import Settings
from keepwarm.server.cli.common import CommandError, Commands, add_command
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    summary = "download a model from Hugging Face"
    parser = add_command(commands, "pull", summary, run, ["models", "max_memory"])
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "reference",
        nargs="?",
        metavar="MODEL",
        help="a name such as qwen3.5:4b, ORG/REPO[:QUANT], or an address",
    )
    what.add_argument(
        "--starter", action="store_true", help="a small chat model, unless there is one already"
    )


def run(arguments: Namespace, config: Config) -> None:
    if not arguments.starter:
        print(download(arguments.reference, config.engine))
    elif path := ensure_chat_model([], config.engine):
        print(path)


def download(
    name: str, settings: Settings, approve: Callable[[str], None] = lambda _: None
) -> Path:
    from keepwarm.engine.models.pull import Wishes, pull  # httpx is slow to import
    from keepwarm.engine.supervisor.plan import memory_budget

    return pull(name, destination(settings), Wishes(memory_budget(settings), approve))


def ensure_chat_model(files: Sequence[Path], settings: Settings) -> Path | None:
    """The starter model, if it had to be fetched."""
    from keepwarm.engine.models.catalog import has_chat_model

    if has_chat_model(files, settings):
        return None
    from keepwarm.engine.models.pull import pull_starter  # httpx is slow to import

    return pull_starter(destination(settings))


def destination(settings: Settings) -> Path:
    if not settings.models:
        raise CommandError("The models setting is empty. Name a folder with --models.")
    return settings.models[0]
