"""Requests that wait for a model that is slow, busy or stuck."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil

from tests.real_models import minilm
from tests.server.common import CHAT, chat
from tests.serving import serve, wait_until
from tests.standins import standin

HELLO = [{"role": "user", "content": "Hello"}]
STREAMS = {
    "/v1/chat/completions": {"messages": HELLO, "max_tokens": 2},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 2},
    "/v1/messages": {"messages": HELLO, "max_tokens": 2},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 2},
    "/completion": {"prompt": "Hello", "n_predict": 2},
    "/api/chat": {"messages": HELLO, "options": {"num_predict": 2}},
}


def status_of(server):
    return httpx.get(f"{server.url}/health").json()["status"]


def test_streams_outlast_their_clients_timeout_and_health_tells_of_a_stuck_worker():
    with serve(standin("tiny-dense"), args=["--threads", "1", "--context", "256"]) as server:
        server.client.chat.completions.create(model="", messages=HELLO, max_tokens=1)
        (worker,) = server.workers()
        worker.suspend()

        def last_frame(path, body):
            body |= {"stream": True, "model": "tiny-dense"}
            text = httpx.post(server.url + path, json=body).text  # which waits 5 s for each read
            frames = [line.removeprefix("data: ") for line in text.splitlines() if "{" in line]
            return json.loads(frames[-1])

        with ThreadPoolExecutor(8) as clients:
            ends = [clients.submit(last_frame, *each) for each in STREAMS.items()]
            refused = clients.submit(last_frame, "/v1/completions", {"prompt": "a " * 900})
            wait_until(lambda: status_of(server) == "stuck", 20)
            worker.resume()
        assert [end.result().get("error") for end in ends] == [None] * len(ends)
        assert ends[-1].result()["done"]
        assert refused.result()["error"]["code"] == "context_length_exceeded"
        wait_until(lambda: status_of(server) == "ok")


def test_abandoned_embeddings_stop_and_hold_up_no_route():
    with serve(minilm(), args=["--threads", "1"]) as server, httpx.Client(timeout=30) as http:
        url = f"{server.url}/v1/embeddings"
        http.post(url, json={"input": "river"}).raise_for_status()
        (worker,) = server.workers()

        def abandon(texts):
            with suppress(httpx.ReadTimeout):
                http.post(url, json={"input": ["river stone " * 100] * texts}, timeout=3)

        with ThreadPoolExecutor(46) as clients:
            worker.suspend()
            clients.map(abandon, [2048, *[40] * 45])
            model = f"{server.url}/v1/models/{minilm().stem}"
            wait_until(lambda: http.get(model).json()["requests"] == 46, 3)
            worker.resume()
            assert len(http.post(url, json={"input": "river"}).json()["data"]) == 1
        wait_until(lambda: not http.get(model).json()["requests"], 5)
        wait_until(lambda: psutil.Process(worker.pid).cpu_percent(0.3) < 5, 5)


def test_a_large_request_does_not_cancel_the_next_on_its_connection(server):
    with httpx.Client(base_url=server.url, timeout=20) as http:
        for size in range(66_000, 400_000, 17_000):  # past where the server pauses reading
            http.post("/apply-template", json=chat(padding="a" * size)).raise_for_status()
            http.post(CHAT, json=chat(max_tokens=1)).raise_for_status()
