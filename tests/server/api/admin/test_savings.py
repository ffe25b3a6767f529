import json

import httpx
import pytest

from keepwarm import Message, Request, Saved, Statistics
from keepwarm.engine.state.savings import Savings, read_tallies
from tests.server.common import CHAT, chat
from tests.serving import serve, wait_until
from tests.standins import standin

NOTES = chat("Remember the harbour. " * 50)


def reply(read, seconds, cached=0):
    return Statistics(read + cached, cached, 1, 0, seconds, 0.0, "disk", "")


def test_a_read_ahead_is_not_counted_as_saved(start_engine, tmp_path):
    engine, question = start_engine(standin("parrot-chat")), Message("user", "Well?")
    first = engine.generate(Request(messages=[question]))
    assert first.message.reasoning, "which the template drops"
    file = tmp_path / "state/savings.json"
    wait_until(lambda: any(tally.ahead for tally in read_tallies(file).values()))
    engine = start_engine(standin("parrot-chat"))
    later = engine.generate(Request(messages=[question, first.message, question]))
    assert engine.saved().tokens == first.started.prompt_tokens
    assert later.finished.statistics.cached_tokens > first.started.prompt_tokens


def test_the_saving_outlives_a_kill_and_goes_with_the_sessions():
    with serve(standin("tiny-dense"), args=["--threads", "1", "--context", "512"]) as server:

        def saved():
            return server.as_owner().get("/v1/sessions").json()["saved"]

        def restart():
            server.kill()
            server.start()

        assert saved() == {"tokens": 0, "seconds": 0}
        cold, warm = (
            httpx.post(server.url + CHAT, json=NOTES, timeout=60).json()["timings"] for _ in "ab"
        )
        tokens = warm["cache_n"]
        assert tokens > 200
        expected = {"tokens": tokens, "seconds": pytest.approx(tokens / cold["prompt_per_second"])}
        assert saved() == expected

        wait_until(lambda: Savings(server.state).total().tokens)
        restart()
        assert saved() == expected
        server.as_owner().delete("/v1/sessions").raise_for_status()
        restart()
        assert saved() == {"tokens": 0, "seconds": 0}


def test_tokens_are_valued_at_their_models_fastest_rate(tmp_path):
    savings = Savings(tmp_path)
    savings.add("slow", reply(read=1, seconds=0.5, cached=1000))
    assert savings.total() == Saved(1000, 0)
    savings.add("slow", reply(read=20, seconds=2))
    assert savings.total() == Saved(1000, 100)
    savings.add("slow", reply(read=500, seconds=25))
    savings.add("slow", reply(read=20, seconds=4, cached=1000))
    assert savings.total() == Saved(2000, 100)
    savings.add("fast", reply(read=500, seconds=1, cached=1500))
    savings.close()
    assert Savings(tmp_path).total() == Saved(3500, 103)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"version": 1, "models": {"m": {"tokens": 90, "rate": 4.5}}}', Saved(90, 20)),
        (json.dumps({"models": {"m": {"tokens": "many"}, "n": []}}), Saved(0, 0)),
        ("[]", Saved(0, 0)),
        ("", Saved(0, 0)),
    ],
)
def test_version_1_opens_and_a_damaged_file_counts_for_nothing(tmp_path, text, expected):
    (tmp_path / "savings.json").write_text(text)
    assert Savings(tmp_path).total() == expected
