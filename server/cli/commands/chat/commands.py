"""The lines that begin with a slash."""

import json
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepwarm.engine import Request
from keepwarm.server.cli import describing
from keepwarm.server.cli.commands.chat import screen
from keepwarm.server.cli.commands.chat.conversation import Conversation
from keepwarm.server.cli.common import CommandError
from keepwarm.server.config import options
from keepwarm.server.config.load import ConfigError, value_of

# A path such as /etc/hosts is a message.
COMMAND = re.compile(r"/([\w?-]*)[.,:!]?(?:\s+(.*))?", re.DOTALL)
OF_A_REQUEST = ("system", "thinking", "thinking_budget")
DEFAULT = "default"
HELP = """\
/model [NAME]      list the models, or go on with another
/set [NAME VALUE]  show the settings, or change one, as in /set temperature 0.2
/show [PART]       describe the model, or show its system, template or parameters
/retry             write the last reply again
/attach FILE       add text, a PDF, an image or audio to the next message
/new               start another chat
/reasoning         show the last reply's reasoning
/exit              leave, as Ctrl-D does
Ctrl-C stops a reply. Put several lines between \"\"\" and \"\"\".
To begin a message with a slash, write two."""


def obey(conversation: Conversation, text: str) -> None:
    if not (found := COMMAND.fullmatch(text)):
        conversation.attach_named_in(text)
        conversation.say(text[text.startswith("//") :])
    elif command := COMMANDS.get(found[1].lower()):
        command(conversation, found[2] or "")
    else:
        raise CommandError(f"There is no command /{found[1][:40]}. /help lists them.")


def leave(*_: object) -> None:
    raise EOFError


def start_anew(conversation: Conversation, _: str) -> None:
    conversation.clear()
    screen.note("This is a new chat.")


def show_reasoning(conversation: Conversation, _: str) -> None:
    last = conversation.chat.messages[-1:]
    screen.note((last and last[0].reasoning.strip()) or "There was no reasoning.")


def attach(conversation: Conversation, typed: str) -> None:
    if not typed:
        raise CommandError("Name a file, as in /attach cat.jpg.")
    with suppress(ValueError):  # a file that is dropped on a terminal comes quoted
        typed = words[0] if len(words := shlex.split(typed)) == 1 else typed
    conversation.attach(typed)
    screen.note("It goes with your next message.")


def choose_model(conversation: Conversation, name: str) -> None:
    if name:
        conversation.use_model(name)
        screen.note(f"The chat goes on with {conversation.chat.model}.")
        return
    for info in (model.info for model in conversation.host.models() if model.info.kind == "chat"):
        screen.note(f"{'*' if info.id == conversation.chat.model else ' '} {info.id}")


def show_model(conversation: Conversation, part: str) -> None:
    if part == "system" and conversation.system:
        screen.note(conversation.system)
        return
    if part not in ("", "info", *describing.TEXTS):
        raise CommandError(f"Write /show, or /show and one of {', '.join(describing.TEXTS)}.")
    model, facts = describing.look_up(conversation.host, conversation.chat.model)
    screen.note(facts.get(part, describing.summary(model, facts)) or f"It has no {part}.")
    if part == "parameters":
        screen.note("\nIn this chat:")
        set_value(conversation, "")


def save(conversation: Conversation, _: str) -> None:
    session = next(reversed([*conversation.chat.sessions]), None)
    way_back = f" `keepwarm chat --resume {session}` goes back to this one." if session else ""
    screen.note(f"Every chat is kept by itself.{way_back}")


def schema_of(written: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(
            schema := {"type": "object"} if written == "json" else json.loads(written), dict
        ):
            return schema
    raise CommandError("The format must be json, or a JSON schema.")


def thinking(request: Request, level: str) -> Request:
    effort = {} if level in ("true", "false") else {"reasoning_effort": level}
    return replace(request, thinking=level != "false", template_kwargs=effort)


def set_as_in_ollama(conversation: Conversation, words: str) -> None:
    request, words = conversation.template, re.sub(r"^parameter\s+", "", words)
    match words.split(maxsplit=1):
        case ["think" | "nothink" as word]:
            conversation.template = thinking(request, "true" if word == "think" else "false")
        case ["think", "true" | "false" | "low" | "medium" | "high" as level]:
            conversation.template = thinking(request, level)
        case ["format", written]:
            conversation.template = replace(request, json_schema=schema_of(written))
        case ["noformat"]:
            conversation.template = replace(request, json_schema=None)
        case ["stop", written]:
            stops = [quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|(\S+)', written)]
            conversation.template = replace(request, stop=() if written == DEFAULT else stops)
        case ["wordwrap" | "nowordwrap" as word]:
            conversation.display = conversation.display._replace(wraps=word == "wordwrap")
        case ["verbose" | "quiet" as word]:
            conversation.display = conversation.display._replace(timings=word == "verbose")
        case ["num_ctx" | "context", _]:
            raise CommandError("The context is set at the start: give `chat` or `serve` --context.")
        case _:
            set_value(conversation, words)
            return
    screen.note("It is set.")


def set_value(conversation: Conversation, words: str) -> None:
    request = conversation.template
    name, written, *_ = [*words.split(maxsplit=1), "", ""]
    name = name.lower().replace("-", "_").replace("num_predict", "max_tokens")
    written = re.sub(r'^("""|")([^"]*)\1$', r"\2", written)
    if not name:
        own = {name: vars(request)[name] for name in ("thinking", "thinking_budget", "max_tokens")}
        values = {"system": conversation.system or None} | vars(request.sampling) | own
        changed = (f"{name} {value}" for name, value in values.items() if value is not None)
        screen.note("\n".join(changed) or "Nothing has been set.")
        return
    if name not in (*OF_A_REQUEST, *options.SAMPLING) or not written:
        raise CommandError(
            f"Write /set NAME VALUE, or /set NAME {DEFAULT}. The names are "
            f"{', '.join([*OF_A_REQUEST, *options.SAMPLING])}."
        )
    value: Any = None
    try:
        if written != DEFAULT:
            value = value_of(options.ALL[name], written, name, Path())
    except ConfigError as error:
        raise CommandError(str(error)) from None
    if name == "system":
        conversation.system = value or ""
    elif name in (*OF_A_REQUEST, "max_tokens"):
        conversation.template = replace(request, **{name: value})
    else:
        conversation.template = replace(
            request, sampling=replace(request.sampling, **{name: value})
        )
    screen.note(f"{name} is now {written}.")


COMMANDS: dict[str, Callable[[Conversation, str], None]] = {
    **dict.fromkeys(("help", "?", ""), lambda *_: screen.note(HELP)),
    **dict.fromkeys(("exit", "quit", "bye"), leave),
    **dict.fromkeys(("new", "clear"), start_anew),
    "reasoning": show_reasoning,
    "attach": attach,
    **dict.fromkeys(("model", "load"), choose_model),
    "set": set_as_in_ollama,
    "show": show_model,
    "save": save,
    "retry": lambda conversation, _: conversation.retry(),
}
