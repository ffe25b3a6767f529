"""The model that a new user starts with, and the settings that a model comes with."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.request import Sampling
from keepwarm.engine.types.settings import ModelSettings

STARTER = "lmstudio-community/Qwen3.5-0.8B-GGUF:Q8_0"
SECOND_CHOICE = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
# Those of Ollama's parameters that have the same name and meaning here.
WHOLE_NUMBERS = ("top_k", "repeat_last_n", "seed")
NUMBERS = ("temperature", "top_p", "min_p", "typical_p")
PENALTIES = ("repeat_penalty", "presence_penalty", "frequency_penalty")


def defaults_for(info: ModelInfo) -> ModelSettings:
    """The user's settings override these. With thinking on, the starter may never finish."""
    return ModelSettings(
        thinking=False if "qwen3.5-0.8b" in info.id.lower() else None,
        system=text_in(info.system_file) or None,
        sampling=sampling_in(text_in(info.options_file)),
    )


def text_in(file: Path | None) -> str:
    with suppress(OSError):
        return file.read_text("utf-8", errors="replace") if file else ""
    return ""


def sampling_in(options: str) -> Sampling:
    with suppress(ValueError, TypeError, OverflowError):
        given = json.loads(options or "{}")
        chosen: dict[str, Any] = {name: int(given[name]) for name in WHOLE_NUMBERS if name in given}
        chosen |= {name: float(given[name]) for name in NUMBERS + PENALTIES if name in given}
        return Sampling(**chosen)
    return Sampling()
