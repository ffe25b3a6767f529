"""A lone prompt's long steps, and how they give way, on a fake device of 21 tokens a second."""

import threading

import pytest

from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.worker.scheduler import interrupts
from tests.fake import Rig, unbroken, words

PROMPT = words(900, 1)


@pytest.fixture
def rig(kind, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE", 0)
    rig = Rig(kind, tmp_path, context=1200, batch=512, interruptible=True)
    clock.charge_steps(rig.runtime, lambda tokens: tokens / 21)
    return rig


def sizes(rig):
    return [sum(len(entry.tokens) for entry in entries) for entries in rig.runtime.steps]


def during_next_step(rig, action):
    def once():
        action()
        for timer in threading.enumerate():
            if isinstance(timer, threading.Timer):
                timer.join()
        rig.runtime.during_step = lambda: None

    rig.runtime.during_step = once
    rig.scheduler.turn()


def begin(rig):
    asked = rig.ask(PROMPT)
    rig.scheduler.turn()
    rig.scheduler.turn()
    assert sizes(rig) == [64, 96]
    return asked


def test_steps_stay_short_where_they_cannot_be_dropped(rig):
    rig.runtime.interruptible = False
    rig.ask(PROMPT)
    for _ in range(3):
        rig.scheduler.turn()
    assert sizes(rig) == [64, 16, 16]


def test_a_newcomer_ends_a_long_step_and_both_replies_are_right(rig, kind):
    first, others = begin(rig), []
    during_next_step(rig, lambda: others.append(rig.ask(words(5, 2), session="2")))
    assert sizes(rig) == [64, 96]
    while not first.statistics:
        rig.scheduler.turn()
    assert sizes(rig)[2] <= 16 < max(sizes(rig)[2:]), "short steps, and later long ones again"
    for asked in first, *others:
        assert asked.reply == unbroken(kind, asked.prompt, 4)


def test_a_deletion_does_not_wait_for_a_long_step(rig):
    begin(rig)
    during_next_step(rig, lambda: rig.scheduler.submit(ClearMemory()))
    assert sizes(rig) == [64, 96]


def test_a_hang_up_loses_only_that_step_and_the_retry_takes_short_ones(rig, kind):
    asked = begin(rig)

    def hang_up():
        asked.handle.cancelled = True
        rig.scheduler.abort_if_unwanted()

    during_next_step(rig, hang_up)
    rig.drain()
    again = rig.ask(PROMPT)
    while not again.statistics:
        rig.scheduler.turn()
    assert sizes(rig)[:3] == [64, 96, 16]
    assert (again.statistics.cached_tokens, again.reply) == (160, unbroken(kind, PROMPT, 4))


def test_a_prompt_beside_a_reply_takes_short_steps(rig):
    talker = rig.ask(words(40, 2), 30, session="2")
    rig.scheduler.turn()
    rig.ask(PROMPT)
    while not talker.statistics:
        rig.scheduler.turn()
    assert max(sizes(rig)[1:-1]) <= 9
