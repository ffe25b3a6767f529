"""Downloading a model for a command."""

from collections.abc import Callable, Sequence
from pathlib import Path

from keepwarm.engine.types.settings import Settings
from keepwarm.server.cli.common import CommandError


def download(
    name: str, settings: Settings, approve: Callable[[str], None] = lambda _: None
) -> Path:
    from keepwarm.engine.models.pull import Wishes, pull  # httpx is slow to import
    from keepwarm.engine.supervisor.plan import memory_budget

    return pull(name, destination(settings), Wishes(memory_budget(settings), approve))


def ensure_chat_model(files: Sequence[Path], settings: Settings) -> Path | None:
    """The starter model, if it had to be fetched."""
    from keepwarm.engine.models.catalog import has_chat_model

    if has_chat_model(files, settings):
        return None
    from keepwarm.engine.models.pull import pull_starter  # httpx is slow to import

    return pull_starter(destination(settings))


def destination(settings: Settings) -> Path:
    if not settings.models:
        raise CommandError("The models setting is empty. Name a folder with --models.")
    return settings.models[0]
