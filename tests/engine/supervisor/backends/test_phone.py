"""A phone has little memory, and may take cores away from a process at any time."""

import os

import psutil
import pytest

from keepwarm import Request, Sampling, Settings
from keepwarm.engine.hardware import host
from keepwarm.engine.models.describe import describe
from keepwarm.engine.supervisor.plan import make_plan, memory_budget
from keepwarm.engine.supervisor.tuned import Choice
from tests.serving import wait_until
from tests.standins import standin

SAY = Request(prompt="A fox ran. " * 9, max_tokens=8, sampling=Sampling(temperature=0), cache=False)


def test_the_defaults_leave_room_for_android(monkeypatch):
    monkeypatch.setattr(host, "total_memory", lambda: 6 * 10**9)
    info = describe((standin("tiny-dense"),))
    assert make_plan(info, Settings(), Choice()).load.context > 8192
    monkeypatch.setattr(host, "is_android", lambda *_: True)
    assert make_plan(info, Settings(), Choice()).load.context == 8192
    assert memory_budget(Settings()) == 3.6 * 10**9


@pytest.mark.skipif(host.default_threads() < 2, reason="needs two cores to withhold one")
def test_a_running_model_follows_the_cores_that_are_allowed(start_engine, monkeypatch):
    cores = host.allowed_cores()
    engine = start_engine(standin("tiny-dense"), defaults={"threads": None})
    expected = engine.generate(SAY).message
    (before,) = engine.loaded()
    worker = psutil.Process(before.pid)
    running = worker.num_threads()

    def allow(allowed, threads):
        monkeypatch.setattr(host, "allowed_cores", lambda: allowed)
        wait_until(lambda: engine.loaded()[0].threads == threads)
        assert engine.generate(SAY).message == expected

    allow({max(cores)}, 1)
    assert os.sched_getaffinity(before.pid) == {max(cores)}
    assert worker.num_threads() == running - before.threads + 1
    allow(cores, before.threads)
    assert os.sched_getaffinity(before.pid) == host.best_cores()
    assert worker.num_threads() == running
