"""The projector that lies beside a model, and what a projector's header says."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.discover import claims_model, visible_children
from keepwarm.engine.models.naming import model_id
from keepwarm.engine.models.stamps import Stamp, stamp
from keepwarm.engine.types.model_info import ModelInfo

PROJECTOR = re.compile("mmproj|projector", re.IGNORECASE)
# Q8_0 is the fastest on a CPU, and its loss is small.
PREFERRED = ("q8_0", "f16", "bf16", "f32")
NOT_OF_THE_FAMILY = re.compile(
    r"mmproj|projector|model|gguf|ggml|ud|i1|b?fp?\d\d|mxfp4(_moe)?|[it]?q\d(_\w{1,3}){0,2}"
)


def family_of(file_name: str) -> str:
    """What the names of a model's quantisations and of its projectors have in common."""
    name = model_id(file_name).lower()
    name = re.sub(rf"(?<![^-._])(?:{NOT_OF_THE_FAMILY.pattern})(?![^-._])", "", name)
    return re.sub("[-._]+", "", name)


def projectors_for(model: str, names: Iterable[str]) -> list[str]:
    """Of the files in its folder, the best first.

    One that names no family is taken only where there is one family: widths are often the same.
    """
    names = list(names)
    families = {family_of(name) for name in names if not PROJECTOR.search(name)}
    own = family_of(model)

    def suits(family: str) -> bool:
        return family in own and (len(family) > len("270m") or families <= {own})

    def rank(name: str) -> tuple[bool, int, str]:
        words = re.split("[-.]", name.lower())
        precision = next((i for i, word in enumerate(PREFERRED) if word in words), len(PREFERRED))
        return family_of(name) != own, precision, name

    found = (name for name in names if PROJECTOR.search(name) and suits(family_of(name)))
    return sorted(found, key=rank)


def projector_beside(info: ModelInfo) -> ModelInfo | None:
    if info.recipe.projector:
        return found if (found := described(info.recipe.projector)).kind == "projector" else None
    folder = info.files[0].parent
    for path in _candidates(info.files[0], stamp(folder)):
        projector = described(path)
        if projector.kind == "projector" and projector.width in (0, info.width):
            return projector
    return None


def described(path: Path) -> ModelInfo:
    return _described(path, stamp(path))


@lru_cache(256)
def _described(path: Path, _: Stamp) -> ModelInfo:
    return describe((path,))


@lru_cache(256)
def _candidates(model: Path, _: Stamp) -> list[Path]:
    files = [path for path in visible_children(model.parent) if claims_model(path)]
    if not any(PROJECTOR.search(path.name) for path in files):
        return []
    own = family_of(model.name)
    # An adapter or a draft head is no other family.
    names = [
        path.name
        for path in files
        if PROJECTOR.search(path.name) or family_of(path.name) == own or is_model(path)
    ]
    return [model.with_name(name) for name in projectors_for(model.name, names)]


def is_model(path: Path) -> bool:
    return described(path).kind in ("chat", "invalid")
