"""The model that a new user starts with."""

import logging
from pathlib import Path

from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import ModelSettings

log = logging.getLogger("keepwarm.pull")

STARTER = "lmstudio-community/Qwen3.5-0.8B-GGUF:Q8_0"
SECOND_CHOICE = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"


def defaults_for(info: ModelInfo) -> ModelSettings:
    """What lies under the user's settings. Left to think, the starter may never stop."""
    return ModelSettings(thinking=False if "qwen3.5-0.8b" in info.id.lower() else None)


def pull_starter(folder: Path) -> Path:
    # Imported here because every model load calls defaults_for, and httpx is slow to import.
    from keepwarm.engine.models.hub import RefusedError
    from keepwarm.engine.models.pull import pull

    log.info("There is no chat model yet, so keepwarm is fetching %s", STARTER)
    try:
        return pull(STARTER, folder)
    except RefusedError:
        log.info("The hub refused that model, so keepwarm is fetching %s", SECOND_CHOICE)
        return pull(SECOND_CHOICE, folder)
