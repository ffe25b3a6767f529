"""One chat: its messages, and a turn from the question to the transcript on disk."""

import mimetypes
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from keepwarm.engine import Media, Message, Request, Settings, Started, StateError
from keepwarm.engine.models.catalog import require_chat
from keepwarm.engine.state.last_chat import LastChat, Turn
from keepwarm.server.cli.client.owner import Owner
from keepwarm.server.cli.commands.chat import screen
from keepwarm.server.cli.commands.chat.view import ReplyView
from keepwarm.server.cli.common import CommandError
from keepwarm.server.cli.naming import find_or_pull
from keepwarm.server.http import limits


class Conversation:
    def __init__(self, host: Owner, settings: Settings, template: Request, chat: LastChat) -> None:
        self.host, self.chat, self.template, self._settings = host, chat, template, settings
        self.attached: list[str] = []  # paths, for the next message
        self._unanswered: Message | None = None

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
        self._unanswered = Message("user", text, media=tuple(map(Media, self.attached)))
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
        view, turn = ReplyView(self.host, self.chat.model), None
        try:
            with view, closing(self.host.stream(request)) as events:
                for event in events:
                    if isinstance(event, Started):
                        turn = self._begin(event, messages)
                    view.show(event)
        finally:
            if has_come := bool(view.content or view.reasoning):
                reply = Message("assistant", view.content, view.reasoning)
                self.chat, self._unanswered = replace(self.chat, messages=[*messages, reply]), None
            try:
                if turn:
                    turn.end(self.chat if has_come else None)
            except StateError as error:
                screen.warn(error.message)

    def attach(self, name: str) -> None:
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - it never raises
        kind = read_media(path).kind
        if kind not in self.host.model(self.chat.model).modalities:
            raise CommandError(
                f"{self.chat.model} cannot take any {kind}. That needs a model with a projector."
            )
        self.attached.append(str(path))

    def clear(self) -> None:
        self.attached, self._unanswered = [], None
        system = [message for message in self.chat.messages if message.role == "system"]
        self.chat = replace(self.chat, messages=system, sessions={})

    def _begin(self, started: Started, messages: list[Message]) -> Turn:
        if started.session:
            sessions = {**self.chat.sessions, started.session: started.model}
            self.chat = replace(self.chat, sessions=sessions)
        return Turn(self._settings.state, replace(self.chat, messages=messages))


def read_media(path: Path) -> Media:
    is_audio = (mimetypes.guess_type(path)[0] or "").startswith("audio/")
    try:
        with path.open("rb") as file:
            return Media(
                file.read(limits.WITH_FILES // 2 + 1), kind="audio" if is_audio else "image"
            )
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from error


def media_of(message: Message) -> list[Media]:
    media = []
    for path in message.media:
        try:
            media.append(read_media(Path(str(path.data))))
        except CommandError as error:
            screen.warn(f"{error} The chat goes on without it.")
    return media
