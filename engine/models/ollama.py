"""Ollama's store: the models that its manifests name, and which of them can run here."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from keepwarm.engine.models.architectures import ARCHITECTURES
from keepwarm.engine.models.companions import described
from keepwarm.engine.models.discover import walk
from keepwarm.engine.models.naming import printable
from keepwarm.engine.models.recipes import renderer_in, text_in
from keepwarm.engine.models.references import advice_on_sizes, parse_reference
from keepwarm.engine.models.template import template_problem
from keepwarm.engine.state.files import read_json
from keepwarm.engine.types.model_info import ModelInfo, Recipe

LARGEST_MANIFEST = 1 << 20  # one of safetensors has a layer for each tensor
LAYER = "application/vnd.ollama.image."


class Named(NamedTuple):
    """A model of Ollama's, whose files have only hashes for names."""

    name: str
    file: Path  # its weights, or its manifest if it has none that we can read
    recipe: Recipe


def ollama_models(folder: Path) -> Iterator[Named]:
    """`folder` is a store, or the one around it."""
    for store in folder, folder / "models":
        for manifest, mark in walk([store / "manifests"]):
            parts = manifest.relative_to(store / "manifests").parts
            if len(parts) != len(("host", "owner", "model", "tag")) or mark.size > LARGEST_MANIFEST:
                continue
            name = printable("/".join(parts[:-1]) + f":{parts[-1]}")
            name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
            content: Any = read_json(manifest)
            with suppress(LookupError, TypeError):
                layers = [*(content["layers"] or ())]
                if "config" in content:
                    layers.append(content["config"] | {"mediaType": f"{LAYER}config"})
                blobs = {
                    layer["mediaType"]: store / "blobs" / re.sub(r"\W", "-", layer["digest"])
                    for layer in layers
                }
                recipe = Recipe(*(blobs.get(LAYER + field.name) for field in fields(Recipe)))
                yield Named(name, blobs.get(f"{LAYER}model", manifest), recipe)


def as_ollamas(info: ModelInfo, named: Named) -> ModelInfo:
    """`info` is of its weights alone."""
    info = replace(info, id=named.name, owner="Ollama", recipe=named.recipe)
    if not (cause := why_unusable(info)):
        return info
    is_known = parse_reference(info.id) and not info.id.endswith(":latest")
    advice = f"`keepwarm pull {info.id}` downloads a build that runs here."
    if not is_known:
        sizes = advice_on_sizes(info.id)
        advice = f"`keepwarm pull` downloads a build that runs here: {sizes or 'name ORG/REPO'}."
    return replace(info, kind="invalid", problem=f"Ollama's {info.id} {cause}. {advice}")


def why_unusable(info: ModelInfo) -> str | None:
    recipe = info.recipe
    if info.files[0].parent.name != "blobs":
        return "has no GGUF file: it runs in Ollama's cloud, or on MLX"
    if info.problem:
        return info.problem.removeprefix(f"{info.files[0]} ").partition(". ")[0].rstrip(".")
    if info.architecture not in ARCHITECTURES:
        return f"has the architecture {info.architecture[:40]!r}, which llama.cpp cannot load"
    if recipe.projector and described(recipe.projector).problem:
        return "has a projector that is damaged or missing"
    if recipe.adapter and described(recipe.adapter).kind != "adapter":
        return "has an ADAPTER that is not a GGUF adapter"
    if info.kind == "chat" and not info.has_template:
        if renderer := renderer_in(recipe):
            return f"has its chat format in Ollama's code ({renderer[:40]!r}), and none in its file"
        return template_problem(text_in(recipe.template))
    return None
