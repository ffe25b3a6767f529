"""`keepwarm show`"""

import json
from argparse import Namespace
from textwrap import indent

from keepwarm.engine.models.naming import printable
from keepwarm.engine.types.units import format_count, format_size
from keepwarm.server.cli import naming
from keepwarm.server.cli.client.owner import owner
from keepwarm.server.cli.common import OWNER_SETTINGS, Commands, add_command
from keepwarm.server.config.load import Config

TEXTS = ("template", "system", "parameters", "modelfile")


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
    from keepwarm.server.cli.client.remote import Remote
    from keepwarm.server.showing import shown

    with owner(config) as host:
        model = host.model(naming.find(host, arguments.model).id)
        info = model.info
        facts = host.shown(info.id) if isinstance(host, Remote) else shown(host, info.id)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    about = {
        "id": info.id,
        "also named": ", ".join(filter(None, [info.short_name, *info.copies])),
        "from": info.owner,
        "architecture": info.architecture,
        "parameters": info.parameters and format_count(info.parameters),
        "quantization": info.quantization,
        "size": format_size(info.size),
        "trained context": info.trained_context,
        "state": model.state,
    }
    sections = {
        "Model": "\n".join(f"{name:17}{value}" for name, value in about.items() if value),
        "Capabilities": "\n".join(facts["capabilities"]),
        "Parameters": facts["parameters"],
        "System": facts["system"],
    }
    whole = "\n\n".join(f"{name}\n{indent(text, '  ')}" for name, text in sections.items() if text)
    for line in (facts[arguments.part] if arguments.part else whole).splitlines():
        print("\t".join(map(printable, line.split("\t"))))
