"""The patches for phones' drivers, each through its setting."""

import pytest

from tests.engine.sessions.logits import TOLERANCE, distance, user
from tests.engine.supervisor.backends.checks import request
from tests.standins import standin

LOW, HIGH = "global priority 128", "global priority 512"


@pytest.fixture
def run(start_engine, driver_calls):
    """A reply on Vulkan, the driver's calls while the model loaded, and those for the reply."""

    def run(**own):
        engine = start_engine(standin("tiny-dense"), defaults=own | {"backend": "vulkan"})
        engine.load("tiny-dense")
        loading = driver_calls()
        reply = engine.generate(request([user(60, 1)], cache=False))
        assert engine.loaded()[0].backend == "vulkan"
        return reply, loading, driver_calls()

    return run


def test_device_addresses_are_used_only_if_they_work(run, monkeypatch):
    expected, loading, _ = run()
    assert loading["address"]
    declined = run(vulkan_device_address=False)
    monkeypatch.setenv("SPY_FAULT", "hide")
    for reply, loading, replying in declined, run():
        assert not (loading + replying)["address"]
        assert distance(reply, expected) < TOLERANCE


def test_submissions_can_be_made_smaller(run):
    (expected, _, usual), (reply, _, small) = run(), run(vulkan_submit_mflops=1)
    assert small["submit"] >= usual["submit"] + 10
    assert distance(reply, expected) < TOLERANCE


@pytest.mark.parametrize(
    ("priority", "own", "against_others"),
    [(None, 100, set()), ("low", 0, {LOW}), ("medium", 50, set()), ("high", 100, {HIGH})],
)
def test_the_queue_gets_its_priority(run, priority, own, against_others):
    _, loading, _ = run(vulkan_priority=priority)
    assert {call for call in loading if "priority" in call} == {f"priority {own}", *against_others}


def test_a_priority_that_is_refused_is_dropped(run, monkeypatch):
    monkeypatch.setenv("SPY_FAULT", "refuse")
    _, loading, _ = run(vulkan_priority="high")
    assert loading[HIGH] == loading["priority 100"] > 0


@pytest.mark.parametrize("rows", [1, 100])
def test_split_matmuls_agree_with_whole_ones(run, rows):
    (expected, _, whole), (reply, _, split) = run(), run(vulkan_split_rows=rows)
    assert split["dispatch"] > whole["dispatch"]
    assert distance(reply, expected) < TOLERANCE
