"""What a Modelfile of Ollama's says besides the weights. Whatever is damaged is left out."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepwarm.engine.state.files import read_json
from keepwarm.engine.types.model_info import Recipe
from keepwarm.engine.types.request import Sampling
from keepwarm.engine.types.settings import ModelSettings

# Those of Ollama's parameters that have the same name and meaning here.
WHOLE_NUMBERS = ("top_k", "repeat_last_n", "seed")
NUMBERS = ("temperature", "top_p", "min_p", "typical_p")
PENALTIES = ("repeat_penalty", "presence_penalty", "frequency_penalty")
# Ollama's context is one chat's and ours is shared, so only one above our usual size counts.
USUAL_CONTEXT = 32768


def settings_in(recipe: Recipe) -> ModelSettings:
    context = parameter(recipe, "num_ctx")
    return ModelSettings(
        context=context if isinstance(context, int) and context > USUAL_CONTEXT else None,
        system=text_in(recipe.system) or None,
        adapters=[str(recipe.adapter)] if recipe.adapter else None,
        sampling=sampling_in(text_in(recipe.params)),
    )


def sampling_in(options: str) -> Sampling:
    with suppress(ValueError, TypeError, OverflowError):
        given = json.loads(options or "{}")
        chosen: dict[str, Any] = {name: int(given[name]) for name in WHOLE_NUMBERS if name in given}
        chosen |= {name: float(given[name]) for name in NUMBERS + PENALTIES if name in given}
        if "num_predict" in given and given["num_predict"] > 0:
            chosen["max_tokens"] = int(given["num_predict"])
        return Sampling(**chosen)
    return Sampling()


def stops_in(recipe: Recipe) -> list[str]:
    stops = parameter(recipe, "stop")
    return [stop for stop in stops if isinstance(stop, str)] if isinstance(stops, list) else []


def examples_in(recipe: Recipe) -> list[tuple[str, str]]:
    """The role and the text of each MESSAGE."""
    with suppress(LookupError, TypeError):
        listed: Any = recipe.messages and read_json(recipe.messages)
        return [(str(message["role"]), str(message["content"])) for message in listed]
    return []


def renderer_in(recipe: Recipe) -> str:
    """The name of the code that Ollama runs in place of a template."""
    match recipe.config and read_json(recipe.config):
        case {"renderer": str(name)}:
            return name
    return ""


def parameter(recipe: Recipe, name: str) -> object:
    given = recipe.params and read_json(recipe.params)
    return given.get(name) if isinstance(given, dict) else None


def text_in(file: Path | None) -> str:
    with suppress(OSError):
        return file.read_text("utf-8", errors="replace") if file else ""
    return ""
