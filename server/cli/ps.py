"""`keepwarm ps`"""

import json
from argparse import Namespace
from dataclasses import asdict

from keepwarm.engine.types.units import format_size
from keepwarm.server.cli.common import Commands, add_command, add_settings, print_table
from keepwarm.server.cli.owner import owner
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    parser = add_command(commands, "ps", "show the loaded models, and their requests")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings(parser, "models", "state", "api_key")
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    with owner(config) as host:
        loaded = [model for model in host.models() if model.state != "unloaded"]
    if arguments.json:
        names = ("state", "backend", "context", "pid", "requests", "running")
        described = [{"id": m.info.id} | {name: asdict(m)[name] for name in names} for m in loaded]
        print(json.dumps(described, indent=2))
        return
    if not loaded:
        print("No model is loaded.")
        return
    models = [
        (m.info.id, m.state, m.backend or "-", format_size(m.info.size), m.context, m.requests)
        for m in loaded
    ]
    print_table(("MODEL", "STATE", "BACKEND", "SIZE", "CONTEXT", "REQUESTS"), models)
    requests = [
        (
            m.info.id,
            r.stage,
            f"{r.prefilled}/{r.prompt_tokens}",
            r.generated,
            f"{r.seconds:.0f} s",
            r.label,
        )
        for m in loaded
        for r in m.running
    ]
    if requests:
        print()
        print_table(("MODEL", "STAGE", "PROMPT", "REPLY", "TIME", "CHAT"), requests)
