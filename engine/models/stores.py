"""Where other programs keep their models. We only ever read there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from keepwarm.engine.models.discover import claims_model, visible_children, walk
from keepwarm.engine.state.files import read_json


def hugging_face_home() -> Path:
    return folder_from("HF_HOME") or cache_home() / "huggingface"


def other_stores(own: Sequence[Path]) -> dict[Path, str]:
    """With their owners' names. `own` are our folders, which LM Studio may be told to share."""
    home = Path.home()
    owners = {
        "Ollama": [
            folder_from("OLLAMA_MODELS") or home / ".ollama/models",
            Path("/usr/share/ollama/.ollama/models"),  # that of its Linux service
        ],
        "LM Studio": lm_studio_folders(own),
        "llama.cpp": [
            folder_from("LLAMA_CACHE") or cache_home() / "llama.cpp",
            home / "Library/Caches/llama.cpp",
        ],
        "Hugging Face": [folder_from("HF_HUB_CACHE") or hugging_face_home() / "hub"],
    }
    return {folder.absolute(): owner for owner, folders in owners.items() for folder in folders}


def lm_studio_folders(own: Sequence[Path]) -> Iterator[Path]:
    """Its whole home can be moved, and so can its models alone."""
    home = Path.home()
    homes = [home / ".lmstudio", home / ".cache/lm-studio"]
    with suppress(OSError, UnicodeError):
        homes.append(home / (home / ".lmstudio-home-pointer").read_text().strip())
    yield from (place / "models" for place in homes if place != home)
    for place in *homes, home / ".config/LM Studio", home / "Library/Application Support/LM Studio":
        match read_json(place / "settings.json"):
            case {"downloadsFolder": str(named)} if named.isprintable():
                moved = (home / named.removeprefix("~/")).resolve()
                if not any(folder.resolve().is_relative_to(moved) for folder in (home, *own)):
                    yield moved


def owner_of(folder: Path, own: Sequence[Path]) -> str:
    """The other program whose store it is in, also by way of a link."""
    real = folder.resolve()
    if any(part.startswith("models--") for part in real.parts):
        return "Hugging Face"
    stores = other_stores(own).items()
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


def cache_home() -> Path:
    return folder_from("XDG_CACHE_HOME") or Path.home() / ".cache"


def folder_from(variable: str) -> Path | None:
    given = os.environ.get(variable)
    return Path(os.path.expanduser(given)) if given else None  # noqa: PTH111 - it never raises
