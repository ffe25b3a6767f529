"""From what a person types for a model to that model, which may have to be pulled first."""

import re
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from keepwarm.engine.types.errors import ModelError, NotFoundError
from keepwarm.engine.types.model_info import RUNNABLE, ModelInfo, ModelKind
from keepwarm.engine.types.settings import Settings
from keepwarm.engine.types.status import ModelStatus
from keepwarm.server.cli.common import CommandError, confirm
from keepwarm.server.cli.pulling import download


class Models(Protocol):
    def model(self, name: str, /) -> ModelStatus: ...

    def models(self) -> list[ModelStatus]: ...


def add_yes(parser: ArgumentParser, what: str = "download a missing model") -> None:
    parser.add_argument("-y", "--yes", action="store_true", help=f"{what} without asking")


def find(host: Models, name: str, kinds: Sequence[ModelKind] = RUNNABLE) -> ModelInfo:
    """By any of its names, or by a part of its id that no other model of these kinds has."""
    from keepwarm.engine.models.references import parse_reference

    try:
        return host.model(name).info
    except (NotFoundError, ModelError) as error:
        # A short name passes over a file that cannot run.
        may_be_another = isinstance(error, NotFoundError) or parse_reference(name)
        if not (may_be_another and (found := having_part(host.models(), name, kinds))):
            raise
    return the_one(found, name)


def having_part(
    models: Sequence[ModelStatus], name: str, kinds: Sequence[ModelKind] = RUNNABLE
) -> list[ModelInfo]:
    """A name with a size or a slash means that very model, and none that was made from it."""
    from keepwarm.engine.models.references import references_in, spelt_out

    wanted, references = words_of(name), references_in(name)
    infos = [model.info for model in models if model.info.kind in kinds]

    def has_part(info: ModelInfo) -> bool:
        rest = iter(words_of(info.id))
        return all(
            any(word.startswith(part) if part.isalpha() else word == part for word in rest)
            for part in wanted
        )

    if has_tag := ":" in name.removesuffix(":latest"):
        references = references or spelt_out(name)
    meant = [info for info in infos if any(each.names(info.id) for each in references)]
    if meant or not wanted or "/" in name or has_tag:
        return meant
    return list(filter(has_part, infos))


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+(?:\.\d+)?", name.casefold())


def the_one(found: Sequence[ModelInfo], name: str) -> ModelInfo:
    if found[1:]:
        ids = ", ".join(info.id for info in found[:10])
        raise CommandError(f"{name!r} could be any of these, so give more of the name: {ids}.")
    return found[0]


def find_or_pull(
    host: Models, name: str, settings: Settings, yes: bool, kinds: Sequence[ModelKind] = RUNNABLE
) -> ModelInfo:
    from keepwarm.engine.models.naming import model_id
    from keepwarm.engine.models.references import parse_reference

    try:
        return find(host, name, kinds)
    except (NotFoundError, ModelError) as error:
        if not parse_reference(name):
            raise
        lack = "is not here yet" if isinstance(error, NotFoundError) else "cannot run as it is here"

    def ask(offer: str) -> None:
        confirm(f"{name} {lack}. Download {offer}?", yes, default=True)

    path: Path = download(name, settings, ask)
    try:
        return host.model(name).info
    except NotFoundError:  # a server that runs with other folders will not find this either
        return host.model(model_id(path.name)).info
