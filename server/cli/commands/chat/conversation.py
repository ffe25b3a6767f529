"""One chat: its messages, and a turn from the question to the transcript on disk."""

import mimetypes
import os
import re
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from keepwarm.engine import Media, Message, Request, Settings, Started, StateError
from keepwarm.engine.models.catalog import require_chat
from keepwarm.engine.models.naming import printable
from keepwarm.engine.state.chats import StoredChat, Turn
from keepwarm.server.cli.client.owner import Owner
from keepwarm.server.cli.commands.chat import screen
from keepwarm.server.cli.commands.chat.hosting import Hosting
from keepwarm.server.cli.commands.chat.view import Display, ReplyView
from keepwarm.server.cli.common import CommandError
from keepwarm.server.cli.naming import find_or_pull
from keepwarm.server.http import limits

LARGEST_KEPT = 1 << 20  # bytes of an attached text; any other file is read again at each turn
# As it is typed, or as a terminal writes a file that is dropped on it.
PATH = re.compile(r"""(["'])([.~/].*?)\1|(?<!\S)([.~/](?:\\.|[^\s\\])*\w)""")
MOST_PATHS = 32


class Conversation:
    def __init__(
        self, hosting: Hosting, settings: Settings, template: Request, chat: StoredChat
    ) -> None:
        self.chat, self.template = chat, template
        self.hosting, self._settings = hosting, settings
        self.display = Display()
        self.keep_for: float | None = None  # seconds that the model stays loaded after a reply
        self._warned: set[str] = set()
        self.attached: list[Media] = []  # for the next message
        self._unanswered: Message | None = None

    @property
    def host(self) -> Owner:
        return self.hosting.current()

    @property
    def system(self) -> str:
        return next((m.content for m in self.chat.messages if m.role == "system"), "")

    @system.setter
    def system(self, text: str) -> None:
        others = [message for message in self.chat.messages if message.role != "system"]
        self.chat = replace(self.chat, messages=[Message("system", text)] * bool(text) + others)

    def use_model(self, name: str) -> None:
        info = require_chat(find_or_pull(self.host, name, self._settings, False, ["chat"]))
        if info.id != self.chat.model:
            self.chat = replace(self.chat, model=info.id, file=None)

    def say(self, text: str) -> None:
        self._unanswered = Message("user", text, media=tuple(self.attached))
        self.attached = []
        self.retry()

    def retry(self) -> None:
        """However the reply ends, what came of it stays. If nothing came, the chat is as before."""
        messages = list(self.chat.messages)
        if self._unanswered:
            messages.append(self._unanswered)
        elif not (messages and messages.pop().role == "assistant"):
            raise CommandError("There is no reply to write again yet.")
        sent = [replace(message, media=media_of(message)) for message in messages]
        request = replace(self.template, model=self.chat.model, messages=sent)
        view, turn = ReplyView(self.host, self.chat.model, self.display), None
        try:
            with view, closing(self.host.stream(request)) as events:
                for event in events:
                    if isinstance(event, Started):
                        turn = self._begin(event, messages)
                    view.show(event)
            if self.keep_for is not None:
                self.host.keep_loaded(self.chat.model, self.keep_for)
        finally:
            if has_come := bool(view.content or view.reasoning):
                reply = Message("assistant", view.content, view.reasoning)
                self.chat, self._unanswered = replace(self.chat, messages=[*messages, reply]), None
            try:
                if turn and (path := turn.end(self.chat if has_come else None)):
                    self.chat = replace(self.chat, path=path)
            except StateError as error:
                screen.warn(error.message)

    def attach(self, name: str) -> None:
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - it never raises
        media, kind = read_file(path), modality_of(name)
        if kind and kind not in self.host.model(self.chat.model).modalities:
            raise CommandError(
                f"{self.chat.model} cannot take any {kind}. That needs a model with a projector."
            )
        # A text is often edited while it is discussed, which must not rewrite the earlier turns.
        self.attached.append(media if is_short_text(media.data) else Media(str(path)))

    def attach_named_in(self, typed: str) -> None:
        """As in Ollama, pictures and recordings whose paths are typed, if the model takes them."""
        found = (each[2] or re.sub(r"\\(.)", r"\1", each[3]) for each in PATH.finditer(typed))
        for name in list(filter(modality_of, dict.fromkeys(found)))[:MOST_PATHS]:
            with suppress(CommandError, ValueError):  # then it is only a word
                self.attach(name)
                screen.note(f"{name} is attached.")

    def clear(self) -> None:
        self.attached, self._unanswered = [], None
        system = [message for message in self.chat.messages if message.role == "system"]
        self.chat = replace(self.chat, messages=system, sessions={}, path=None)

    def _begin(self, started: Started, messages: list[Message]) -> Turn:
        for warning in sorted(set(started.warnings) - self._warned):
            self._warned.add(warning)
            screen.status("")
            screen.warn(warning)
        if started.session:
            sessions = {**self.chat.sessions, started.session: started.model}
            self.chat = replace(self.chat, sessions=sessions)
        return Turn(self._settings.state, replace(self.chat, messages=messages))


def modality_of(name: str) -> str | None:
    """Of a file that needs a projector."""
    kind = mimetypes.guess_type(name)[0] or ""
    return next((m for m in ("image", "audio") if kind.startswith(m) and "svg" not in kind), None)


def is_short_text(data: bytes | str) -> bool:
    with suppress(UnicodeDecodeError):
        return isinstance(data, bytes) and len(data) <= LARGEST_KEPT and "\0" not in data.decode()
    return False


def read_file(path: Path) -> Media:
    try:
        with path.open("rb") as file:
            return Media(file.read(limits.WITH_FILES // 2 + 1), 0, "file", printable(path.name))
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from error


def media_of(message: Message) -> list[Media]:
    media = []
    for own in message.media:
        try:
            media.append(read_file(Path(own.data)) if isinstance(own.data, str) else own)
        except CommandError as error:
            screen.warn(f"{error} The chat goes on without it.")
    return media
