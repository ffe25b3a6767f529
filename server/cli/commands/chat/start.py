"""From the command line to a conversation: its model, its history and its first message."""

import logging
import math
import os
import re
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from io import TextIOWrapper
from pathlib import Path
from typing import NoReturn, cast

from keepwarm.engine import Engine, NotFoundError, Request, Sampling
from keepwarm.engine.models.catalog import is_model_file, is_path, require_chat
from keepwarm.engine.models.naming import model_id, plain
from keepwarm.engine.models.references import parse_reference, short_names
from keepwarm.engine.state import chats
from keepwarm.engine.state.chats import StoredChat
from keepwarm.server.cli.client.owner import Owner, owner
from keepwarm.server.cli.commands.chat import ENGINE_SETTINGS, screen
from keepwarm.server.cli.commands.chat.commands import schema_of, thinking
from keepwarm.server.cli.commands.chat.conversation import Conversation
from keepwarm.server.cli.commands.chat.hosting import Hosting
from keepwarm.server.cli.commands.chat.view import Display
from keepwarm.server.cli.common import CommandError, require_model_folders
from keepwarm.server.cli.naming import find_or_pull
from keepwarm.server.config import options
from keepwarm.server.config.load import Config, from_flags, value_of
from keepwarm.server.http import limits

NAME = re.compile(r"[\w.:/@~-]*\w|https?://(hf|huggingface)\.co/\S+")


def start(arguments: Namespace, config: Config) -> None:
    template, keep_for = request_from(arguments), seconds_of(arguments.keepalive)
    require_model_folders(config.engine)
    for stream in sys.stdin, sys.stdout:
        cast(TextIOWrapper, stream).reconfigure(errors="replace")
    # Before the state folder is taken: the pipe's other end may be a keepwarm too.
    piped = None if sys.stdin.isatty() else read_piped()
    if piped and sys.stderr.isatty():  # for the question before a download
        sys.stdin = Path(os.ttyname(sys.stderr.fileno())).open(errors="replace")  # noqa: SIM115
    if (config.engine.state / chats.LONE_FILE).exists():
        with owner(config):  # an engine migrates it
            pass
    last = chats.read(config.engine.state, arguments.resume or "")
    if arguments.resume and not last:
        raise CommandError(
            f"No chat of the terminal's has the session {arguments.resume[:40]!r}. "
            "One from the page or from another program goes on there."
        )
    if arguments.resume is not None and not last:
        raise CommandError("There is no chat to continue. Start one with `keepwarm chat`.")
    resumed = None if arguments.resume is None else last
    words = list(arguments.words)
    named_file = str(Path(words[0]).absolute()) if words and names_a_file(words[0]) else None
    file = named_file or (resumed.file if resumed else None)

    keep_the_screen_clear()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, leave)
    with Hosting(config, [file] if file else []) as hosting:
        host = hosting.current()
        if len(words) > 2:
            if not (named_file or is_model(words[0], host, config) or parse_reference(words[0])):
                raise CommandError("Put the prompt in quotes, after the model if you name one.")
            words[1:] = [" ".join(words[1:])]
        warn_of_unused_flags(host, arguments)
        name = resumed.model if resumed else None
        if words and (
            len(words) == 2
            or named_file
            or looks_like_model(words[0], has_context=bool(piped or resumed or arguments.attach))
            or is_model(words[0], host, config)
        ):
            name = words.pop(0)
        model = find_model(host, name, named_file, config, arguments.yes)
        own_file = file if file and model_id(Path(file).name) == model else None
        chat = replace(resumed or StoredChat(model), model=model, file=own_file)
        conversation = Conversation(hosting, config.engine, template, chat)
        timings = arguments.timings or sys.stderr.isatty()
        conversation.display = Display(not arguments.nowordwrap, timings)
        conversation.keep_for = keep_for
        if arguments.system is not None:
            conversation.system = as_text(arguments.system)
        for attached in arguments.attach:
            conversation.attach(attached)
        # A document comes first, so that another question about it finds it cached.
        if text := "\n\n".join(filter(str.strip, [piped or "", *map(as_text, words)])):
            conversation.attach_named_in(" ".join(words))
            conversation.say(text)
        elif piped is None:
            from keepwarm.server.cli.commands.chat.prompt import converse

            converse(conversation, last.messages if last else ())
        else:
            raise CommandError("The input is empty. Pipe some text in, or give a PROMPT.")


