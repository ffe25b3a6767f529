"""A runtime without a model, whose every token depends on all the state that it can see.

So a wrong, missing or foreign row changes the reply. It asserts what llama.cpp takes on trust.
"""

import itertools
import math
import os
import time
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field

import xxhash

from keepwarm import ContextLengthError, Finished, Request
from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import KVCacheSpec, Prompt, Sampled
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.cache.writer import NotSavedError
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError
from keepwarm.engine.sessions.format.migration import migrate
from keepwarm.engine.sessions.manager.sessions import Sessions
from keepwarm.engine.sessions.manager.storage import SESSIONS, StorageManager
from keepwarm.engine.worker.scheduler.loop import Scheduler
from keepwarm.engine.worker.scheduler.request import Job, RequestHandle

PART = 128  # bytes in each half of a row: that of full layers, and that of windowed ones
WINDOW = 12
VOCABULARY = 50  # of the tokens that it says: "0 " to "49 "
SPECIAL = 200  # from here on, tokens have no text
OPENING = [SPECIAL, 45, 46, SPECIAL + 1]  # of every chat, as a template has one
COPY_SIZE = 8 * 2 * PART  # so that a restore takes several reads
SPECS = {
    "dense": KVCacheSpec("d" * 32, 2 * PART, copy_size=COPY_SIZE),
    "window": KVCacheSpec("e" * 32, 2 * PART, window=WINDOW, copy_size=COPY_SIZE),
    "hybrid": KVCacheSpec("f" * 32, 2 * PART, checkpoints=True, copy_size=COPY_SIZE),
    "snapshot": KVCacheSpec("a" * 32, 0, checkpoints=True),
}


