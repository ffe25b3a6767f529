"""One chat: its messages, and a turn from the question to the transcript on disk."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from keepwarm.engine import Message, Request, StateError
from keepwarm.engine.state import last_chat
from keepwarm.engine.state.last_chat import LastChat
from keepwarm.server.cli.chat import screen
from keepwarm.server.cli.chat.view import ReplyView
from keepwarm.server.cli.owner import Owner


class Conversation:
    def __init__(self, host: Owner, state: Path, template: Request, chat: LastChat) -> None:
        self.host, self.chat = host, chat
        self._state, self._template = state, template

    def say(self, text: str) -> None:
        """However the reply ends, what came of it stays. If nothing came, the question goes too."""
        messages = [*self.chat.messages, Message("user", text)]
        request = replace(self._template, model=self.chat.model, messages=messages)
        view = ReplyView(self.host, self.chat.model)
        try:
            with view, closing(self.host.stream(request)) as events:
                for event in events:
                    view.show(event)
        finally:
            if view.content or view.reasoning:
                reply = Message("assistant", view.content, view.reasoning)
                self._keep(replace(self.chat, messages=[*messages, reply]))

    def clear(self) -> None:
        system = [message for message in self.chat.messages if message.role == "system"]
        self.chat = replace(self.chat, messages=system)

    def _keep(self, chat: LastChat) -> None:
        self.chat = chat
        try:
            last_chat.write(self._state, chat)
        except StateError as error:
            screen.warn(error.message)