def request_from(arguments: Namespace) -> Request:
    """Only flags count: the config file is the engine's to apply."""
    given = from_flags(vars(arguments)).get
    if arguments.max_tokens is not None and arguments.max_tokens < 1:
        raise CommandError("--max-tokens must be at least 1.")
    request = Request(
        max_tokens=arguments.max_tokens,
        json_schema=schema_of(arguments.format) if arguments.format else None,
        thinking=given("thinking"),
        thinking_budget=given("thinking_budget"),
        sampling=Sampling(temperature=given("temperature"), seed=given("seed")),
    )
    return thinking(request, arguments.think) if arguments.think else request


def seconds_of(written: str | None) -> float | None:
    """As in Ollama, a negative time is for ever."""
    if written is None:
        return None
    seconds = value_of(options.ALL["unload_after"], written.lstrip("-"), "--keepalive", Path())
    return math.inf if written.startswith("-") else float(seconds)


def read_piped() -> str:
    data = sys.stdin.buffer.read(limits.BODY_BYTES + 1)
    if len(data) > limits.BODY_BYTES:
        raise CommandError("The input is over 16 MiB. Send a part of it.")
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode("utf-8-sig").rstrip("\r\n")
    raise CommandError("The input is not UTF-8 text. Convert it, as with iconv or pdftotext.")


def as_text(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")


def names_a_file(word: str) -> bool:
    """A prompt may end in ".gguf" too, so a missing file counts only if it looks like a name."""
    return is_path(word) and is_model_file(Path(word), may_be_missing=bool(NAME.fullmatch(word)))


def is_model(word: str, host: Owner, config: Config) -> bool:
    """Told from the listing: to ask for the word itself would put a prompt in a server's log."""
    infos = [model.info for model in host.models()]
    names = [name for info in infos for name in (info.id, info.short_name, *info.copies) if name]
    return plain(word) in map(plain, [*names, *config.engine.aliases, *short_names()])


def looks_like_model(word: str, has_context: bool) -> bool:
    """A single word names a model. Beside a text, it may be "summarise", so it needs a digit."""
    return bool(NAME.fullmatch(word)) and (not has_context or any(map(str.isdigit, word)))


def find_model(host: Owner, name: str | None, file: str | None, config: Config, yes: bool) -> str:
    if name and not file:
        return require_chat(find_or_pull(host, name, config.engine, yes, ["chat"])).id
    try:
        return require_chat(host.model(file and model_id(Path(file).name)).info).id
    except NotFoundError:
        if not file:
            raise
        raise CommandError(
            f"The running server does not have {name}. Put it in a models folder, "
            "or stop that server."
        ) from None


def warn_of_unused_flags(host: Owner, arguments: Namespace) -> None:
    flags = [options.ALL[name].flag for name in ENGINE_SETTINGS if name in arguments]
    if flags and not isinstance(host, Engine):
        screen.warn(f"The running server has its own settings, and ignores {', '.join(flags)}.")


def keep_the_screen_clear() -> None:
    """Loading has the status line, and an error arrives as an exception too."""
    for name in "keepwarm.models", "keepwarm.server":  # the second logs other commands' requests
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("keepwarm.engine").addFilter(lambda line: line.levelno == logging.WARNING)


def leave(number: int, _: object) -> NoReturn:
    """Unlike Ctrl-C, this ends more than the reply."""
    sys.exit(128 + number)
