"""Each field of the settings classes as a flag, a variable and a TOML key."""

import math
import os
import types
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin

from keepwarm.engine.types.request import Sampling
from keepwarm.engine.types.settings import About, ModelSettings, Settings, split_scale
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.config.values import ExpectedError, parse

# Requests carry `Sampling` too, so its fields have no `About` of their own.
SAMPLING_ABOUT = {
    "temperature": About("randomness; 0 always takes the likeliest token", 0),
    "top_k": About("choose among this many tokens; 0 all", 0),
    "top_p": About("choose among the tokens that make up this probability", 0),
    "min_p": About("leave out tokens below this share of the likeliest", 0),
    "typical_p": About("locally typical sampling; 1 off", 0),
    "repeat_penalty": About("divide the logits of repeated tokens by this; 1 off", 0),
    "repeat_last_n": About("tokens that the penalties look back over", 0),
    "presence_penalty": About("subtract this from tokens that have appeared"),
    "frequency_penalty": About("subtract this for each time that a token has appeared"),
    "seed": About("seed of the random choices", 0),
    "dry_multiplier": About("strength of the DRY penalty on repeated phrases; 0 off", 0),
    "dry_base": About("how fast that penalty grows with a phrase's length", 1),
    "dry_allowed_length": About("tokens that may repeat without it", 0),
    "dry_penalty_last_n": About("tokens that it looks back over", 0),
    "dry_sequence_breakers": About("a text that ends a phrase for DRY"),
    "xtc_probability": About("how often XTC leaves out the likeliest tokens; 0 off", 0),
    "xtc_threshold": About("how likely a token must be for that", 0),
    "mirostat": About("version of Mirostat, which replaces the other samplers; 0 off", 0),
    "mirostat_tau": About("the entropy that Mirostat aims at", 0),
    "mirostat_eta": About("how fast it learns", 0),
    "dynatemp_range": About("how far the temperature follows the entropy; 0 off", 0),
    "dynatemp_exponent": About("the curve by which it does", 0),
    "top_n_sigma": About("keep logits within this many deviations of the highest; 0 off", 0),
    "adaptive_target": About("favour tokens of about this probability; negative off"),
    "adaptive_decay": About("how long that remembers", 0),
    "min_keep": About("tokens that each sampler leaves at least", 0),
    "samplers": About("a sampler's name, in the order to run them"),
    "max_tokens": About("most tokens of a reply whose request sets no limit", 1),
}
MAXIMA = {
    "port": 65535,
    "top_p": 1,
    "min_p": 1,
    "typical_p": 1,
    "xtc_probability": 1,
    "mirostat": 2,
    "seed": 2**32 - 1,
}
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
        is_free_text = self.name in ("system", "dry_sequence_breakers") and isinstance(written, str)
        return written if is_free_text else parse(self.kind, written, folder)

    def split(self, text: str) -> str | list[str]:
        """A variable holds a list as PATH does, or with commas where the items hold colons."""
        if not self.many:
            return text
        return [item for item in text.split(os.pathsep if self.kind is Path else ",") if item]

    def in_range(self, value: Any) -> Any:
        most = MAXIMA.get(self.name, LARGEST_COUNT if self.kind is int else math.inf)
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
        kind: Any = field.type
        if get_origin(kind) is Annotated:
            kind, about = get_args(kind)
        elif settings is Sampling:
            about = SAMPLING_ABOUT[field.name]
        else:
            continue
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
