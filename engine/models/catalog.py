"""Find and check models without an `Engine`, and so without locking a state folder."""

import re
import stat
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.discover import claims_model, discover, has_magic
from keepwarm.engine.models.references import parse_reference
from keepwarm.engine.models.registry import Registry, require, require_runnable
from keepwarm.engine.models.stamps import stamp
from keepwarm.engine.state.digest_cache import DigestCache
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings
from keepwarm.engine.types.status import ModelStatus

REPOSITORY = re.compile(r"\w[\w.-]*/[\w.:-]+/?")


def is_path(model: str | PathLike[str]) -> bool:
    """As opposed to an id or an alias."""
    if not isinstance(model, str):
        return True
    if stamp(Path(model)).mode:  # a folder may have the name of a family
        return not (stat.S_ISDIR(stamp(Path(model)).mode) and parse_reference(model))
    is_address = "://" in model or model.startswith(("hf.co/", "huggingface.co/"))
    is_name = REPOSITORY.fullmatch(model)
    return not is_address and (claims_model(Path(model)) or ("/" in model and not is_name))


def is_model_file(path: Path, *, may_be_missing: bool) -> bool:
    """By its extension, or else by its first bytes."""
    if claims_model(path) and (may_be_missing or stamp(path).mode):
        return True
    return has_magic(path, stamp(path))


def list_models(settings: Settings) -> list[ModelInfo]:
    """Every model file in the folders, usable or not."""
    return Registry.of(settings).scan()


def has_chat_model(files: Sequence[Path], settings: Settings) -> bool:
    return any(
        info.kind == "chat" and not info.owner for info in Registry.of(settings, files).scan()
    )


class Catalog:
    """Answers for models as an `Engine` does, though it knows nothing of their state."""

    def __init__(self, settings: Settings, files: Sequence[Path] = ()) -> None:
        self._registry, self._state = Registry.of(settings, files), settings.state

    def models(self) -> list[ModelStatus]:
        return [ModelStatus(info, 0) for info in self._registry.scan()]

    def model(self, name: str | None = None) -> ModelStatus:
        """Without a name, the chat model that an engine would choose."""
        if name:
            return ModelStatus(self._registry.find(name), 0)
        return ModelStatus(self._registry.default("chat", [DigestCache(self._state).last_used]), 0)


def require_chat(info: ModelInfo) -> ModelInfo:
    require(info, "chat")
    return info


def check_models(models: Iterable[ModelInfo]) -> None:
    """Raises for the first that can neither chat nor embed."""
    for info in models:
        require_runnable(info)


def check_files(files: Sequence[Path]) -> None:
    check_models(map(describe, discover(files, folders=())))
