"""From the command line to a running agent: its server, its model and its context."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from keepwarm.engine.models.catalog import Catalog, check_files, is_path, require_chat
from keepwarm.engine.models.naming import model_id, printable
from keepwarm.engine.types.errors import NotFoundError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.server.cli.client.owner import key_of, running_server
from keepwarm.server.cli.client.remote import Remote
from keepwarm.server.cli.commands.launch import SERVER_SETTINGS, own_server
from keepwarm.server.cli.commands.launch.agents import AGENTS, Endpoint, Setup
from keepwarm.server.cli.commands.launch.context import context_for
from keepwarm.server.cli.common import CommandError, require_model_folders
from keepwarm.server.cli.naming import find_or_pull
from keepwarm.server.config import options
from keepwarm.server.config.load import Config

log = logging.getLogger("keepwarm.launch")


def launch(arguments: Namespace, config: Config) -> NoReturn:
    name, agent = arguments.agent, AGENTS[arguments.agent]
    if not (program := shutil.which(name)):
        raise CommandError(f"{name} is not installed. This installs it: {agent.install}")
    with own_server.in_use(config.engine.state), tempfile.TemporaryDirectory() as scratch:
        with own_server.turn_to_start(config.engine.state):
            if server := running_server(config):
                warn_of_unused_flags(arguments)
            else:
                server = start_server(arguments, config)
        model = find_model(server, arguments, config).id
        context = loaded_context(server, model, name)
        log.info("%s gets %s at %s, context %d.", name, printable(model), server.address, context)
        setup = agent.setup(Endpoint(server.address, key_of(config), model, context, Path(scratch)))
        sys.exit(run(program, setup, server.address, arguments.passed_on))


def start_server(arguments: Namespace, config: Config) -> Remote:
    require_model_folders(config.engine)
    files = [Path(arguments.model)] if arguments.model and is_path(arguments.model) else []
    check_files(files)
    info = find_model(Catalog(config.engine, files), arguments, config)
    context = context_for(arguments.agent, info, config.engine)
    given = {name: vars(arguments).get(name) for name in ("config", "state", *SERVER_SETTINGS)}
    given["context"] = context
    words = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value]
    words += [f"--models={folder}" for folder in vars(arguments).get("models", ())]
    return own_server.start(config, [*words, "--", arguments.model if files else info.id])


def find_model(host: Remote | Catalog, arguments: Namespace, config: Config) -> ModelInfo:
    if not (name := arguments.model):
        return require_chat(host.model().info)
    if not is_path(name):
        return require_chat(find_or_pull(host, name, config.engine, arguments.yes, ["chat"]))
    try:
        return require_chat(host.model(model_id(Path(name).name)).info)
    except NotFoundError:
        raise CommandError(
            f"The running server does not have {name}. Put it in a models folder, "
            "or stop that server."
        ) from None


def loaded_context(server: Remote, model: str, agent: str) -> int:
    """Only a load settles it, as a GPU may have less room than was planned."""
    least = AGENTS[agent].least_context
    if server.model(model).context >= least:
        server.load(model)
    if (context := server.model(model).context) < least:
        raise CommandError(
            f"{agent} needs a context of {least} tokens, and the running server gives {model} "
            f"{context}. Stop that server, or start it with --context {2 * least}."
        )
    return context


def warn_of_unused_flags(arguments: Namespace) -> None:
    if flags := [options.ALL[name].flag for name in SERVER_SETTINGS if name in arguments]:
        log.warning("The running server has its own settings, and ignores %s.", ", ".join(flags))


def past_proxies(address: str) -> dict[str, str]:
    """No proxy is to see the key or the conversations."""
    names = "no_proxy", "NO_PROXY"
    listed = next(filter(None, map(os.environ.get, names)), "")
    hosts = listed if listed == "*" else f"{listed},{urlsplit(address).hostname}".lstrip(",")
    return dict.fromkeys(names, hosts)


def run(program: str, setup: Setup, address: str, words: list[str]) -> int:
    """Gives the agent's status, as a shell would."""
    for path, text in setup.files.items():
        path.write_text(text)
    variables = {**os.environ, **past_proxies(address), **setup.variables}
    environment = {name: value for name, value in variables.items() if value is not None}
    # The terminal sends these to the agent too, which decides what they mean.
    for number in signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, lambda *_: None)
    with subprocess.Popen([program, *setup.flags, *words], env=environment) as process:
        for number in signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, lambda received, _: process.send_signal(received))
    return 128 - process.returncode if process.returncode < 0 else process.returncode
