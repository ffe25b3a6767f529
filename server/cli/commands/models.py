"""`keepwarm models`"""

import json
import logging
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from keepwarm.engine import ModelStatus, StateLockedError
from keepwarm.engine.types.model_info import RUNNABLE
from keepwarm.engine.types.units import format_count, format_size
from keepwarm.server.cli.client.owner import owner
from keepwarm.server.cli.common import (
    OWNER_SETTINGS,
    Commands,
    add_command,
    print_table,
    require_model_folders,
)
from keepwarm.server.config.load import Config

FIELDS = (
    *("id", "kind", "architecture", "quantization", "parameters", "size"),
    *("trained_context", "context", "state", "problem", "owner", "short_name", "copies"),
)
SELDOM = ("NAME", "FROM")  # columns that are left out where they would be empty
SPARE = ("TRAINED", "ARCH", "PARAMS", "QUANT", "CONTEXT", "STATE", "FROM", "SIZE")


def register(commands: Commands) -> None:
    parser = add_command(commands, "models", "list the models", run, OWNER_SETTINGS)
    parser.add_argument("part", nargs="?", metavar="TEXT", help="only those with this in a name")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace, config: Config) -> None:
    require_model_folders(config.engine)
    logging.getLogger("keepwarm.models").setLevel(logging.ERROR)  # the listing has the problems
    models = [{name: model.get(name) for name in FIELDS} for model in gather(config)]
    if part := (arguments.part or "").casefold():
        models = [m for m in models if part in f"{m['id']} {row(m)['NAME']}".casefold()]
    if arguments.json:
        print(json.dumps(models, indent=2))
    elif models:
        show(models)
    elif part:
        print(f"No model has {part!r} in its name.")
    else:
        folders = ", ".join(map(str, config.engine.models))
        print(f"There are no models in {folders}. Get one with `keepwarm pull --starter`.")


def gather(config: Config) -> list[dict[str, Any]]:
    from keepwarm.engine.models.catalog import list_models

    known: list[ModelStatus] = []
    with suppress(StateLockedError), owner(config) as engine:  # a program may hold the lock
        known = engine.models()
    # A server lists only its own folders.
    ids = {model.info.id for model in known}
    others = [info for info in list_models(config.engine) if info.id not in ids]
    return [asdict(m.info) | asdict(m) | {"context": m.context or None} for m in known] + [
        asdict(info) | {"state": "unloaded"} for info in others
    ]


def show(models: list[dict[str, Any]]) -> None:
    rows = list(map(row, models))
    heading = [name for name in rows[0] if name not in SELDOM or any(own[name] for own in rows)]
    print_table(heading, ([own[name] or "-" for name in heading] for own in rows), SPARE)
    if problems := [model["problem"] for model in models if model["problem"]]:
        print("", *problems, sep="\n")


def row(model: dict[str, Any]) -> dict[str, object]:
    runs = model["kind"] in RUNNABLE
    return {
        "ID": model["id"],
        "NAME": ", ".join(filter(None, [model["short_name"], *model["copies"]])),
        "KIND": model["kind"],
        "ARCH": model["architecture"],
        "QUANT": model["quantization"],
        "PARAMS": model["parameters"] and format_count(model["parameters"]),
        "SIZE": format_size(model["size"]),
        "TRAINED": runs and model["trained_context"],
        "CONTEXT": runs and model["context"],
        "STATE": runs and model["state"],
        "FROM": model["owner"],
    }
