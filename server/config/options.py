"""Each field of the settings classes as a flag, a variable and a TOML key."""

import math
import os
import types
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin

from keepwarm.engine.types.request import About, Sampling
from keepwarm.engine.types.settings import ModelSettings, Settings, split_scale
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.config.values import ExpectedError, parse

LARGEST_COUNT = 2**31 - 1  # llama.cpp takes 32-bit integers


@dataclass(frozen=True)
class Option:
    name: str
    kind: Any  # of the value, or of each of them
    many: bool
    about: About

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "KEEPWARM_" + self.name.upper()

    def parse(self, written: object, folder: Path) -> Any:
        if not self.many:
            return self.in_range(self._parse_one(written, folder))
        items = written if isinstance(written, list) else [written]
        return tuple(self._parse_one(item, folder) for item in items)

    def _parse_one(self, written: object, folder: Path) -> Any:
        if self.name in ("draft_model", "projector", "adapters"):
            name, scale = split_scale(str(written))
            if os.path.isfile(file := folder / name):  # noqa: PTH113 - otherwise it is a name
                return f"{file.absolute()}{scale}"
        if self.name == "shared_store" and "://" not in str(written):
            return str(parse(Path, written, folder))
        is_free_text = self.name in ("system", "dry_sequence_breakers") and isinstance(written, str)
        return written if is_free_text else parse(self.kind, written, folder)

    def split(self, text: str) -> str | list[str]:
        """A variable holds a list as PATH does, or with commas where the items hold colons."""
        if not self.many:
            return text
        return [item for item in text.split(os.pathsep if self.kind is Path else ",") if item]

    def in_range(self, value: Any) -> Any:
        most = self.about.maximum or (LARGEST_COUNT if self.kind is int else math.inf)
        if self.about.minimum is not None and value < self.about.minimum:
            raise ExpectedError(f"at least {self.about.minimum}")
        if isinstance(value, int | float) and value > most:
            raise ExpectedError(f"at most {most}")
        if self.name in ("template", "tokenizer") and not os.access(value, os.R_OK):
            raise ExpectedError("a file that can be read")
        return value


def options_of(settings: type[Any]) -> dict[str, Option]:
    """The fields that hold a value, not a table of further settings."""
    options = {}
    for field in fields(settings):
        if get_origin(field.type) is not Annotated:
            continue
        kind, about = get_args(field.type)
        if get_origin(kind) in (Union, types.UnionType):
            kind = get_args(kind)[0]
        if many := get_origin(kind) is Sequence:
            kind = get_args(kind)[0]
        options[field.name] = Option(field.name, kind, many, about)
    return options


SERVER = options_of(ServerSettings)
ENGINE = options_of(Settings)
ONE_MODEL = options_of(ModelSettings)
EVERY_MODEL = {name: option for name, option in ONE_MODEL.items() if name != "aliases"}
SAMPLING = options_of(Sampling)
TOP_LEVEL = SERVER | ENGINE | EVERY_MODEL
ALL = TOP_LEVEL | SAMPLING
