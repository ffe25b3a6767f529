"""Where other programs keep their models. We only ever read there."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keepwarm.engine.models.discover import claims_model, visible_children, walk
from keepwarm.engine.models.naming import printable

LARGEST_MANIFEST = 1 << 16
LAYER = "application/vnd.ollama.image."


class Named(NamedTuple):
    """A model of Ollama's, whose files have only hashes for names."""

    name: str
    file: Path
    projector: Path | None
    system: Path | None
    options: Path | None


def hugging_face_home() -> Path:
    return folder_from("HF_HOME") or cache_home() / "huggingface"


def other_stores() -> dict[Path, str]:
    """With their owners' names."""
    home = Path.home()
    owners = {
        "Ollama": [
            folder_from("OLLAMA_MODELS") or home / ".ollama/models",
            Path("/usr/share/ollama/.ollama/models"),  # that of its Linux service
        ],
        "LM Studio": [home / ".lmstudio/models", home / ".cache/lm-studio/models"],
        "llama.cpp": [
            folder_from("LLAMA_CACHE") or cache_home() / "llama.cpp",
            home / "Library/Caches/llama.cpp",
        ],
        "Hugging Face": [folder_from("HF_HUB_CACHE") or hugging_face_home() / "hub"],
    }
    return {folder.absolute(): owner for owner, folders in owners.items() for folder in folders}


def owner_of(folder: Path) -> str:
    """The other program whose store it is in, also by way of a link."""
    real = folder.resolve()
    if any(part.startswith("models--") for part in real.parts):
        return "Hugging Face"
    stores = other_stores().items()
    return next((owner for store, owner in stores if real.is_relative_to(store.resolve())), "")


def is_stale(file: Path) -> bool:
    """In a snapshot of a Hugging Face cache that is no longer the repository's main one."""
    for snapshot in (parent for parent in file.parents if parent.parent.name == "snapshots"):
        with suppress(OSError, UnicodeError):
            return (snapshot.parents[1] / "refs/main").read_text().strip() != snapshot.name
    return False


def files_in(store: Path) -> list[Path]:
    """By their extension alone. Most of a Hugging Face cache is blobs and data sets."""
    skipped = ("blobs", "manifests", "datasets--", "spaces--")
    children = [path for path in visible_children(store) if not path.name.startswith(skipped)]
    folders = (c / "snapshots" if c.name.startswith("models--") else c for c in children)
    return [path for path in (*children, *(p for p, _ in walk(folders))) if claims_model(path)]


def ollama_models(folder: Path) -> Iterator[Named]:
    """`folder` is a store, or the one around it."""
    for store in folder, folder / "models":
        for manifest, mark in walk([store / "manifests"]):
            parts = manifest.relative_to(store / "manifests").parts
            if len(parts) != len(("host", "owner", "model", "tag")) or mark.size > LARGEST_MANIFEST:
                continue
            name = printable("/".join(parts[:-1]) + f":{parts[-1]}")
            with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
                blobs = {
                    layer["mediaType"]: store / "blobs" / re.sub(r"\W", "-", layer["digest"])
                    for layer in json.loads(manifest.read_bytes())["layers"]
                }
                name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
                if f"{LAYER}adapter" not in blobs:  # without which it would be another model
                    others = (blobs.get(LAYER + kind) for kind in ("projector", "system", "params"))
                    yield Named(name, blobs[f"{LAYER}model"], *others)


def cache_home() -> Path:
    return folder_from("XDG_CACHE_HOME") or Path.home() / ".cache"


def folder_from(variable: str) -> Path | None:
    given = os.environ.get(variable)
    return Path(os.path.expanduser(given)) if given else None  # noqa: PTH111 - it never raises
