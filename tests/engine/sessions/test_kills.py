"""The real server, killed, and a client that only sends its history again."""

import subprocess

import pytest

from bench.kills import survive
from tests.engine.sessions.logits import prose
from tests.serving import serve, wait_until
from tests.standins import standin


def say(server, history, **options):
    stream = server.client.chat.completions.create(
        model=server.client.models.list().data[0].id,
        messages=history,
        stream=True,
        stream_options={"include_usage": True},
        **{"max_tokens": 8, "reasoning_effort": "none"} | options,
    )
    chunks = list(stream)
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    history.append({"role": "assistant", "content": text})
    usage = chunks[-1].usage
    return usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens


def test_a_chat_resumes_after_sigkill_at_done_and_after_sigterm(tiny):
    with serve(tiny, args=["--threads", "1"]) as server:
        history = [{"role": "user", "content": prose(300, 1)}]
        assert say(server, history) > 300
        for stop in (server.kill, lambda: server.process.terminate()):
            stop()
            server.process.wait()
            server.start()
            history.append({"role": "user", "content": "And then?"})
            assert say(server, history) < 35


def test_a_worker_ends_with_its_server_and_a_second_server_is_refused():
    with serve(standin("tiny-dense")) as server:
        say(server, [{"role": "user", "content": "Hi"}])
        second = subprocess.run([*server.command, "--port", "0"], capture_output=True, text=True)
        assert second.returncode
        assert f"Another keepwarm is using {server.state}" in second.stderr
        (worker,) = server.workers()
        server.process.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == "zombie")


@pytest.mark.parametrize("model", ["tiny-dense", "tiny-swa", "tiny-hybrid"])
def test_kills_at_random_instants_cost_no_more_than_the_turn_in_flight(model):
    outcome = survive(standin(model), kills=3, seed=1)
    assert outcome.checked >= 3
    assert (outcome.wrong, outcome.lost, outcome.leftovers) == (0, 0, 0)
