"""The fake runtime's rig with a shared store, whose rounds a test runs itself."""

import errno
import random
import threading
from collections import Counter

from keepwarm import Request
from keepwarm.engine.ipc.messages import Found
from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.sessions.shared.layout import VERSION
from keepwarm.engine.sessions.shared.objects import Folder
from keepwarm.engine.sessions.shared.tier import SharedTier
from keepwarm.engine.types.request import Message
from keepwarm.engine.worker.scheduler.request import Job, RequestHandle
from tests.fake import OPENING, SPECIAL, Asked, Rig, id_of, unbroken, words

QUESTION = SPECIAL + 2  # begins the first question


class Watched:
    """One replica's way to a store. It counts requests, and can fail or hold them."""

    def __init__(self, objects):
        self.objects, self.requests, self.written = objects, Counter(), []
        self.is_down, self.before = False, lambda method, key: None

    def __getattr__(self, method):
        def call(*arguments):
            self.requests[method] += 1
            self.before(method, arguments[0])
            if self.is_down:
                raise OSError(errno.EHOSTUNREACH, "No route to host")
            result = getattr(self.objects, method)(*arguments)
            self.written += arguments[:1] * (method == "put")
            return result

        return call

    def hold(self, method, part):
        """Such requests wait for the event that this gives."""
        release = threading.Event()
        self.before = lambda m, key: m == method and part in key and release.wait(60)
        return release


def folder_store(path):
    (objects := Folder(path, VERSION)).check()
    return objects


class Replica(Rig):
    def __init__(self, kind, state, objects, most=10**9, expire_after=None, **options):
        super().__init__(kind, state, **options)
        self.kind, self.state, self.link = kind, state, Watched(objects)
        self.tier = SharedTier(self.link, self.storage, most, expire_after)
        self.sessions, self.records = self.tier.sessions, self.tier.records
        self.lease.listener = self.hear
        self.tier.talk()

    def hear(self, message):
        if isinstance(message, Found):
            self.store.inquiries.hear(message)
        else:
            self.scheduler.submit(message)

    def sync(self):
        self.tier.talk()
        self.tier.upload()
        self.tier.talk()

    def begin(self, chat, count=4, filler=(), **asking):
        asked = Asked(RequestHandle(next(self.numbers)), list(chat.tokens), count)
        self.asked[asked.handle.id] = asked
        request, tag = Request(messages=chat.messages, **asking), Tag(chat.id, f"chat {chat.name}")
        inquiries, opening = self.store.inquiries, asked.prompt.index(QUESTION)
        inquiry = inquiries.begin(asked.handle.id, request, tag)
        tag = inquiries.tagged(
            inquiry, tag, request, asked.prompt, lambda _: asked.prompt[:opening]
        )
        prompt = Prompt(
            asked.prompt, self.runtime, branch_points=[-1, opening], empty_thinking=filler
        )
        self.scheduler.submit(Job(asked.handle, request, prompt, tag, count, inquiry=inquiry))
        return asked

    def say(self, chat, length=20, sync=True, **asking):
        """Its statistics. The reply must be that of a model which has kept nothing."""
        asked = self.begin(chat.ask(length), **asking)
        self.drain()
        chat.hear(self.kind, asked)
        if sync:
            self.sync()
        return asked.statistics


class Chat:
    """A client's history, as messages and as the tokens that they would be rendered to."""

    def __init__(self, name, system=0, seed=None):
        self.name, self.id, self.seed = name, id_of(name), seed or int(name, 16)
        self.messages = [Message("system", f"{system} words")]
        self.tokens = [*OPENING, *words(system, 49)[:system], QUESTION]
        self.secret, self.history = [], 0

    def ask(self, length):
        self.history = len(self.tokens)
        luck = random.Random(f"{self.seed} {len(self.messages)}")
        question = [self.seed % 50, *luck.choices(range(50), k=length - 1)]
        self.secret = self.secret or question[1:]
        self.tokens += question
        self.messages = [*self.messages, Message("user", str(question))]
        return self

    def hear(self, kind, asked):
        assert asked.reply == unbroken(kind, self.tokens, asked.count)
        self.tokens += asked.reply
        self.messages = [*self.messages, Message("assistant", str(asked.reply))]


def files_in(folder, part=""):
    return sorted(
        p for p in folder.rglob("*") if p.is_file() and part in str(p.relative_to(folder))
    )
