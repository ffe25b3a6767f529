"""The text of the terminal's last chat. Its KV is a session like any other.

One small file, so it is written without the storage manager and beside any engine. The engine
deletes it with the sessions.
"""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from keepwarm.engine.state.files import read_json, write_atomically
from keepwarm.engine.types.errors import StateError
from keepwarm.engine.types.request import Media, Message

FILE = "chat.json"
VERSION = 1
LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class LastChat:
    model: str
    file: str | None = None  # the model's, if it was named by its path
    messages: Sequence[Message] = ()  # their media are paths: the files are too large to keep

    def encode(self) -> bytes:
        messages = [
            {"role": m.role, "content": m.content, "reasoning": m.reasoning}
            | ({"files": [str(media.data) for media in m.media]} if m.media else {})
            for m in self.messages
        ]
        fields = {"version": VERSION, "model": self.model, "file": self.file, "messages": messages}
        return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")


def write(state: Path, chat: LastChat) -> None:
    """Past the limit the oldest turns go, and the system message stays."""
    while len(data := chat.encode()) > LARGEST_FILE:
        turns = [index for index, message in enumerate(chat.messages) if message.role == "user"]
        if len(turns) < 2:
            delete(state)  # or an earlier chat would pass for the last
            raise StateError("This turn is over 1 MiB, so --continue will not have the chat.")
        kept_from = turns[max(1, len(turns) // 4)]
        chat = replace(chat, messages=[*chat.messages[: turns[0]], *chat.messages[kept_from:]])
    try:
        write_atomically(state / FILE, [data])
    except OSError as error:
        raise StateError(f"The chat could not be kept in {state}: {error.strerror}.") from error


def read(state: Path) -> LastChat | None:
    """A damaged file is a missing one."""
    with suppress(ValueError):
        match read_json(state / FILE):
            case {"model": str(model), "file": str() | None as file, "messages": list(messages)}:
                return LastChat(model, file, list(map(parse_message, messages)))
    return None


def parse_message(fields: object) -> Message:
    match fields:
        case {"role": role, "content": str(content), "reasoning": str(reasoning), **more}:
            files = more.get("files", [])
            if role in ("system", "user", "assistant") and isinstance(files, list):
                return Message(role, content, reasoning, media=tuple(Media(str(f)) for f in files))
    raise ValueError("not a message")


def delete(state: Path) -> None:
    for path in state.glob(f"{FILE}*"):  # with any temporary file that a kill has left
        path.unlink(missing_ok=True)


def expire(state: Path, age: float) -> None:
    with suppress(FileNotFoundError):
        if (state / FILE).stat().st_mtime < time.time() - age:
            delete(state)
