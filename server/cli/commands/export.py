"""`keepwarm export`"""

from argparse import Namespace

from keepwarm.server.cli.common import Commands, add_command
from keepwarm.server.cli.pulling import destination
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    summary = "make an ExecuTorch .pte of a Llama checkpoint"
    parser = add_command(commands, "export", summary, run, ["models", "context"])
    parser.add_argument("source", metavar="ORG/REPO|FOLDER", help="a Hugging Face model")
    parser.add_argument("--bits", type=int, choices=(4, 8), help="quantise the weights")


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.engine.runtimes.executorch.export import Recipe, export

    recipe = Recipe(arguments.bits, config.engine.defaults.context)
    print(export(arguments.source, destination(config.engine), recipe))
