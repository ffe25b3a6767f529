"""What `tune` and `bench` share: the model to measure, and word of how it is going."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings
from keepwarm.server.cli.common import CommandError, add_settings, require_model_folders
from keepwarm.server.cli.owner import ADDRESS_FILE

if TYPE_CHECKING:
    from keepwarm.engine.models.registry import Registry

log = logging.getLogger("keepwarm.tuning")

BUSY_SHARE, GLANCES = 0.25, 5  # of the cores, at every one of so many glances
SETTINGS = (
    *("models", "state", "max_memory", "context", "backend", "gpu_layers", "threads", "batch"),
    *("flash_attention", "kv_type", "approximate_head", "prefill_backend", "rpc"),
)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="an id or a file; by default the one used last"
    )
    add_settings(parser, *SETTINGS)


def find_model(name: str | None, settings: Settings) -> ModelInfo:
    from keepwarm.engine.models.registry import Registry, require

    require_model_folders(settings)
    logging.getLogger("keepwarm.models").setLevel(logging.ERROR)  # other files do not matter here
    if name and ("/" in name or name.endswith((".gguf", ".pte"))):
        info = Registry([Path(name)], (), {}).scan()[0]
    else:
        aliases = {alias: model for model, own in settings.model.items() for alias in own.aliases}
        registry = Registry([], settings.models, aliases)
        info = registry.find(name) if name else usual_model(registry, settings)
    require(info, "chat")
    return info


def usual_model(registry: "Registry", settings: Settings) -> ModelInfo:
    from keepwarm.engine.state.digest_cache import DigestCache

    found = {info.id: info for info in registry.scan() if info.kind == "chat"}
    if not found:
        raise CommandError("There is no chat model. Get one with `keepwarm pull --starter`.")
    if (last_used := DigestCache(settings.state).last_used) in found:
        return found[last_used]
    if len(found) > 1:
        raise CommandError(f"Name a model. There are several: {', '.join(list(found)[:20])}.")
    return found.popitem()[1]


def server_is_running(settings: Settings) -> bool:
    """Or was killed. Trying its lock could keep one from starting."""
    return (settings.state / ADDRESS_FILE).exists()


def check_conditions(info: ModelInfo, settings: Settings) -> None:
    from keepwarm.engine.hardware import host
    from keepwarm.engine.supervisor.plan import make_plan
    from keepwarm.engine.supervisor.tuned import Choice

    if server_is_running(settings):
        if make_plan(info, settings, Choice()).memory > host.available_memory():
            raise CommandError(
                f"There is not enough free memory to load {info.id} beside the running server. "
                "Stop the server, and run this again."
            )
        log.warning("A server seems to be running. Its requests would skew the timings.")
    if device_is_busy():
        log.warning("Other programs are busy, which skews the timings. Try again without them.")


def device_is_busy() -> bool:
    from keepwarm.engine.hardware import host

    for _ in range(GLANCES):
        if host.other_running_threads() < BUSY_SHARE * (os.cpu_count() or 1):
            return False
        time.sleep(0.05)
    return True


def progress() -> Callable[[str], None]:
    began = time.monotonic()
    return lambda step: print(f"{time.monotonic() - began:3.0f} s  {step}", file=sys.stderr)


def format_rate(rate: float) -> str:
    return f"{rate:.0f}" if rate >= 100 else f"{rate:.3g}"
