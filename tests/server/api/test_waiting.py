"""Requests that wait for a model that is slow, busy or stuck."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection

import httpx

from keepwarm.server.api.common import waiting
from tests.real_models import minilm
from tests.server.common import CHAT, chat
from tests.serving import serve, wait_until
from tests.standins import standin

HELLO = [{"role": "user", "content": "Hello"}]
TEXT = "river stone " * 100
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


def test_waiting_streams_are_kept_alive_and_health_tells_of_a_stuck_worker():
    assert max(waiting.PATIENCE, waiting.KEEP_ALIVE_SECONDS) < httpx.Client().timeout.read
    with serve(standin("tiny-dense"), args=["--threads", "1", "--context", "256"]) as server:
        server.client.chat.completions.create(model="", messages=HELLO, max_tokens=1)
        (worker,) = server.workers()
        worker.suspend()
        kept_alive = []

        def last_frame(path, body):
            body |= {"stream": True, "model": "tiny-dense"}
            with httpx.stream("POST", server.url + path, json=body, timeout=60) as response:
                chunks = response.iter_text()
                kept_alive.append(next(chunks) + next(chunks))
                text = "".join(chunks)
            frames = [line.removeprefix("data: ") for line in text.splitlines() if "{" in line]
            return json.loads(frames[-1])

        with ThreadPoolExecutor(8) as clients:
            ends = [clients.submit(last_frame, *each) for each in STREAMS.items()]
            refused = clients.submit(last_frame, "/v1/completions", {"prompt": "a " * 900})
            wait_until(lambda: len(kept_alive) == len(ends) + 1 and status_of(server) == "stuck")
            worker.resume()
        assert [end.result().get("error") for end in ends] == [None] * len(ends)
        assert ends[-1].result()["done"]
        assert refused.result()["error"]["code"] == "context_length_exceeded"
        wait_until(lambda: status_of(server) == "ok")


def test_abandoned_embeddings_stop_and_hold_up_no_route():
    with serve(minilm(), args=["--threads", "1"]) as server, httpx.Client(timeout=60) as http:
        url, model = f"{server.url}/v1/embeddings", f"{server.url}/v1/models/{minilm().stem}"
        http.post(url, json={"input": "river"}).raise_for_status()
        (worker,) = server.workers()

        def cost_of(texts):
            """The worker's processor time until they are embedded, whatever else it does."""
            before = sum(worker.cpu_times()[:2])
            assert len(http.post(url, json={"input": [TEXT] * texts}).json()["data"]) == texts
            return sum(worker.cpu_times()[:2]) - before

        alone = cost_of(8)
        with ExitStack() as hang_ups:
            worker.suspend()
            for texts in 2048, *[40] * 45:
                connection = HTTPConnection(server.url.removeprefix("http://"))
                hang_ups.callback(connection.close)
                connection.request("POST", "/v1/embeddings", json.dumps({"input": [TEXT] * texts}))
            wait_until(lambda: http.get(model).json()["requests"] == 46)
            worker.resume()
            assert len(http.post(url, json={"input": "river"}).json()["data"]) == 1
        wait_until(lambda: not http.get(model).json()["requests"])
        # With more texts than most of those, this would wait for them if they were still there.
        assert cost_of(48) < 5 * (48 / 8) * alone


def test_a_large_request_does_not_cancel_the_next_on_its_connection(server):
    with httpx.Client(base_url=server.url, timeout=60) as http:
        for size in range(66_000, 400_000, 17_000):  # past where the server pauses reading
            http.post("/apply-template", json=chat(padding="a" * size)).raise_for_status()
            http.post(CHAT, json=chat(max_tokens=1)).raise_for_status()
