"""What `serve` says when it starts."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from keepwarm.engine.state.key import FILE as KEY_FILE
from keepwarm.engine.tuning.diagnostics import describe_backends
from keepwarm.engine.types.model_info import RUNNABLE
from keepwarm.engine.types.status import ModelStatus
from keepwarm.engine.types.units import format_size
from keepwarm.server.config.load import Config

MOST_MODELS = 10
LABEL_WIDTH = 9


def greeting(address: str, key: str, models: Sequence[ModelStatus], config: Config) -> str:
    """The model that is loading comes first, and is the one to try."""
    usable = [model for model in models if model.info.kind in RUNNABLE]
    usable.sort(key=lambda model: model.state == "unloaded")
    chat = next((model.info.id for model in usable if model.info.kind == "chat"), None)
    fragment = f"#key={quote(os.fsencode(key), safe='')}" if is_only_on_screen() else ""
    sections = {
        "Page": [f"{address}/{fragment}"],
        "API": [f"{address}/v1"],
        "Models": model_lines(usable),
        "Backend": [describe_backends(config.engine.for_model(chat or ""))],
        "State": [str(config.engine.state)],
        "Key": ["the api_key setting" if config.server.api_key else "`keepwarm key` prints it"],
    }
    lines = [f"keepwarm is listening on {address}"]
    for label, values in sections.items():
        lines += [f"  {'' if i else label:{LABEL_WIDTH}}{value}" for i, value in enumerate(values)]
    if chat is None:
        lines.append("There is no chat model yet. Get one with `keepwarm pull --starter`.")
    else:
        is_set = bool(config.server.api_key)
        lines.append("Try it, with the key in KEEPWARM_API_KEY:" if is_set else "Try it:")
        lines.append(f"  {curl_line(address, chat, config)}")
    return "\n".join(lines)


def is_only_on_screen() -> bool:
    """A container's own terminal, as under `docker run -t`, is copied to its log."""
    with suppress(OSError):
        if os.path.samestat(os.fstat(1), Path("/proc/1/fd/1").stat()):
            return False
    return sys.stdout.isatty()


def model_lines(models: Sequence[ModelStatus]) -> list[str]:
    infos = [model.info for model in models[:MOST_MODELS]]
    lines = [f"{info.id} ({info.kind}, {format_size(info.size)})" for info in infos]
    if len(models) > MOST_MODELS:
        lines.append(f"and {len(models) - MOST_MODELS} more, which `keepwarm models` shows")
    return lines


def curl_line(address: str, model_id: str, config: Config) -> str:
    """It names where the key is and never holds it, as this may go to a log."""
    body = {"model": model_id, "messages": [{"role": "user", "content": "Hello"}]}
    in_file = f"$(cat {shlex.quote(str(config.engine.state / KEY_FILE))})"
    key = "$KEEPWARM_API_KEY" if config.server.api_key else in_file
    header = f' -H "Authorization: Bearer {key}"' if config.server.always_needs_key else ""
    url = shlex.quote(f"{address}/v1/chat/completions")
    return f"curl {url}{header} -d {shlex.quote(json.dumps(body))} -w '\\n'"
