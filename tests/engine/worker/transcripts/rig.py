"""The real transcripts, over a runtime whose prompt is the request that it was given."""

from datetime import datetime
from pathlib import Path
from types import SimpleNamespace as Parts
from typing import NamedTuple

from keepwarm import Message, Request
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.sessions.cache.identity import session_of
from keepwarm.engine.sessions.format import side_files
from keepwarm.engine.worker.transcripts.chats import Chats

FINGERPRINT = "f" * 32
NOON = "2030-01-05 12:00Z"


class Given(NamedTuple):
    request: Request
    change: str
    remark: str
    session: str

    @property
    def said(self):
        return self.request.messages[1:]

    @property
    def notes(self):
        """By the message's number."""
        texts = (message.content.rpartition("]\n") for message in self.request.messages)
        return {n: text + end for n, (text, end, _) in enumerate(texts, 1) if end}

    @property
    def text(self):
        return repr([self.request.messages, self.request.listed_tools])


class Server:
    """Without a `state` folder, it keeps transcripts only in memory."""

    def __init__(self, state=None, **fields):
        self.state, self.fields = state, fields
        self.restart()

    def restart(self):
        def prepare(request, *_):
            self.given = request
            return Prompt([], None)

        runtime = Parts(prepare=prepare, context=10**6, reads_clock=False, count=lambda *_: 0)
        runtime.kv_cache = Parts(spec=Parts(fingerprint=FINGERPRINT))
        store = Parts(state=self.state or Path("/nowhere"), quota=Parts(tell=self._write))
        store.catalog, store.media = Parts(folder=store.state), lambda _: None
        self.chats = Chats(runtime, store)
        self.chats._is_stored = lambda _: True

    def ask(self, messages, system="Be kind.", at=NOON, reply="Well.", **fields):
        request = Request(messages=[Message("system", system), *messages], **self.fields | fields)
        now = int(datetime.fromisoformat(at.replace("Z", "+00:00")).timestamp())
        _, session, chat = self.chats.prepare(request, session_of(request, FINGERPRINT), now)
        chat.keep(Message("assistant", reply))
        return Given(self.given, chat.change, chat.remark, session.id)

    def _write(self, file):
        if self.state:
            (folder := self.state / side_files.TRANSCRIPTS).mkdir(exist_ok=True)
            if file.replaces:
                (folder / file.replaces).unlink(missing_ok=True)
            (folder / file.name).write_bytes(file.data)


def chat(turns, topic="tides"):
    """So many questions, and the replies between them."""
    roles = ["user", "assistant"] * turns
    return [Message(r, f"{n}: {'about ' * 20}{topic}") for n, r in enumerate(roles[:-1])]
