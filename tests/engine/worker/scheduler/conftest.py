import time

import pytest

from tests.fake import SPECS


class Clock:
    """Time that passes only as a test says."""

    def __init__(self):
        self.now = 1000.0

    def charge_steps(self, runtime, seconds):
        """`seconds` gives a step's time from its number of tokens."""
        step = runtime.step

        def timed(entries):
            self.now += seconds(sum(len(entry.tokens) for entry in entries))
            return step(entries)

        runtime.step = timed


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


@pytest.fixture(params=SPECS)
def kind(request):
    return request.param
