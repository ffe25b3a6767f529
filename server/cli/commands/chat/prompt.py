"""The interactive loop: read a line, and answer it or obey it."""

import re
import readline
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from keepwarm.engine import ContextLengthError, EngineError, Message
from keepwarm.server.cli.client.owner import Owner
from keepwarm.server.cli.commands.chat import screen
from keepwarm.server.cli.commands.chat.commands import obey
from keepwarm.server.cli.commands.chat.conversation import Conversation
from keepwarm.server.cli.common import CommandError

PROMPT, MORE = "> ", ". "
QUOTES = '"""'
QUOTED = re.compile(rf"\s*(/set\s+system\s+)?{QUOTES}")
LONGEST_RECALLED = 2000  # characters; a piped document is no use at the prompt
LONGEST_RECAP = 400


def converse(conversation: Conversation, recalled: Sequence[Message]) -> None:
    threading.Thread(
        target=load_meanwhile, args=[conversation.host, conversation.chat.model], daemon=True
    ).start()
    prepare_editing(recalled)
    screen.note(f"{conversation.chat.model}. /help for help, Ctrl-D to leave.")
    recap(conversation.chat.messages)
    while True:
        try:
            conversation.hosting.pause()
            if text := read_message():
                obey(conversation, text)
                screen.note()
        except KeyboardInterrupt:
            screen.note()
        except EOFError:
            screen.note()
            return
        except ContextLengthError as error:
            screen.warn(f"{error} /new starts another chat.")
        except (EngineError, CommandError) as error:
            screen.warn(str(error))


def load_meanwhile(host: Owner, model: str) -> None:
    with suppress(EngineError, CommandError):  # the first message will report the same error
        host.load(model)


def prepare_editing(recalled: Sequence[Message]) -> None:
    # Python turns this off, which makes a message of every pasted line.
    readline.parse_and_bind("set enable-bracketed-paste on")
    for message in recalled:
        text = message.content
        if message.role == "user" and len(text) <= LONGEST_RECALLED:
            readline.add_history(text.translate(screen.HARMLESS))


def recap(messages: Sequence[Message]) -> None:
    for message in messages[-2:]:
        text = message.content.strip()
        end = f"...{text[-LONGEST_RECAP:]}" if len(text) > LONGEST_RECAP else text
        if message.role != "system":
            screen.note(PROMPT + end if message.role == "user" else end)


def read_message() -> str:
    lines = [read_line(PROMPT)]
    if opening := QUOTED.match(lines[0]):
        lines[0] = lines[0][opening.end() :]
        while not lines[-1].rstrip().endswith(QUOTES):
            lines.append(read_line(MORE))
        text = "\n".join(lines).rstrip().removesuffix(QUOTES).strip("\n")
        return (opening[1] or "/" * text.startswith("/")) + text  # it is never a command itself
    while lines[-1].endswith("\\"):
        lines[-1:] = lines[-1][:-1], read_line(MORE)
    return "\n".join(lines).strip()


def read_line(prompt: str) -> str:
    if not sys.stdout.isatty():  # `input` would put the prompt among the answers
        print(prompt, end="", file=sys.stderr, flush=True)
        prompt = ""
    return input(prompt)
