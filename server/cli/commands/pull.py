"""`keepwarm pull`"""

from argparse import Namespace

from keepwarm.server.cli.common import Commands, add_command
from keepwarm.server.cli.pulling import download, ensure_chat_model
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
