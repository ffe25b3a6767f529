"""Which of a repository's GGUF models to pull."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from keepwarm.engine.hardware import host
from keepwarm.engine.models.companions import PROJECTOR
from keepwarm.engine.models.naming import model_id, shard_names
from keepwarm.engine.models.references import QUANTIZATION, Reference, has_label
from keepwarm.engine.types.errors import NotFoundError

PREFERRED = ("Q4_K_M", "Q8_0", "Q4_0", "MXFP4")
ON_A_PHONE = ("Q4_K_M", "Q4_0", "Q8_0", "MXFP4")  # it is short of memory and bandwidth
SMALLER = ("Q4_K_S", "IQ4_XS", "Q4_0", "Q3_K_M", "Q3_K_S", "Q2_K")
ACCESSORY = re.compile(f"{PROJECTOR.pattern}|imatrix|^(mtp|dflash|eagle3|dspark)-", re.IGNORECASE)
# These may also stand in the name of a whole model, such as one that has its head built in.
LIKE_AN_ACCESSORY = re.compile(
    r"(?<![^-._/])(mtp|nextn|dflash|eagle3?|dspark|draft|head|lora|adapter|vocab|vision|encoder)"
    r"(?![^-._/])",
    re.IGNORECASE,
)
BESIDE_WEIGHTS = 1.1, 600 << 20  # a factor and a sum, for the smallest context and the rest


def is_gguf(path: str) -> bool:
    return path.lower().endswith(".gguf")


def shards_of(first: PurePosixPath) -> list[str]:
    return [str(first.with_name(name)) for name in shard_names(first.name)]


def gguf_models(sizes: Mapping[str, int], within: str) -> dict[PurePosixPath, int]:
    """The first file of each model, and the size of all its files."""
    inside = (p for p in sizes if is_gguf(p) and f"{p}/".startswith(within and f"{within}/"))
    firsts = {PurePosixPath(shards_of(PurePosixPath(path))[0]) for path in inside}
    models, fewest = {}, dict[object, int]()
    for first in sorted(firsts, key=lambda first: (len(shards_of(first)), first)):
        shards = shards_of(first)
        model = model_id(first.name).lower(), frozenset(QUANTIZATION.findall(str(first).lower()))
        is_split_again = len(shards) > fewest.setdefault(model, len(shards))
        if not is_split_again and (is_gguf(within) or not ACCESSORY.search(first.name)):
            models[first] = sum(sizes.get(shard, 0) for shard in shards)
    return dict(sorted(models.items()))


def without_accessories(models: Mapping[PurePosixPath, int], label: str) -> list[PurePosixPath]:
    """Those with the fewest such words in their paths, and any whose words were asked for."""

    def words(path: object) -> set[str]:
        return set(LIKE_AN_ACCESSORY.findall(str(path).lower()))

    fewest = min(len(words(model)) for model in models)
    return [m for m in models if len(words(m)) == fewest or words(m) <= words(label)]


def fits(size: int, memory: int | None) -> bool:
    return memory is None or size * BESIDE_WEIGHTS[0] + BESIDE_WEIGHTS[1] <= memory


def choose(
    reference: Reference, models: Mapping[PurePosixPath, int], memory: int | None
) -> PurePosixPath:
    """Without a label, the usual quantisation or, if that is too large, the best that fits."""
    name, wanted = reference.repository, reference.label
    whole = without_accessories(models, wanted or "")
    if wanted is None and len(whole) == 1:
        return whole[0]

    def labelled(label: str) -> list[PurePosixPath]:
        exact = [model for model in whole if label.lower() == model_id(model.name).lower()]
        return exact or [model for model in whole if has_label(str(model), label)]

    preferred = ON_A_PHONE if host.is_android() else PREFERRED
    for label in [wanted] if wanted else preferred:
        if len(matching := labelled(label)) > 1:
            choices = ", ".join(map(str, matching))
            raise NotFoundError(
                f"{name} has several {label} models. After {name}:, name one: {choices}"
            )
        if matching:
            smaller = [] if wanted else [model for each in SMALLER for model in labelled(each)[:1]]
            return next((m for m in matching + smaller if fits(models[m], memory)), matching[0])
    choices = ", ".join(model_id(model.name) for model in models)
    missing = wanted or " or ".join(preferred[:2])
    raise NotFoundError(f"{name} has no {missing} model. After {name}:, name one: {choices}")
