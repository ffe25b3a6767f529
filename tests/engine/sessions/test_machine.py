"""Anything, in any order, against an oracle that says what each reply is and what must remain.

The fake's rows and states are digests of all the tokens before them. So the oracle knows them by
their bytes, and searches the files for those without any help from the store.

For a long run: python -m tests.engine.sessions.test_machine FAULTS
"""

import errno
import os
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from keepwarm import StateError
from keepwarm.engine.sessions.format import names
from keepwarm.engine.sessions.format.container import HEADER
from keepwarm.engine.worker.scheduler.kv.checkpoints import SHORT
from tests.engine.sessions.faults import Disk, Killed
from tests.fake import (
    OPENING,
    PART,
    SPECS,
    Asked,
    Cells,
    FakeRuntime,
    Rig,
    bytes_in,
    id_of,
    unbroken,
    words,
)

LONGEST = 150
ROW = 2 * PART
SYSTEM = OPENING + words(34, 7)
# What a session's prompts begin with. Two share a system prompt, and all the template's opening.
BEGINNINGS = {"1": [*SYSTEM, 1], "2": [*SYSTEM, 2], "3": [*OPENING, 3], "4": [*OPENING, 4]}
EXPIRY = 100  # seconds
SETTINGS = {
    "keepwarm.engine.sessions.format.segment_file.FILE_SIZE": 24 * ROW,
    "keepwarm.engine.worker.scheduler.kv.saving.STREAM_SIZE": 20 * ROW,
    # Thinning is tested on its own. Here it would only blur what the oracle may expect.
    "keepwarm.engine.sessions.manager.folder.surplus_checkpoints": lambda _: [],
}

text = st.lists(st.integers(0, 3), min_size=1, max_size=40)
index = st.integers(0, 1000)
faults = st.sampled_from([errno.EIO, errno.EMFILE, Killed])
happened = Counter()


@lru_cache(1000)
def trace(kind, tokens):
    """The row of each token, and the recurrent state after it."""
    runtime, cells, states = FakeRuntime(kind), Cells(), []
    for token in tokens:
        runtime.decode(cells, token)
        states.append(cells.recurrent)
    return cells.full * bool(SPECS[kind].row_size), states * SPECS[kind].checkpoints


def contents(file):
    """A segment's rows or a checkpoint's state, where the manual says that they are."""
    data, entry = file.read_bytes(), names.parse(file.name)
    if isinstance(entry, names.Checkpoint):
        return [data[HEADER.size + 12 :][:PART]]
    if not entry or len(data) < HEADER.size:
        return []
    rows = data[HEADER.size + 20 * HEADER.unpack_from(data)[2] :]
    return [rows[ROW * row :][:PART] for row in range(entry.length)]


def first_row_hit(data, offset, how):
    if offset < HEADER.size or len(data) < HEADER.size:
        return 0
    count, offset = HEADER.unpack_from(data)[2], offset - HEADER.size
    for width in 4, 8, 8:  # the tokens, their checksums, and the rows' checksums
        if offset < count * width:
            return 0 if how == "cut" else offset // width
        offset -= count * width
    return offset // ROW


@dataclass(eq=False)
class Turn:
    session: str | None
    asked: Asked
    rewritten: bool
    stored: set  # when it was asked
    is_unlucky: bool = False  # it met a fault or a deletion


