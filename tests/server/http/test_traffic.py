"""What a router relies on: readiness, draining, and responses that any replica can continue."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import openai
import psutil
import pytest

from keepwarm.server.http.traffic import Traffic
from tests.serving import serve, wait_until
from tests.standins import standin


def test_only_the_first_load_and_a_stuck_model_make_it_unready():
    def is_ready(state, stuck=False):
        return traffic.is_ready([SimpleNamespace(state=state, stuck=stuck)])

    traffic = Traffic()
    states = [is_ready("weights"), is_ready("ready"), is_ready("weights"), is_ready("ready", True)]
    assert states == [False, True, True, False]


def test_sigterm_finishes_a_response_which_another_replica_then_continues(tmp_path):
    model, args = standin("tiny-dense"), ["--threads", "1", "--shared-store", tmp_path]
    with serve(model, args=[*args, "--drain", "60s"]) as one, ThreadPoolExecutor(1) as client:
        http = httpx.Client(base_url=one.url, trust_env=False)
        wait_until(lambda: http.get("/health/ready").is_success)
        (worker,) = one.workers()
        worker.suspend()
        asked = {"model": model.stem, "input": "Tell me of foxes. " * 20, "max_output_tokens": 16}
        responding = client.submit(one.client.responses.create, **asked)
        wait_until(lambda: http.get("/v1/models").json()["data"][0]["requests"])

        one.process.send_signal(signal.SIGTERM)
        wait_until(lambda: http.get("/health/ready").status_code == 503)
        assert http.get("/health").raise_for_status().json()["status"] == "draining"
        with pytest.raises(openai.InternalServerError, match="stopping"):
            one.client.responses.create(**asked)
        worker.resume()
        first = responding.result()
        assert one.process.wait(60) == 0

    with serve(model, args=args) as other:
        asked |= {"input": "And then?", "previous_response_id": first.id}
        second = other.client.responses.create(**asked)
        assert second.cache["source"] == "shared"
        assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
        metrics = httpx.get(f"{other.url}/metrics", trust_env=False).text
        assert "keepwarm_shared_up 1.0" in metrics
        assert "keepwarm_shared_fetched_bytes" not in metrics
        assert "keepwarm_shared_fetched_bytes" in other.as_owner().get("/metrics").text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals a thread by its id")
def test_sigterm_stops_the_server_whichever_thread_it_reaches():
    with serve(standin("tiny-dense"), args=["--threads", "1"]) as server:
        httpx.get(f"{server.url}/health", trust_env=False).raise_for_status()
        _, other, *_ = psutil.Process(server.process.pid).threads()
        os.kill(other.id, signal.SIGTERM)
        assert server.process.wait(60) == 0
