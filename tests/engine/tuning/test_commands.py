"""Real trials, and the two commands as a user runs them."""

import sys

import httpx
import pytest

from keepwarm import ModelSettings, Settings, WorkerError
from keepwarm.engine.ipc.probe_tasks import DescribeCpu
from keepwarm.engine.models.describe import describe
from keepwarm.engine.supervisor import probes
from keepwarm.engine.supervisor.tuned import Choice, recall
from keepwarm.engine.tuning import trials
from tests.standins import standin
from tests.user import CHAT

QUICK = ("--context", 256, "--batch", 64, "--flash-attention")


@pytest.fixture
def user(user):
    user.add_model("tiny-dense")
    return user


def complaint(user, *words):
    """The last line, which follows the progress."""
    _, errors = user.finish(process := user.start(*words))
    assert process.returncode == 1, errors
    return errors.splitlines()[-1]


def test_every_kind_of_memory_can_be_timed_at_depth(tiny, tmp_path):
    settings = Settings(state=tmp_path, defaults=ModelSettings(threads=1, context=512))
    speed = trials.measure(describe((tiny,)), settings, Choice(batch=32, flash_attention=False))
    assert min(speed) > 0


@pytest.mark.parametrize(
    ("script", "timeout", "reason"),
    [("os.kill(os.getpid(), 9)", 60, "SIGKILL"), ("signal.pause()", 0.2, "no answer")],
)
def test_a_trial_that_dies_or_hangs_is_an_error(monkeypatch, script, timeout, reason):
    monkeypatch.setattr(probes, "COMMAND", [sys.executable, "-c", f"import os, signal; {script}"])
    with pytest.raises(WorkerError, match=reason):
        probes.run(DescribeCpu(), timeout)


def test_tune_and_bench_work_beside_a_server_and_leave_its_sessions_alone(user):
    info = describe((standin("tiny-dense"),))
    with user.serving() as server:
        httpx.post(f"{server.address}/v1/chat/completions", json=CHAT, timeout=60)
        sessions = user.json("sessions")
        assert len(sessions) == 1

        table = user.run("tune", *QUICK)
        assert "chosen" in table
        assert "Restart the server" in table
        assert recall(user.state, info).backend

        figures = user.json("bench", standin("tiny-dense"), "--tokens", 100, *QUICK)
        assert 90 < figures["prompt_tokens"] <= 100
        assert figures["decode_tokens_per_second"] > 0
        assert [s["id"] for s in user.json("sessions")] == [sessions[0]["id"]]

    user.run("tune", "--forget")
    assert recall(user.state, info) == Choice()


def test_refusals_say_what_to_do(user):
    assert "Lower --tokens" in complaint(user, "bench", "--context", 256)
    assert "available: " in complaint(user, "tune", "--backend", "abacus")
    assert "does not exist" in user.refusal("tune", "missing.gguf")
    user.add_model("tiny-swa")
    assert "tiny-dense, tiny-swa" in user.refusal("bench")
