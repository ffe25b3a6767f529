"""The text of the terminal's chats, a file for each. Their KV is a session like any other.

Text is tiny beside its KV, so it is written without the storage manager and beside any engine.
The engine deletes a chat with any of its sessions.
"""

import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from keepwarm.engine.state.files import (
    TEMPORARY_SUFFIX,
    read_json,
    temporary_suffix,
    write_atomically,
)
from keepwarm.engine.state.lock import writer_has_ended
from keepwarm.engine.types.errors import InvalidRequestError, StateError
from keepwarm.engine.types.request import Media, Message
from keepwarm.engine.types.status import Session

PATTERN = "chat*.json"
LONE_FILE = "chat.json"  # version 1 kept only the last chat, and no ids
VERSION = 2
FIRST_WORDS = 50  # characters; fewer than a label keeps
GRACE = 86400  # seconds that an earlier chat outlives its sessions, which may only seem gone


@dataclass(frozen=True)
class StoredChat:
    model: str
    file: str | None = None  # the model's, if it was named by its path
    messages: Sequence[Message] = ()  # a medium's data is a short text's bytes, or else a path
    sessions: Mapping[str, str] = field(default_factory=dict)  # each one's model, by id
    path: Path | None = field(default=None, compare=False)  # where it was last kept

    def encode(self) -> bytes:
        messages = [
            {"role": m.role, "content": m.content, "reasoning": m.reasoning}
            | ({"files": list(map(encode_file, m.media))} if m.media else {})
            for m in self.messages
        ]
        fields = {"version": VERSION, "model": self.model, "file": self.file, "messages": messages}
        fields["sessions"] = dict(self.sessions)
        return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")

    def is_among(self, labels: Mapping[str, str | None], model: str | None) -> bool:
        """Of these sessions, or of that model. `labels` is by id, and None where it is unknown."""
        if model in (self.model, *self.sessions.values()) or labels.keys() & self.sessions.keys():
            return True
        # A file without ids is known by its first words, which are its session's label.
        first = next((first_words(m.content) for m in self.messages if m.role == "user"), None)
        return not self.sessions and first in {first_words(s) for s in labels.values() if s}


def encode_file(media: Media) -> object:
    data = media.data
    return {"name": media.name, "text": data.decode()} if isinstance(data, bytes) else data


def parse_file(stored: object) -> Media:
    match stored:
        case {"name": str(name), "text": str(text)}:
            return Media(text.encode(), 0, "file", name)
    return Media(str(stored))


def first_words(text: str) -> str:
    """The same for a message and for the label that is made of it."""
    return " ".join(text.split())[:FIRST_WORDS].rstrip()


class Turn:
    """A reply that is being written. A deletion finds its file, and the turn is then not kept."""

    def __init__(self, state: Path, chat: StoredChat) -> None:
        self._state = state
        self._path: Path | None = state / f"chat.json{temporary_suffix(os.getpid())}"
        first = [] if chat.sessions else [m for m in chat.messages if m.role == "user"][:1]
        try:
            write_atomically(self._path, [replace(chat, messages=first).encode()])
        except OSError:  # `write` will say so
            self._path = None

    def end(self, chat: StoredChat | None) -> Path | None:
        """Gives the chat's new file."""
        try:
            if not chat or self._is_deleted():
                return None
            path = write(self._state, chat)
            if self._is_deleted():  # meanwhile
                path.unlink(missing_ok=True)
            return path
        finally:
            if self._path:
                self._path.unlink(missing_ok=True)

    def _is_deleted(self) -> bool:
        return self._path is not None and not self._path.exists()


def write(state: Path, chat: StoredChat) -> Path:
    """Each turn has a new file, so two terminals that go on with one chat keep both branches."""
    path = state / f"chat.{os.urandom(8).hex()}.json"
    try:
        write_atomically(path, [chat.encode()])
        if chat.path:
            chat.path.unlink(missing_ok=True)
    except OSError as error:
        raise StateError(f"The chat could not be kept in {state}: {error.strerror}.") from error
    return path


def read(state: Path, session: str = "") -> StoredChat | None:
    """The last chat, or the last of those with a session whose id begins so. Damage is skipped."""
    found, ids = None, set()
    for _, path in by_age(state):
        if chat := parse(read_json(path)):
            if not session:
                return replace(chat, path=path)
            ids |= (own := {known for known in chat.sessions if known.startswith(session)})
            found = found or (replace(chat, path=path) if own else None)
    if len(ids) > 1:
        raise InvalidRequestError(f"Several sessions' ids begin with {session!r}. Give more of it.")
    return found


def migrate(state: Path, sessions: Callable[[], Iterable[Session]]) -> None:
    """Gives a chat of version 1 its sessions' ids, by which it is resumed, kept and deleted."""
    with suppress(OSError, StateError):  # as it is, it can still be continued and deleted
        if chat := parse(read_json(lone := state / LONE_FILE)):
            own = {s.id: s.model for s in sessions() if chat.is_among({s.id: s.label}, None)}
            modified = lone.stat().st_mtime
            path = write(state, replace(chat, sessions={**chat.sessions, **own}, path=lone))
            os.utime(path, (modified, modified))


def by_age(state: Path) -> list[tuple[float, Path]]:
    """In seconds, the newest first."""
    now, found = time.time(), []
    for path in state.glob(PATTERN):
        with suppress(FileNotFoundError):
            found.append((now - path.stat().st_mtime, path))
    return sorted(found)


def parse(fields: object) -> StoredChat | None:
    with suppress(ValueError):
        match fields:
            case {
                "model": str(model),
                "file": str() | None as file,
                "messages": list(all_),
                **more,
            }:
                if isinstance(sessions := more.get("sessions", {}), dict):
                    return StoredChat(model, file, list(map(parse_message, all_)), sessions)
    return None


def parse_message(fields: object) -> Message:
    match fields:
        case {"role": role, "content": str(content), "reasoning": str(reasoning), **more}:
            files = more.get("files", [])
            if role in ("system", "user", "assistant") and isinstance(files, list):
                return Message(role, content, reasoning, media=tuple(map(parse_file, files)))
    raise ValueError("not a message")


def files_of(state: Path) -> Iterator[Path]:
    """The chats are listed only after the turns under way, which may write one at any moment."""
    yield from state.glob(f"chat*{TEMPORARY_SUFFIX}")
    yield from state.glob(PATTERN)


def delete(state: Path) -> None:
    for path in files_of(state):
        path.unlink(missing_ok=True)


def delete_of(state: Path, labels: Mapping[str, str | None], model: str | None = None) -> bool:
    """Whether any file was theirs. What damage or a kill has left may be anyone's, so it goes."""
    found = False
    for path in files_of(state) if labels or model else ():
        with suppress(FileNotFoundError):
            chat = parse(read_json(path, absent=FileNotFoundError))
            found |= (is_theirs := chat is not None and chat.is_among(labels, model))
            if is_theirs or (not chat if path.match(PATTERN) else writer_has_ended(path)):
                path.unlink()
    return found


def expire(state: Path, age: float | None, living: Collection[str] = ()) -> None:
    """The chats that have none of the living sessions. The last chat goes only by its age."""
    for number, (own_age, path) in enumerate(by_age(state)):
        limit = min(age or GRACE, GRACE) if number else age
        with suppress(FileNotFoundError):
            if limit and own_age > limit and sessions_in(path).isdisjoint(living):
                path.unlink()


@lru_cache(4096)
def sessions_in(path: Path) -> frozenset[str]:
    chat = parse(read_json(path, absent=FileNotFoundError))
    return frozenset(chat.sessions if chat else ())
