"""What the scheduler's tests ask of a `Rig`."""

import pytest

from tests.fake import unbroken


def turns_until(rig, condition):
    for turns in range(5000):
        if condition():
            return turns
        rig.scheduler.turn()
    pytest.fail("it never happened")


def assert_right(kind, asked):
    assert [one.reply for one in asked] == [unbroken(kind, a.prompt, a.count) for a in asked]
