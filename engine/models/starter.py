"""The model that a new user starts with, and the settings that a model comes with."""

from dataclasses import replace

from keepwarm.engine.models.recipes import settings_in
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import ModelSettings

STARTER = "lmstudio-community/Qwen3.5-0.8B-GGUF:Q8_0"
SECOND_CHOICE = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"


def defaults_for(info: ModelInfo) -> ModelSettings:
    """The user's settings override these. With thinking on, the starter may never finish."""
    thinking = False if "qwen3.5-0.8b" in info.id.lower() else None
    return replace(settings_in(info.recipe), thinking=thinking)
