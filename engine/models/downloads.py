"""Around a pull: which models to suggest, and what an interrupted pull has left."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from keepwarm.engine.models.choice import fits
from keepwarm.engine.models.companions import PROJECTOR, described, projectors_for
from keepwarm.engine.models.naming import model_id
from keepwarm.engine.models.receipts import has_changed, receipt_of, was_pulled
from keepwarm.engine.models.references import parse_reference, short_names
from keepwarm.engine.types.model_info import ModelInfo

SUGGESTED = ("qwen3.5", "gemma3", "llama3.2", "gpt-oss")
BYTES_IN_A_PARAMETER = 0.65  # at the usual four bits, with the larger embeddings
PARTS = "**/.*.part"


@dataclass(frozen=True)
class Unfinished:
    name: str  # pulling this goes on with it
    size: int


@dataclass(frozen=True)
class Downloads:
    folders: Sequence[Path]  # pulls go into the first
    memory: Callable[[], int]

    def suggested(self) -> list[str]:
        """The short names of chat models that fit in memory, smallest first."""
        names = [f"{family}:{size}" for family in SUGGESTED for size in short_names()[family]]
        sizes = {name: int(_parameters(name) * BYTES_IN_A_PARAMETER) for name in names}
        memory = self.memory()
        return sorted((name for name in names if fits(sizes[name], memory)), key=sizes.__getitem__)

    def repository_of(self, name: str) -> str:
        return reference.repository if (reference := parse_reference(name)) else name

    def is_intact(self, info: ModelInfo) -> bool:
        """As far as can be told without the hub: its files, and the projectors beside them."""
        folder = info.files[0].parent
        pulled = (receipt.stem[1:] for receipt in folder.glob(".*.pulled"))
        names = {*pulled, *(file.name for file in folder.glob("*.gguf"))}
        own = projectors_for(info.files[0].name, names)
        damaged = (has_changed(folder / name) or described(folder / name).problem for name in own)
        return bool(info.owner) or not (any(map(has_changed, info.files)) or any(damaged))

    def unfinished(self) -> dict[str, Unfinished]:
        """By repository. A pull that is under way is not among them."""
        found = {}
        for repository, folder in self._repositories().items():
            with suppress(OSError):  # a pull may have begun or ended meanwhile
                if (parts := list(folder.glob(PARTS))) and not _is_being_pulled(folder):
                    size = sum(part.stat().st_size for part in parts)
                    found[repository] = Unfinished(repository + _label(parts[0]), size)
        return found

    def discard(self, repository: str) -> None:
        """With a projector that came ahead of its model. Whole models stay."""
        if not (folder := self._repositories().get(repository)):
            return
        shutil.rmtree(folder / ".safetensors", ignore_errors=True)
        doomed, whole = list(folder.glob(PARTS)), list(folder.rglob("*.gguf"))
        if all(PROJECTOR.search(file.name) and was_pulled(file) for file in whole):
            doomed += [*whole, *map(receipt_of, whole)]
        for file in doomed:
            file.unlink(missing_ok=True)

    def _repositories(self) -> dict[str, Path]:
        folders = (folder for first in self.folders[:1] for folder in first.glob("*/*/"))
        return {f"{folder.parent.name}/{folder.name}": folder for folder in folders}


def _parameters(name: str) -> float:
    billions = re.search(r"([\d.]+)b$", name)
    return float(billions[1]) * 1e9 if billions else 0


def _label(part: Path) -> str:
    file = part.name[1:].removesuffix(".part")
    return f":{model_id(file)}" if file.endswith(".gguf") and not PROJECTOR.search(file) else ""


def _is_being_pulled(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # Android's shared storage has no locks
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