def digest(*parts):
    return xxhash.xxh3_64_digest(b"".join(parts)) * (PART // 8)


@dataclass
class Cells:
    full: list = field(default_factory=list)
    windowed: dict = field(default_factory=dict)
    recurrent: bytes = b""
    recurrent_at: int = 0


class FakeRuntime:
    reads_clock, spare_outputs, slowest_step = False, 15, math.inf

    def __init__(
        self,
        kind,
        context=400,
        parallel=3,
        batch=16,
        drafts=0,
        choose=None,
        interruptible=False,
        runs=False,
    ):
        self.spec, self.kv_cache = SPECS[kind], self
        self.context, self.parallel, self.batch = context, parallel, batch + parallel
        self.longest_draft, self.draft_model, self.interruptible = drafts, None, interruptible
        self.runner = self if runs else None
        self.choose = choose or (lambda seen, position: seen[0] % VOCABULARY)
        self.cells = [Cells() for _ in range(parallel)]
        self.steps, self.during_step, self.aborting = [], lambda: None, False

    def step(self, entries):
        assert 0 < sum(len(entry.tokens) for entry in entries) <= self.batch
        self.logits = []
        for cells in self.cells:
            self.recycle(cells)
        for sequence, start, tokens, outputs, *_ in entries:
            assert start == len(self.cells[sequence].full)
            for index, token in enumerate(tokens):
                choice = self.decode(self.cells[sequence], token)
                self.logits.append(choice if index >= len(tokens) - outputs else None)
        assert self.cells_in_use() <= self.context
        self.during_step()
        if self.aborting:
            assert not self.spec.checkpoints or len(entries) == 1
            for sequence, start, *_ in entries:
                self.cells[sequence].recurrent = b"half updated" * self.spec.checkpoints
                self.cells[sequence].full[start] = b"half computed"
        else:
            self.steps.append(entries)
        return not self.aborting

    def launch(self, entries, samplers):
        self.aborting = False
        return FakeRun(self, entries)

    def cells_in_use(self):
        """A shared cell is one object."""
        return len({id(row) for cells in self.cells for row in cells.full})

    def share(self, source, target, length):
        own, lent = self.cells[target].full, self.cells[source].full[:length]
        assert len(lent) == length
        assert own[:length] == lent or not (own or self.spec.window or self.spec.checkpoints)
        if not own:
            self.cells[target].windowed = dict(enumerate(map(digest, lent)))
        own[:length] = lent

    def decode(self, cells, token):
        position = len(cells.full)
        oldest = max(0, position - WINDOW + 1) if self.spec.window else 0
        window = (cells.windowed[p] for p in range(oldest, position))
        seen = digest(bytes([token]), cells.recurrent, *cells.full, *window)
        cells.full.append(seen)
        cells.windowed[position] = digest(seen)
        if self.spec.checkpoints:
            assert cells.recurrent_at == position
            cells.recurrent, cells.recurrent_at = digest(seen, cells.recurrent), position + 1
        return self.choose(seen, position)

    def recycle(self, cells):
        if self.spec.window:
            cells.windowed = {
                p: r for p, r in cells.windowed.items() if p > len(cells.full) - WINDOW
            }

    def set_abort(self, abort):
        self.aborting = abort

    def token_bytes(self, token):
        """Some text has two tokenisations: 100 + n is n without its space, and 199 is the space."""
        if token < 100:
            return b"%d " % token
        return b"" if token >= SPECIAL else b" " if token == 199 else b"%d" % (token - 100)

    def holds_rows(self, sequence, start):
        cells = self.cells[sequence]
        return not self.spec.window or min(cells.windowed, default=start + 1) <= start

    def truncate(self, sequence, length):
        cells = self.cells[sequence]
        assert not self.spec.checkpoints or length in (0, cells.recurrent_at)
        windowed = {p: row for p, row in cells.windowed.items() if p < length}
        self.cells[sequence] = Cells(
            cells.full[:length], windowed, cells.recurrent * bool(length), length
        )

    def wipe(self):
        self.cells = [Cells() for _ in self.cells]

    def allocate(self, size):
        return memoryview(bytearray(size))

    def finish_copies(self):
        pass

    def export_rows(self, sequence, start, rows):
        cells, positions = self.cells[sequence], range(start, start + len(rows) // (2 * PART))
        rows[:] = b"".join(cells.full[p] + cells.windowed[p] for p in positions)

    def import_rows(self, sequence, start, tokens, rows, length):
        cells = self.cells[sequence]
        assert start == len(cells.full)
        for index in range(len(tokens)):
            row = bytes(rows[2 * PART * index : 2 * PART * (index + 1)])
            cells.full.append(row[:PART])
            if not self.spec.window or start + index >= length - WINDOW:
                cells.windowed[start + index] = row[PART:]
        for other in self.cells:
            self.recycle(other)
        assert self.cells_in_use() <= self.context

    def export_checkpoint(self, sequence, spare=None):
        cells = self.cells[sequence]
        rows = [] if self.spec.row_size else cells.full
        return memoryview(bytearray().join([cells.recurrent, *rows]))

    def import_checkpoint(self, sequence, length, state):
        cells = self.cells[sequence]
        cells.recurrent, *rows = (bytes(state[at : at + PART]) for at in range(0, len(state), PART))
        if rows:
            cells.full, cells.windowed = rows, dict(enumerate(map(digest, rows)))
        assert len(cells.full) >= length
        cells.recurrent_at = length
        self.truncate(sequence, length)
        return True

    def sample(self, row):
        assert self.logits[row] is not None
        return self.logits[row]

    def forced(self):
        return []

    def text(self, token):
        return self.token_bytes(token)


class FakeRun:
    """It hands over its tokens after every third step."""

    def __init__(self, runtime, entries):
        self.runtime, self.entries = runtime, entries
        self.is_in_flight = runtime.step(entries)

    def advance(self, launches, seconds):
        sampled = [Sampled([], None) for _ in self.entries]
        for launched in range(3):
            for row, (tokens, _) in enumerate(sampled):
                tokens.append(self.runtime.sample(row))
            if launched == launches:
                self.is_in_flight = False
                return sampled, launched
            self.entries = [
                entry._replace(start=entry.start + 1, tokens=tokens[-1:])
                for entry, (tokens, _) in zip(self.entries, sampled, strict=True)
            ]
            assert self.runtime.step(self.entries)
        return sampled, 3


def unbroken(kind, prompt, count):
    """The naive twin: the reply with no cache, no batching and no scheduler."""
    runtime, cells, tokens = FakeRuntime(kind), Cells(), list(prompt)
    for position in range(len(prompt) + count - 1):
        choice = runtime.decode(cells, tokens[position])
        if position == len(tokens) - 1:
            tokens.append(choice)
    return tokens[len(prompt) :]


@dataclass
class Asked:
    handle: RequestHandle
    prompt: list
    count: int
    events: list = field(default_factory=list)

    @property
    def statistics(self):
        return next((e.statistics for e in self.events if isinstance(e, Finished)), None)

    @property
    def reply(self):
        return [int(word) for word in "".join(getattr(e, "text", "") for e in self.events).split()]


EXPECTED = ContextLengthError, NotSavedError, DamagedError, NewerFormatError


class Inline(Executor):
    """Runs each task at once, so that a test has one thread and one order of events."""

    def submit(self, task, *arguments):
        future = Future()
        try:
            future.set_result(task(*arguments))
        except Exception as error:
            if type(error) not in EXPECTED and not isinstance(error, OSError):
                raise
            future.set_exception(error)
        return future


INLINE = Inline()


class Rig:
    """The real scheduler, store and storage manager over the fake, by default in one thread."""

    def __init__(self, kind, state, cap=None, executor=INLINE, prefill_rate=None, **options):
        if not os.access(state, os.F_OK):  # unlike stat, not a call that tests make fail
            state.mkdir(parents=True)
        migrate(state / SESSIONS)
        self.runtime = FakeRuntime(kind, **options)
        self.storage = StorageManager(state, cap, executor=executor and INLINE)
        self.sessions = Sessions(self.storage)
        self.folder = state / SESSIONS / self.runtime.spec.fingerprint
        self.lease = self.storage.open(self.folder.name, "fake", lambda c: self.scheduler.submit(c))
        self.store = Store(state / SESSIONS, self.runtime, self.lease, executor)
        self.scheduler = Scheduler(self.runtime, self.store, self.deliver, prefill_rate, executor)
        self.asked, self.numbers = {}, itertools.count()

    def deliver(self, batch):
        for number, event in batch:
            self.asked[number].events.append(event)

    def ask(self, prompt, count=4, session="1", as_text=False, asking=None, **prompt_options):
        asked = Asked(RequestHandle(next(self.numbers)), list(prompt), count)
        self.asked[asked.handle.id] = asked
        rendered = Prompt(asked.prompt, self.runtime, **{"branch_points": [-1]} | prompt_options)
        tag = session and Tag(id_of(session), f"chat {session}")
        request = Request(prompt="text" if as_text else asked.prompt, **asking or {})
        self.scheduler.submit(Job(asked.handle, request, rendered, tag, count))
        return asked

    def drain(self):
        deadline = time.monotonic() + 30
        while self.scheduler.turn():
            assert time.monotonic() < deadline, "the scheduler never came to rest"

    def chat(self, *arguments, **options):
        asked = self.ask(*arguments, **options)
        self.drain()
        return asked

    def forget_memory(self):
        self.scheduler.submit(ClearMemory())
        self.drain()

    def labels(self):
        return sorted(session.label.removeprefix("chat ") for session in self.sessions.page())

    def tokens_decoded(self):
        return sum(len(entry.tokens) for entries in self.runtime.steps for entry in entries)


def id_of(session):
    return session.rjust(16, "0")


def words(count, seed):
    """Tokens that start like no other seed's."""
    return [seed, *(digest(bytes([seed, i % 256]))[0] % VOCABULARY for i in range(count - 1))]


def opening(count, seed):
    """A chat's first prompt. It shares its first tokens with every other chat's."""
    return OPENING + words(count - len(OPENING), seed)


def bytes_in(folder):
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a running engine renames its temporary files
            size += path.stat().st_size
    return size
