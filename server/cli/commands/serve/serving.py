"""A server's life: its checks, its start, its greeting and its end."""

import logging
import os
import signal
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from select import select

from keepwarm.engine import Engine
from keepwarm.engine.models.catalog import Catalog, check_files, check_models, is_path
from keepwarm.engine.models.naming import model_id
from keepwarm.engine.state.key import new_key, owners_key
from keepwarm.engine.types.settings import ModelSettings, Settings
from keepwarm.engine.types.status import ModelStatus
from keepwarm.server.cli.client.owner import advertised
from keepwarm.server.cli.commands.serve.greeting import greeting
from keepwarm.server.cli.common import require_model_folders
from keepwarm.server.cli.naming import find_or_pull
from keepwarm.server.cli.pulling import ensure_chat_model
from keepwarm.server.config.load import Config
from keepwarm.server.listener import Listener

log = logging.getLogger("keepwarm.serve")


def serve(arguments: Namespace, config: Config) -> None:
    named, yes = arguments.words, arguments.yes
    files = [Path(model) for model in named if is_path(model)]
    check_files(files)
    listener = Listener(config.server)
    if arguments.starter:
        ensure_chat_model(files, config.engine)
    require_model_folders(config.engine)
    catalog = Catalog(config.engine, files)
    found = {n: find_or_pull(catalog, n, config.engine, yes) for n in filterfalse(is_path, named)}
    check_models(found.values())
    named = [found[name].id if name in found else name for name in named]
    aliases = [name.strip() for name in ",".join(arguments.alias).split(",") if name.strip()]
    if aliases:
        first = model_id(Path(named[0]).name) if named and is_path(named[0]) else "".join(named[:1])
        settings = with_aliases(config.engine, catalog.model(first).info.id, aliases)
        config = replace(config, engine=settings)

    # A signal may reach any thread, and then only this pipe wakes the main one.
    stop, stopper = os.pipe()
    os.set_blocking(stopper, False)
    signal.set_wakeup_fd(stopper)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)
    with (
        Engine(*named, settings=config.engine) as engine,
        advertised(config.engine.state, listener.address),
    ):
        engine.preload()
        key = key_to_serve(config)
        listener.start(engine, key, on_exit=lambda: os.write(stopper, b"\0"))
        models = engine.models()
        print(greeting(listener.address, key, models, config), flush=True)
        warn_of_strays(config.engine, models)
        (cause,) = os.read(stop, 1)
        log.info("Stopping")
        if cause == signal.SIGTERM:
            listener.drain(is_urgent=lambda: bool(select([stop], [], [], 0)[0]))
    # The engine closes first: that ends each open stream with an error that its client can read.
    listener.stop()
    if listener.failure:
        raise listener.failure


def key_to_serve(config: Config) -> str:
    """On a full disk the server still serves, with a key that lasts until it stops."""
    try:
        stored = owners_key(config.engine.state)
    except OSError as error:
        stored = new_key()
        log.warning(
            "The key cannot be kept in %s: %s. Mend that and start again to manage sessions.",
            *(config.engine.state, error.strerror),
        )
    return config.server.api_key or stored


def with_aliases(settings: Settings, model: str, aliases: Sequence[str]) -> Settings:
    """They win over the same ones in the config file."""
    tables = {
        name: replace(own, aliases=[alias for alias in own.aliases if alias not in aliases])
        for name, own in {model: ModelSettings(), **settings.model}.items()
    }
    tables[model] = replace(tables[model], aliases=[*tables[model].aliases, *aliases])
    return replace(settings, model=tables)


def warn_of_strays(settings: Settings, models: Sequence[ModelStatus]) -> None:
    for name in sorted(settings.model.keys() - {model.info.id for model in models}):
        log.warning('The config has [model."%s"], but `keepwarm models` shows no such id.', name)
