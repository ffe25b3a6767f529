"""`keepwarm show`"""

import json
from argparse import Namespace

from keepwarm.engine.models.naming import printable
from keepwarm.server.cli import naming
from keepwarm.server.cli.client.owner import owner
from keepwarm.server.cli.common import OWNER_SETTINGS, Commands, add_command
from keepwarm.server.cli.describing import TEXTS, look_up, summary
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    parser = add_command(commands, "show", "describe a model", run, OWNER_SETTINGS)
    parser.add_argument("model", metavar="MODEL", help="its name, or a part of that")
    only = parser.add_mutually_exclusive_group()
    for part in TEXTS:
        only.add_argument(
            f"--{part}", dest="part", action="store_const", const=part, help="print only that"
        )
    only.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace, config: Config) -> None:
    with owner(config) as host:
        model, facts = look_up(host, naming.find(host, arguments.model).id)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    for line in (facts[arguments.part] if arguments.part else summary(model, facts)).splitlines():
        print("\t".join(map(printable, line.split("\t"))))