class Conversations(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.spec, self.state = kind, SPECS[kind], Path(tempfile.mkdtemp())
        self.disk, self.clock = Disk(self.state), time.time() - 10**6
        self.histories, self.open = list(BEGINNINGS.items()), []
        self.must_remain = defaultdict(set)  # by session
        self.damaged = set()  # a turn from memory reads no file, so it cannot know to mend these
        self.has_had_gap = set()  # sessions
        self.pinned, self.used_at, self.may_evict = set(), {}, False

    @initialize(
        cap=st.sampled_from([None, None, 120_000, 250_000]),
        drafts=st.sampled_from([0, 3]),
        runs=st.booleans(),
    )
    def start(self, cap, drafts, runs):
        self.cap, self.drafts, self.runs = cap, drafts, runs
        self.restart()

    def teardown(self):
        shutil.rmtree(self.state)

    def now(self):
        return self.clock

    def restart(self):
        self.open = []
        self.rig = Rig(
            self.kind,
            self.state,
            self.cap,
            context=500,
            drafts=self.drafts,
            interruptible=True,
            runs=self.runs,
        )

    @contextmanager
    def running(self, fault=None, after=0):
        """A StateError is the right answer to a fault, and to nothing else."""
        before, is_killed = self.disk.faults, False
        if fault:
            self.disk.fail(fault, after)
        try:
            with self.disk.in_use(), mock.patch.object(time, "time", self.now):
                yield
        except Killed:
            is_killed = True
        except StateError:
            assert self.disk.faults > before
        self.disk.mend()
        self.clock += 1
        if self.disk.faults > before:
            happened["kill" if is_killed else "full disk" if self.disk.capacity else "error"] += 1
            self.spoil_open_turns()
        if is_killed:
            self.restart()

    def spoil_open_turns(self):
        for turn in self.open:
            turn.is_unlucky = True

    def ask(self, session, prompt, count, rewritten=False):
        prompt = prompt[:LONGEST]
        options = {"branch_points": [len(SYSTEM), -1] if prompt[4] == SYSTEM[4] else [-1]}
        if rewritten:
            options["next_turn_prefix"] = lambda _: [*prompt, 9, 9, 9]
        asked = self.rig.ask(prompt, count, session, **options)
        self.open.append(Turn(session, asked, rewritten, set().union(*self.must_remain.values())))

    @rule(which=index, more=text, count=st.sampled_from([0, 1, 5, 20, 40]), rewritten=st.booleans())
    def chat(self, which, more, count, rewritten):
        session, history = self.histories[-1 - which % len(self.histories)]
        self.ask(session, history + more, count, rewritten)

    @rule(which=index, cut=index, more=text, cached=st.booleans())
    def edit(self, which, cut, more, cached):
        session, history = self.histories[which % len(self.histories)]
        kept = max(len(BEGINNINGS[session]), cut % (len(history) + 1))
        self.ask(session if cached else None, history[:kept] + more, 5)

    @rule(which=index, more=text, fault=st.none() | faults, after=st.integers(0, 60))
    def chat_to_the_end(self, which, more, fault, after):
        self.chat(which, more, 5, rewritten=False)
        self.finish(fault, after)

    @rule(steps=st.integers(1, 12), fault=st.none() | faults, after=st.integers(0, 15))
    def work(self, steps, fault, after):
        with self.running(fault, after):
            for _ in range(steps):
                self.rig.scheduler.turn()

    @rule(fault=st.none() | faults, after=st.integers(0, 60))
    def finish(self, fault, after):
        with self.running(fault, after):
            self.rig.drain()
            assert all(turn.asked.statistics or turn.asked.handle.cancelled for turn in self.open)

    @rule(which=index)
    def cancel_in_mid_step(self, which):
        def hang_up():
            for turn in self.open[which % 3 :][:1]:
                turn.asked.handle.cancelled = True
            self.rig.scheduler.abort_if_unwanted()

        with self.running(), mock.patch.object(self.rig.runtime, "during_step", hang_up):
            self.rig.scheduler.turn()

    @rule(fault=st.none() | faults, after=st.integers(0, 8))
    def kill(self, fault, after):
        happened["kill"] += 1
        with self.running(fault, after):
            self.restart()
            self.rig.sessions.tidy(None)
        assert fault or not list(self.state.rglob("*.tmp"))

    @rule(which=index, more=text, fault=faults, after=st.integers(0, 6))
    def fail_in_mid_eviction(self, which, more, fault, after):
        def on_call(name, path):
            if name in ("unlink", "truncate") and path.endswith(".seg"):
                self.disk.on_call = lambda *_: None
                self.disk.fail(fault, after)
                happened["in mid-eviction"] += 1

        self.disk.on_call = on_call
        self.chat_on_a_full_disk(which, more)
        self.disk.on_call = lambda *_: None

    @rule(which=index, more=text)
    def chat_on_a_full_disk(self, which, more):
        self.disk.fill()
        self.chat_to_the_end(which, more, None, 0)
        self.disk.capacity, self.may_evict = None, True

    @rule(which=index, where=st.integers(0, 50_000), how=st.sampled_from(["flip", "cut", "delete"]))
    def damage(self, which, where, how):
        stored = [path for path in self.rig.folder.glob("*") if path.stat().st_size]
        # Ids are random, and a failing example should fail again.
        stored.sort(key=lambda path: (path.suffix, contents(path), path.stat().st_size))
        if not stored:
            return
        happened["damage"] += 1
        data, status = bytearray((file := stored[which % len(stored)]).read_bytes()), file.stat()
        offset, entry = where % len(data), names.parse(file.name)
        first = 0
        if isinstance(entry, names.Segment) and how != "delete":
            first = first_row_hit(data, offset, how)
        lost = set(contents(file)[first:])
        if isinstance(entry, names.Segment):
            for checkpoint in file.parent.glob(f"{entry.id}-*.ckpt"):
                if names.parse(checkpoint.name).position > entry.start + first:
                    lost.update(contents(checkpoint))
        elif entry is None:
            self.pinned.discard(session := file.stem.lstrip("0"))
            self.used_at.pop(session, None)
        for session in BEGINNINGS:
            is_owner = id_of(session) in file.name
            if is_owner or lost & self.beginning(session) or not self.spec.row_size:
                self.has_had_gap.add(session)
        for wanted in self.must_remain.values():
            wanted -= lost
        self.damaged |= lost

        data[offset] ^= 4  # bit 0 of the first byte would make it a newer format
        file.write_bytes(data[:offset] if how == "cut" else data)
        os.utime(file, (status.st_mtime, status.st_mtime))
        if how == "delete":
            file.unlink()
        self.spoil_open_turns()

    def beginning(self, session):
        return {
            fact for facts in trace(self.kind, tuple(BEGINNINGS[session][:-1])) for fact in facts
        }

    def before_a_gap(self, session):
        """Nothing links it to the tokens before a gap, so they may go with their owner."""
        return self.beginning(session) if session in self.has_had_gap else set()

    def stored_sessions(self):
        return sorted(session.id.lstrip("0") for session in self.rig.sessions.page())

    @rule(which=index, pinned=st.booleans(), fault=st.none() | faults, after=st.integers(0, 5))
    def pin(self, which, pinned, fault, after):
        if sessions := self.stored_sessions():
            self.pinned.discard(session := sessions[which % len(sessions)])
            with self.running(fault, after):
                self.rig.sessions.pin(id_of(session), pinned)
                self.pinned |= {session} if pinned else set()

    @rule(which=index, full=st.booleans(), fault=st.none() | faults, after=st.integers(0, 15))
    def delete(self, which, full, fault, after):
        if sessions := self.stored_sessions():
            self.forget([doomed := sessions[which % len(sessions)]])
            if full:
                self.disk.fill()
            with self.running(fault, after):
                self.rig.sessions.delete(id_of(doomed))
                assert not self.rig.lease.folder.index.has(id_of(doomed))
            self.disk.capacity = None

    @rule(seconds=st.integers(0, EXPIRY), fault=st.none() | faults, after=st.integers(0, 15))
    def expire(self, seconds, fault, after):
        self.clock += seconds
        old = (s for s in BEGINNINGS if self.used_at.get(s, 0) < self.clock - EXPIRY)
        self.forget([session for session in old if session not in self.pinned])
        with self.running(fault, after):
            self.rig.sessions.tidy(EXPIRY)

    def forget(self, sessions):
        for session in sessions:
            self.must_remain.pop(session, None)
            self.pinned.discard(session)
        for session, wanted in self.must_remain.items():
            wanted -= self.before_a_gap(session)
        self.spoil_open_turns()

    @invariant()
    def all_is_as_the_oracle_says(self):
        present = {fact for file in self.rig.folder.glob("*") for fact in contents(file)}
        may_evict, self.may_evict = self.may_evict or self.cap, False
        assert self.cap is None or bytes_in(self.state) <= self.cap
        for session, wanted in self.must_remain.items():
            if may_evict:
                wanted -= (
                    wanted if session not in self.pinned else self.before_a_gap(session)
                ) - present
            if wanted <= self.beginning(session):  # it is gone, and only others need these
                wanted.clear()
            assert not wanted - present, f"session {session} has lost tokens"
        for turn in list(self.open):
            asked = turn.asked
            expected = unbroken(self.kind, asked.prompt, asked.count)
            assert asked.reply == expected[: len(asked.reply)]
            if asked.statistics:
                assert asked.reply == expected[: asked.count]
                self.open.remove(turn)
                if turn.session:
                    self.check_reuse(turn)
                    self.check_save(turn, present, may_evict)

    def check_reuse(self, turn):
        """Nothing that was stored before the turn, and still is, was computed again."""
        asked, stored = turn.asked, turn.stored & set().union(*self.must_remain.values())
        rows, states = trace(self.kind, tuple(asked.prompt[: -1 if asked.count else None]))
        due = sum(row in stored for row in rows)
        if self.spec.checkpoints:
            end = max((p + 1 for p, state in enumerate(states) if state in stored), default=0)
            due = end - max(
                (p + 1 for p, row in enumerate(rows[:end]) if row not in stored), default=0
            )
        if not (turn.is_unlucky or self.cap):
            assert asked.statistics.cached_tokens >= due

    def check_save(self, turn, present, may_evict):
        """Unless its reply said otherwise, the turn is in place."""
        asked, session = turn.asked, turn.session
        self.histories.append((session, asked.prompt + asked.reply))
        if not turn.is_unlucky:
            self.used_at[session] = self.clock - 1
        if "not saved" in asked.statistics.cache_reason:
            assert turn.is_unlucky or may_evict or self.spec.window
            return
        rows, states = trace(self.kind, tuple(asked.prompt + asked.reply[:-1]))
        facts = set(rows)
        if self.spec.checkpoints:
            if turn.rewritten and asked.count > SHORT:  # it is left to the read-ahead
                return
            after_reply = asked.count > SHORT and self.spec.row_size
            least = len(states) if after_reply else len(asked.prompt) - 1
            end = max(
                p for p in range(least, len(states) + 1) if p == least or states[p - 1] in present
            )
            facts = {*rows[:end], states[end - 1]}
        facts -= self.damaged
        if may_evict or turn.is_unlucky:
            facts &= present
        assert not facts - present, "a finished turn is not in place"
        self.must_remain[session] |= facts


def run(kind, examples, **options):
    with ExitStack() as stack:
        for name, value in SETTINGS.items():
            stack.enter_context(mock.patch(name, value))
        # Shrinking a failure takes minutes. Ask for it with Phase.shrink.
        phases = [Phase.generate]
        options = settings(
            max_examples=examples, stateful_step_count=50, phases=phases, deadline=None, **options
        )
        run_state_machine_as_test(lambda: Conversations(kind), settings=options)


@pytest.mark.parametrize("kind", SPECS)
def test_any_sequence_of_events(kind):
    happened.clear()
    wanted = {"kill", "error", "full disk", "damage", "in mid-eviction"}
    run(kind, 40)
    if not wanted <= set(happened):  # the examples change with the constants in our source
        run(kind, 200)
    assert wanted <= set(happened)


if __name__ == "__main__":
    while happened.total() - happened["in mid-eviction"] < int(sys.argv[1]):
        for each in SPECS:
            run(each, 50, derandomize=False, database=None)
        print(dict(happened), flush=True)
