"""Find and check models without an `Engine`, and so without locking a state folder."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.discover import claims_model, discover, has_magic
from keepwarm.engine.models.registry import Registry, require, require_runnable
from keepwarm.engine.models.stamps import stamp
from keepwarm.engine.state.digest_cache import DigestCache
from keepwarm.engine.types.errors import NotFoundError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings

REPOSITORY = re.compile(r"\w[\w.-]*/[\w.:-]+")


def is_path(model: str | PathLike[str]) -> bool:
    """As opposed to an id or an alias."""
    if not isinstance(model, str):
        return True
    return "/" in model or claims_model(Path(model)) or bool(stamp(Path(model)).mode)


def is_model_file(path: Path, *, may_be_missing: bool) -> bool:
    """By its extension, or else by its first bytes."""
    if claims_model(path) and (may_be_missing or stamp(path).mode):
        return True
    return has_magic(path, stamp(path))


def list_models(settings: Settings) -> list[ModelInfo]:
    """Every model file in the folders, usable or not."""
    return Registry([], settings.models, {}).scan()


def has_chat_model(files: Sequence[Path], settings: Settings) -> bool:
    return any(describe(shards).kind == "chat" for shards in discover(files, settings.models))


def find_chat_model(name: str | None, settings: Settings) -> ModelInfo:
    """`name` is a file, an id or an alias. Without one, the model that an engine would choose."""
    if name and ("/" in name or name.endswith((".gguf", ".pte"))):
        return require_chat(Registry([Path(name)], (), {}).scan()[0])
    aliases = {alias: model for model, own in settings.model.items() for alias in own.aliases}
    registry = Registry([], settings.models, aliases)
    if name:
        return require_chat(registry.find(name))
    return registry.default("chat", [DigestCache(settings.state).last_used])


def require_chat(info: ModelInfo) -> ModelInfo:
    require(info, "chat")
    return info


def check_models(models: Iterable[ModelInfo]) -> None:
    """Raises for the first that can neither chat nor embed."""
    for info in models:
        require_runnable(info)


def check_files(files: Sequence[Path]) -> None:
    """As `check_models`. A missing file that looks like ORG/REPO gets advice to pull it."""
    for file in files:
        if REPOSITORY.fullmatch(str(file)) and not (claims_model(file) or file.parent.exists()):
            raise NotFoundError(f"{file} does not exist. To download it: keepwarm pull {file}")
    check_models(map(describe, discover(files, folders=())))
