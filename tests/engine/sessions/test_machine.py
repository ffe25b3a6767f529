"""Anything, in any order, against a naive twin that caches nothing and forgets nothing."""

import errno
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from keepwarm.engine.state import files
from keepwarm.engine.types.tokens import common_length
from tests.fake import SPECS, Rig, bytes_in, unbroken

LONGEST = 150
text = st.lists(st.integers(0, 3), min_size=1, max_size=40)
index = st.integers(0, 1000)


class Killed(BaseException):
    pass


class Conversations(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.state = kind, Path(tempfile.mkdtemp())
        self.histories = [("1", [0])]
        self.resumable = []  # what the twin knows to be stored, as long as nothing can be lost
        self.open = []

    @initialize(cap=st.sampled_from([None, None, 90_000, 200_000]), drafts=st.sampled_from([0, 3]))
    def start(self, cap, drafts):
        self.cap, self.drafts = cap, 0 if SPECS[self.kind].checkpoints else drafts
        self.kill()

    def teardown(self):
        shutil.rmtree(self.state)

    def ask(self, session, prompt, count):
        asked = self.rig.ask(prompt[:LONGEST], count, session)
        wanted = asked.prompt[: -1 if count else None]
        shared = [(common_length(wanted, stored), len(stored)) for stored in self.resumable]
        anywhere = not SPECS[self.kind].checkpoints
        due = max((same for same, whole in shared if anywhere or same == whole), default=0)
        self.open.append((session, asked, due if session else 0))

    def lose_track(self):
        self.resumable = []
        self.open = [(session, asked, 0) for session, asked, _ in self.open]

    @rule(which=index, more=text, count=st.integers(0, 20))
    def chat(self, which, more, count):
        session, history = self.histories[which % len(self.histories)]
        self.ask(session, history + more, count)

    @rule(which=index, cut=index, more=text | st.just([]), session=st.sampled_from([*"123", None]))
    def edit(self, which, cut, more, session):
        _, history = self.histories[which % len(self.histories)]
        self.ask(session, history[: 1 + cut % len(history)] + more, 5)

    @rule(steps=st.integers(1, 12))
    def work(self, steps):
        for _ in range(steps):
            self.rig.scheduler.turn()

    @rule()
    def finish(self):
        self.rig.drain()
        assert all(asked.statistics or asked.handle.cancelled for _, asked, _ in self.open)

    @precondition(lambda self: self.open)
    @rule(which=index)
    def cancel_in_mid_step(self, which):
        def hang_up():
            self.open[which % len(self.open)][1].handle.cancelled = True
            self.rig.scheduler.abort_if_unwanted()

        with mock.patch.object(self.rig.runtime, "during_step", hang_up):
            self.rig.scheduler.turn()

    @rule()
    def kill(self):
        self.open = []
        self.rig = Rig(self.kind, self.state, self.cap, context=2 * LONGEST, drafts=self.drafts)
        self.rig.sessions.tidy(None)
        assert not list(self.state.rglob("*.tmp"))

    @rule()
    def kill_in_mid_write(self):
        def half_written(path, chunks, **_):
            path.with_suffix(".1.tmp").write_bytes(next(iter(chunks)))
            raise Killed

        with mock.patch.object(files, "write_atomically", half_written):
            try:
                self.rig.drain()
            except Killed:
                self.kill()

    @rule(which=index, where=st.integers(0, 50_000), how=st.sampled_from(["flip", "cut", "delete"]))
    def damage(self, which, where, how):
        if stored := sorted(path for path in self.rig.folder.glob("*") if path.stat().st_size):
            data = bytearray((file := stored[which % len(stored)]).read_bytes())
            data[where % len(data)] ^= 1
            file.write_bytes(data[: where % len(data)] if how == "cut" else data)
            if how == "delete":
                file.unlink()
            self.trusted = False
            self.lose_track()

    @rule(steps=st.integers(1, 12))
    def work_on_a_full_disk(self, steps):
        with mock.patch.object(
            files, "write_atomically", side_effect=OSError(errno.ENOSPC, "No space")
        ):
            self.work(steps)
        self.trusted = False
        self.lose_track()

    @rule(which=index)
    def delete(self, which):
        if sessions := sorted(session.id for session in self.rig.sessions.page()):
            self.rig.sessions.delete(doomed := sessions[which % len(sessions)])
            assert not [path for path in self.rig.folder.iterdir() if doomed in path.name[-21:]]
            self.trusted = self.trusted and not self.open
            self.lose_track()

    trusted = True

    @invariant()
    def replies_are_the_twins(self):
        for session, asked, due in list(self.open):
            expected = unbroken(self.kind, asked.prompt, asked.count)
            assert asked.reply == expected[: len(asked.reply)]
            if asked.statistics:
                assert asked.reply == expected[: asked.count]
                assert asked.statistics.cached_tokens >= due
                self.open.remove((session, asked, due))
                self.histories.append((session or "1", asked.prompt + asked.reply))
                kept = asked.count > 1 or not SPECS[self.kind].checkpoints
                if session and kept and self.trusted and self.cap is None:
                    self.resumable.append(asked.prompt + asked.reply[:-1])

    @invariant()
    def the_folder_is_under_its_cap(self):
        assert self.cap is None or bytes_in(self.state) <= self.cap


@pytest.mark.parametrize("kind", SPECS)
def test_any_sequence_of_events(kind):
    # Thinning is tested on its own. Here it would only blur what the twin may expect.
    with mock.patch("keepwarm.engine.sessions.manager.index.surplus_checkpoints", return_value=[]):
        # Shrinking a failure takes minutes. Ask for it with Phase.shrink.
        options = settings(max_examples=60, stateful_step_count=40, phases=[Phase.generate])
        run_state_machine_as_test(lambda: Conversations(kind), settings=options)
