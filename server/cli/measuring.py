"""What `tune` and `bench` share: the model to measure, and word of how it is going."""

import argparse
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings
from keepwarm.server.cli import naming
from keepwarm.server.cli.client.owner import ADDRESS_FILE
from keepwarm.server.cli.common import add_settings, require_model_folders

SETTINGS = (
    *("models", "state", "max_memory", "context", "backend", "gpu_layers", "threads", "batch"),
    *("flash_attention", "kv_type", "prefill_backend", "rpc"),
)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="an id or a file; by default the one used last"
    )
    add_settings(parser, *SETTINGS)


def find_model(name: str | None, settings: Settings) -> ModelInfo:
    from keepwarm.engine.models.catalog import Catalog, is_path, require_chat

    require_model_folders(settings)
    logging.getLogger("keepwarm.models").setLevel(logging.ERROR)  # other files do not matter here
    if name and is_path(name):
        return require_chat(Catalog(replace(settings, models=()), [Path(name)]).models()[0].info)
    catalog = Catalog(settings)
    return require_chat(naming.find(catalog, name, ["chat"]) if name else catalog.model().info)


def server_is_running(settings: Settings) -> bool:
    """Also true after one was killed. Testing the lock could make a starting server fail."""
    return (settings.state / ADDRESS_FILE).exists()


def progress() -> Callable[[str], None]:
    began = time.monotonic()
    return lambda step: print(f"{time.monotonic() - began:3.0f} s  {step}", file=sys.stderr)


def format_rate(rate: float) -> str:
    return f"{rate:.0f}" if rate >= 100 else f"{rate:.3g}"
