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
ACCESSORY = re.compile(f"{PROJECTOR.pattern}|^(mtp|dflash|eagle3|dspark)-", re.IGNORECASE)
# These may also stand in the name of a whole model, such as one that has its head built in.
LIKE_AN_ACCESSORY = re.compile(
    r"(?<![^-._/])(mtp|nextn|dflash|eagle3?|dspark|draft|head|lora|adapter|vocab|vision|encoder"
    r"|imatrix)(?![^-._/])",
    re.IGNORECASE,
)
PART = 1 / 3  # of a model's weights; its heads and encoders have less
BESIDE_WEIGHTS = 1.1, 600 << 20  # a factor and a sum, for the smallest context and the rest


def is_gguf(path: str) -> bool:
    return path.lower().endswith(".gguf")


def shards_of(first: PurePosixPath) -> list[str]:
    return [str(first.with_name(name)) for name in shard_names(first.name)]


def gguf_models(sizes: Mapping[str, int], within: str) -> dict[PurePosixPath, int]:
    """The first file of each model, and the size of all its files."""
    inside = (p for p in sizes if is_gguf(p) and f"{p}/".startswith(within and f"{within}/"))
    firsts = {PurePosixPath(shards_of(PurePosixPath(path))[0]) for path in inside}
    models, seen = {}, dict[object, tuple[int, int, frozenset[str], PurePosixPath]]()

    def order(first: PurePosixPath) -> tuple[object, ...]:
        shards = shards_of(first)
        return not all(shard in sizes for shard in shards), len(shards), len(first.parts), first

    for first in sorted(firsts, key=order):
        shards = shards_of(first)
        size = sum(sizes.get(shard, 0) for shard in shards)
        model = (
            words_in(first.name) - {"split"},
            frozenset(QUANTIZATION.findall(str(first).lower())),
        )
        # Files of one name and size in base/ and instruct/ are two models.
        place = words_in(str(first).replace("/", "-")) - {"split"}
        count, *twin = seen.setdefault(model, (len(shards), size, place, first))
        is_duplicate = len(shards) != count or (twin[:2] == [size, place] and twin[2] != first)
        if not is_duplicate and (is_gguf(within) or not is_accessory(first.name)):
            models[first] = size
    return dict(sorted(models.items()))


def words_in(name: str) -> frozenset[str]:
    return frozenset(re.split(r"[-_]|\.(?!\d)", model_id(name).lower())) - {"gguf", ""}


def is_accessory(name: str) -> bool:
    """Some name a model after the importance matrix with which it was quantised."""
    is_matrix = "imatrix" in name.lower() and not QUANTIZATION.search(name)
    return is_matrix or bool(ACCESSORY.search(name))


def without_accessories(models: Mapping[PurePosixPath, int], label: str) -> list[PurePosixPath]:
    """Those with the fewest such words in their paths, and any whose words were asked for.

    Whatever its words, one that has another model's name and more, with far fewer weights, is one.
    """

    def words(path: object) -> set[str]:
        return set(LIKE_AN_ACCESSORY.findall(str(path).lower()))

    def weights(model: PurePosixPath) -> float:
        bits = re.search(r"\d+", "".join(QUANTIZATION.findall(str(model))[-1:]))
        return models[model] / max(2, int(bits[0]) if bits else 16)

    names = {model: words_in(QUANTIZATION.sub("", model.name)) for model in models}
    heaviest = max(models, key=weights)
    large = [
        model
        for model in models
        if not (names[model] > names[heaviest] and weights(model) < weights(heaviest) * PART)
        or names[model] - names[heaviest] <= words_in(f"{label}.gguf")
    ]
    fewest = min(len(words(model)) for model in large)
    return [m for m in large if len(words(m)) == fewest or words(m) <= words(label)]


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
        having = exact or [model for model in whole if has_label(str(model), label)]
        return [model for model in having if not has_label(str(model), f"UD-{label}")] or having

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
