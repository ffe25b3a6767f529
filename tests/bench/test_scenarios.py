"""The scenarios measure what their figures' names say."""

import pytest

from bench.scenarios import last_event, long_chat
from bench.server import KEEPWARM, running
from tests.standins import standin

COMMAND = f"{KEEPWARM} --backend cpu --threads 1 --context 1024"


def test_a_long_chat_resumes_after_its_kill():
    with running(COMMAND, standin("tiny-dense")) as server:
        figures = long_chat(server, 300)
    assert figures["cold 300 tokens, first token, ms"] < figures["cold 300 tokens, last event, ms"]
    assert figures["300-token chat after a kill, tokens prefilled"] < 30


def test_only_one_of_the_two_timed_replies_is_saved():
    with running(COMMAND, standin("tiny-dense")) as server:
        last_event(server, 300)
        sizes = sorted(s["tokens"] for s in server.http.get("/v1/sessions").json()["data"])
    assert len(sizes) == 2  # the other is the warm-up's
    assert sizes[-1] == pytest.approx(300 + 96, abs=1)


def test_a_reply_that_ends_early_is_not_timed():
    with (
        running(COMMAND, standin("parrot-chat")) as server,
        pytest.raises(RuntimeError, match="before 96 tokens"),
    ):
        last_event(server, 50)
