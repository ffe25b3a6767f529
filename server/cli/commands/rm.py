"""`keepwarm rm`"""

import logging
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import get_args

from keepwarm.engine.models.naming import plain
from keepwarm.engine.types.errors import NotFoundError
from keepwarm.engine.types.model_info import ModelInfo, ModelKind
from keepwarm.engine.types.settings import Settings
from keepwarm.engine.types.units import format_size
from keepwarm.server.cli import naming
from keepwarm.server.cli.client.owner import Owner, owner
from keepwarm.server.cli.common import (
    OWNER_SETTINGS,
    CommandError,
    Commands,
    add_command,
    confirm,
)
from keepwarm.server.config.load import Config


def register(commands: Commands) -> None:
    parser = add_command(commands, "rm", "delete a model's files", run, OWNER_SETTINGS)
    parser.add_argument(
        "words", nargs="+", metavar="MODEL", help="its name, a part of that, or its file"
    )
    naming.add_yes(parser, "delete it")


def run(arguments: Namespace, config: Config) -> None:
    logging.getLogger("keepwarm.models").setLevel(logging.ERROR)  # it may well be a damaged one
    for name in arguments.words:
        with owner(config) as host:
            remove(host, name, config.engine, arguments.yes)


def remove(host: Owner, name: str, settings: Settings, yes: bool) -> None:
    copies = (plain(copy) for model in host.models() for copy in model.info.copies)
    if plain(name) in copies:
        host.delete_model(name)
        print(f"Deleted the name {name}. Its model stays.")
        return
    info = choose(host, name, settings)
    if info.owner:  # before the question, which would be asked in vain
        raise CommandError(f"{info.id} is {info.owner}'s, so delete it there.")
    what = info.files[0] if info.files else info.id
    confirm(f"Delete {what} ({format_size(info.size)})?", yes, default=False)
    host.delete_model(info.id)
    print(f"Deleted {info.id}. Any sessions of it stay: see `keepwarm sessions`.")


def choose(host: naming.Models, name: str, settings: Settings) -> ModelInfo:
    """Unlike a chat, this takes a damaged model, and never chooses among several."""
    from keepwarm.engine.models.catalog import is_path
    from keepwarm.engine.models.references import parse_reference
    from keepwarm.engine.models.registry import Registry

    registry, models = Registry.of(settings), host.models()
    listed = {model.info.id: model.info for model in models}
    if name in listed and not listed[name].owner:
        return listed[name]
    if is_path(name):
        return at_path(Path(name), registry.scan(), listed)
    with suppress(NotFoundError):
        if (found_here := registry.locate(name, only_one=True)).problem:
            return listed.get(found_here.id, found_here)
    try:
        return host.model(name).info
    except NotFoundError:
        kinds = [kind for kind in get_args(ModelKind) if kind != "projector"]  # it goes too
        if parse_reference(name) or not (found := naming.having_part(models, name, kinds)):
            raise
    return naming.the_one(found, name)


def at_path(path: Path, ours: list[ModelInfo], listed: dict[str, ModelInfo]) -> ModelInfo:
    """A server tells no paths, and may have other folders, with another file of that name."""
    for info in ours:
        is_there = any(
            file.name == path.name and file.parent.resolve() == path.parent.resolve()
            for file in info.files
        )
        known = listed.get(info.id)
        is_same = known and (known.size, int(known.modified)) == (info.size, int(info.modified))
        if is_there and is_same:
            return info
    raise CommandError(f"{path} is not one of the models. Name one as `keepwarm models` does.")
