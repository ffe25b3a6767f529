"""Gather the settings: a flag, then a KEEPWARM_* variable, then the TOML file, then the default."""

import logging
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from keepwarm.engine.types.request import Sampling
from keepwarm.engine.types.settings import ModelSettings, Settings, xdg_folder
from keepwarm.server.config import options
from keepwarm.server.config.options import Option
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.config.values import ExpectedError

log = logging.getLogger("keepwarm.config")

CONFIG_VARIABLE = "KEEPWARM_CONFIG"
LARGEST_FILE = 1 << 20

Values = dict[str, Any]  # by the setting's name; sampling settings lie among the others


class ConfigError(Exception):
    """A setting cannot be used. The message names it, and where it was written."""


@dataclass(frozen=True)
class Config:
    engine: Settings
    server: ServerSettings


def load_config(flags: Mapping[str, Any]) -> Config:
    """`flags` is the parsed command line, with None for a flag that was not given."""
    path = config_path(flags.get("config"))
    written, models = ConfigFile(path).read() if path else ({}, {})
    overrides = from_variables() | from_flags(flags)
    values = written | overrides
    engine = Settings(
        **only(options.ENGINE, values),
        defaults=model_settings(values),
        model={name: model_settings(own | overrides) for name, own in models.items()},
    )
    return Config(engine, ServerSettings(**only(options.SERVER, values)))


def config_path(flag: str | None) -> Path | None:
    if named := flag or os.environ.get(CONFIG_VARIABLE):
        return Path(os.path.expanduser(named))  # noqa: PTH111
    usual = xdg_folder("XDG_CONFIG_HOME", ".config") / "config.toml"
    return usual if os.path.lexists(usual) else None


def only(wanted: Iterable[str], values: Values) -> Values:
    return {name: values[name] for name in wanted if name in values}


def model_settings(values: Values) -> ModelSettings:
    sampling = Sampling(**only(options.SAMPLING, values))
    return ModelSettings(**only(options.ONE_MODEL, values), sampling=sampling)


def from_flags(flags: Mapping[str, Any]) -> Values:
    return {
        name: value_of(option, flags[name], option.flag, Path.cwd())
        for name, option in options.ALL.items()
        if flags.get(name) is not None
    }


def from_variables() -> Values:
    known = {option.variable: option for option in options.ALL.values()}
    values = {}
    for variable, text in os.environ.items():
        if option := known.get(variable):
            if text:
                values[option.name] = value_of(option, option.split(text), variable, Path.cwd())
        elif variable.startswith("KEEPWARM_") and variable != CONFIG_VARIABLE:
            for name in get_close_matches(variable[9:].lower(), options.ALL, 1, cutoff=0.8):
                log.warning("%s is ignored. Did you mean %s?", variable, options.ALL[name].variable)
    return values


def value_of(option: Option, written: object, place: str, folder: Path) -> Any:
    try:
        return option.parse(written, folder)
    except ExpectedError as expected:
        shown = "" if option.name == "api_key" else f", not {written!r:.80}"
        raise ConfigError(f"{place} must be {expected}{shown}.") from None


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> tuple[Values, dict[str, Values]]:
        """The file's general settings, and those of each model."""
        document = self.document()
        tables = self.table(document.pop("model", {}), "model")
        models = {
            name: self.section(table, options.ONE_MODEL, f'model."{name}".')
            for name, table in tables.items()
        }
        self.check_aliases(models)
        return self.section(document, options.TOP_LEVEL, ""), models

    def document(self) -> dict[str, Any]:
        try:
            with self.path.open("rb") as file:
                content = file.read(LARGEST_FILE + 1)
            if len(content) > LARGEST_FILE:
                raise self.error("this is over 1 MiB, so it is not a config file.")
            return tomllib.loads(content.decode("utf-8-sig"))
        except OSError as error:
            raise self.error(f"{error.strerror}. Check the config file's path.") from None
        except UnicodeDecodeError:
            raise self.error("this is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise self.error(f"this is not valid TOML: {error}.") from None

    def section(self, table: object, known: Mapping[str, Option], prefix: str) -> Values:
        keys = self.table(table, prefix.removesuffix("."))
        keys.pop("approximate_head", None)  # release 0.2 had this setting, and its files must open
        sampling = self.table(keys.pop("sampling", {}), f"{prefix}sampling")
        values = self.values(keys, known, prefix)
        return values | self.values(sampling, options.SAMPLING, f"{prefix}sampling.")

    def values(self, keys: Mapping[str, Any], known: Mapping[str, Option], prefix: str) -> Values:
        values = {}
        for key, written in keys.items():
            place = f"{self.path}: {prefix}{key}"
            if key not in known:
                raise ConfigError(f"{place} is not a setting. {advice(key, written, prefix)}")
            values[key] = value_of(known[key], written, place, self.path.absolute().parent)
        return values

    def table(self, value: object, name: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self.error(f"{name} must be a table, as in config.example.toml.")
        return value

    def check_aliases(self, models: Mapping[str, Values]) -> None:
        owners: dict[str, str] = {}
        for name, values in models.items():
            for alias in values.get("aliases", ()):
                if (owner := owners.setdefault(alias.casefold(), name)) != name:
                    raise self.error(f"the aliases of {owner} and {name} both have {alias!r}.")

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}: {problem}")


def advice(key: str, written: object, prefix: str) -> str:
    if key in options.TOP_LEVEL:
        return "Move it above the first [table]."
    if key in options.SAMPLING:
        return "Move it under [sampling], or a model's own sampling table."
    if key == "aliases":
        return 'Move it under [model."ID"].'
    if close := get_close_matches(key.lower(), [*options.ALL, "aliases", "sampling", "model"], 1):
        return f"Did you mean {close[0]}?"
    if isinstance(written, dict) and prefix.startswith("model."):
        return 'An id with a dot in it needs quotes: [model."ID"].'
    return "config.example.toml shows them all."
