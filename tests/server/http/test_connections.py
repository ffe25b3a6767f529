"""Slow prompts, impatient clients and workers that die."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from json import dumps

import psutil
import pytest

from tests.server.common import CHAT, NO_END, STORY, chat, endless, frames, refusal
from tests.serving import wait_until

ROUTES = (CHAT, "/v1/messages", "/v1/responses")


def body_for(route, body):
    if route != "/v1/responses":
        return body
    renamed = {"messages": "input", "max_tokens": "max_output_tokens"}
    return {renamed.get(name, name): value for name, value in body.items()}


def model_status(http):
    return http.get("/v1/models/tiny-dense").json()


@contextmanager
def unread_request(http, route, body):
    """Hangs up on leaving, without having read a byte."""
    with closing(HTTPConnection(http.base_url.host, http.base_url.port)) as connection:
        connection.request(
            "POST", route, dumps(body), {"x-api-key": http.headers.get("x-api-key", "")}
        )
        wait_until(lambda: model_status(http)["requests"])
        yield
    wait_until(lambda: model_status(http)["requests"] == 0)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_hang_up_stops_the_work(server, http, route, stream):
    logged = len(server.log())
    with unread_request(http, route, body_for(route, endless(stream=stream))):
        pass
    wait_until(lambda: f"POST {route} hung up" in server.log()[logged:])
    assert model_status(http)["requests"] == 0


def test_a_client_that_stops_reading_holds_up_nobody(http):
    with unread_request(http, CHAT, endless(stream=True, n=2, top_logprobs=20)):
        reply = http.post(CHAT, json=chat(max_tokens=30, logit_bias=NO_END)).json()
        assert reply["usage"]["completion_tokens"] == 30


def test_requests_at_once_all_finish_whole(client):
    def story(number):
        body = chat(f"Story {number}", model="parrot-chat", max_tokens=50, stream=True)
        return "".join(
            c.choices[0].delta.content or "" for c in client.chat.completions.create(**body)
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(story, range(8))) == [STORY] * 8


@pytest.mark.parametrize(
    ("route", "is_keep_alive"),
    [
        (CHAT, lambda frame: frame["choices"][0]["delta"] == {}),
        ("/v1/messages", lambda frame: frame == {"type": "ping"}),
        ("/v1/responses", lambda frame: frame["type"] == "response.in_progress"),
    ],
    ids=ROUTES,
)
def test_a_waiting_stream_gets_headers_and_events(strict_http, route, is_keep_alive):
    body = body_for(route, chat(stream=True)) | {"priority": 1}  # or it would overtake
    with (
        unread_request(strict_http, CHAT, endless()),
        strict_http.stream("POST", route, json=body) as waiting,
    ):
        sent = frames(waiting)
        for _ in range(2 if route == "/v1/responses" else 1):
            next(sent)  # the opening
        worker = psutil.Process(model_status(strict_http)["pid"])
        worker.suspend()  # or a fast machine would end the endless reply first
        try:
            assert is_keep_alive(next(sent))
        finally:
            worker.resume()


def test_a_full_queue_says_when_to_retry(strict_http):
    with unread_request(strict_http, CHAT, endless()):
        response = strict_http.post(CHAT, json=chat(n=2))
        assert refusal(response, 429)["type"] == "rate_limit_error"
        assert response.headers["retry-after"] == "1"
        wait_until(lambda: model_status(strict_http)["requests"] == 1)


def test_progress_is_reported_when_asked_for(http):
    body = chat("lantern " * 1500, stream=True, cache_prompt=False)
    assert not any("prompt_progress" in frame for frame in frames(http.post(CHAT, json=body)))
    sent = frames(http.post(CHAT, json=body | {"return_progress": True}))
    steps = [frame["prompt_progress"] for frame in sent if "prompt_progress" in frame]
    assert 0 <= steps[0]["processed"] < steps[-1]["processed"] <= steps[-1]["total"]
    assert set(steps[0]) == {"total", "cache", "processed", "time_ms"}


@pytest.mark.parametrize("route", ROUTES)
def test_a_workers_death_ends_the_stream_with_an_error(http, route):
    with http.stream("POST", route, json=body_for(route, endless(stream=True))) as response:
        os.kill(model_status(http)["pid"], signal.SIGKILL)
        *_, last = frames(response)
    assert last.get("response", last)["error"]["message"]
    assert http.post(CHAT, json=chat()).status_code == 200
