"""What `serve` says when it starts."""

import json
import shlex
from collections.abc import Sequence

from keepwarm.engine.tuning.diagnostics import describe_backends
from keepwarm.engine.types.model_info import RUNNABLE
from keepwarm.engine.types.status import ModelStatus
from keepwarm.engine.types.units import format_size
from keepwarm.server.config.load import Config

MOST_MODELS = 10
LABEL_WIDTH = 9


def greeting(address: str, models: Sequence[ModelStatus], config: Config) -> str:
    """The model that is loading comes first, and is the one to try."""
    usable = [model for model in models if model.info.kind in RUNNABLE]
    usable.sort(key=lambda model: model.state == "unloaded")
    chat = next((model.info.id for model in usable if model.info.kind == "chat"), None)
    sections = {
        "Page": [f"{address}/"],
        "API": [f"{address}/v1"],
        "Models": model_lines(usable),
        "Backend": [describe_backends(config.engine.for_model(chat or ""))],
        "State": [str(config.engine.state)],
    }
    lines = [f"keepwarm is listening on {address}"]
    for label, values in sections.items():
        lines += [f"  {'' if i else label:{LABEL_WIDTH}}{value}" for i, value in enumerate(values)]
    if chat is None:
        lines.append("There is no chat model yet. Get one with `keepwarm pull --starter`.")
    else:
        needs_key = bool(config.server.api_key)  # never printed, as this may go to a log
        lines.append("Try it, with the key in KEEPWARM_API_KEY:" if needs_key else "Try it:")
        lines.append(f"  {curl_line(address, chat, needs_key)}")
    return "\n".join(lines)


def model_lines(models: Sequence[ModelStatus]) -> list[str]:
    infos = [model.info for model in models[:MOST_MODELS]]
    lines = [f"{info.id} ({info.kind}, {format_size(info.size)})" for info in infos]
    if len(models) > MOST_MODELS:
        lines.append(f"and {len(models) - MOST_MODELS} more, which `keepwarm models` shows")
    return lines


def curl_line(address: str, model_id: str, needs_key: bool) -> str:
    body = {"model": model_id, "messages": [{"role": "user", "content": "Hello"}]}
    key = ' -H "Authorization: Bearer $KEEPWARM_API_KEY"' if needs_key else ""
    url = shlex.quote(f"{address}/v1/chat/completions")
    return f"curl {url}{key} -d {shlex.quote(json.dumps(body))} -w '\\n'"
