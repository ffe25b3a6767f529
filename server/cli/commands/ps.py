"""`keepwarm ps`"""

import json
from argparse import Namespace
from dataclasses import asdict

from keepwarm.engine.types.status import ModelStatus, RequestStatus
from keepwarm.engine.types.units import format_size
from keepwarm.server.cli.client.owner import owner, running_server
from keepwarm.server.cli.common import (
    OWNER_SETTINGS,
    Commands,
    add_command,
    format_duration,
    print_table,
)
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    summary = "show the loaded models, and their requests"
    parser = add_command(commands, "ps", summary, run, OWNER_SETTINGS)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace, config: Config) -> None:
    with owner(config) as host:
        loaded = [model for model in host.models() if model.state != "unloaded"]
    if arguments.json:
        names = ("state", "backend", "context", "pid", "requests", "running", "unloads_in")
        described = [{"id": m.info.id} | {name: asdict(m)[name] for name in names} for m in loaded]
        print(json.dumps(described, indent=2))
        return
    if server := running_server(config):
        print(f"The server is at {server.address}")
    if not loaded:
        print("No model is loaded.")
        return
    heading = "MODEL", "STATE", "BACKEND", "SIZE", "CONTEXT", "REQUESTS", "UNLOADS"
    print_table(heading, map(model_row, loaded), spare=("SIZE", "CONTEXT", "REQUESTS", "BACKEND"))
    if requests := [(m.info.id, *row(request)) for m in loaded for request in m.running]:
        print()
        print_table(("MODEL", "STAGE", "PROMPT", "REPLY", "TIME", "CHAT"), requests, cut=["CHAT"])


def model_row(m: ModelStatus) -> tuple[object, ...]:
    unloads = "never" if m.unloads_in is None else f"in {format_duration(max(0, m.unloads_in))}"
    size = format_size(m.info.size)
    return m.info.id, m.state, m.backend or "-", size, m.context, m.requests, unloads


def row(request: RequestStatus) -> tuple[object, ...]:
    prompt = f"{request.prefilled}/{request.prompt_tokens}"
    return request.stage, prompt, request.generated, f"{request.seconds:.0f} s", request.label
