import subprocess
import sys
from contextlib import ExitStack

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.common import CHAT, NO_END, chat, endless, frames, user
from tests.serving import wait_until
from tests.standins import ROOT

MODEL = "tiny-dense"
MANUAL = (ROOT / "docs/reference/api.md").read_text()


class Scrape:
    def __init__(self, http):
        text = http.get("/metrics").raise_for_status().text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def sum(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"keepwarm_{name}" and labels.items() <= sample.labels.items()
        )


def growth(http):
    before = Scrape(http)
    return lambda name, **labels: Scrape(http).sum(name, **labels) - before.sum(name, **labels)


def body_for(route, text):
    return {"model": MODEL, "logit_bias": NO_END} | {
        CHAT: {"messages": [user(text)], "max_tokens": 5},
        "/v1/completions": {"prompt": text, "max_tokens": 5},
        "/v1/responses": {"input": text, "max_output_tokens": 5},
        "/v1/messages": {"messages": [user(text)], "max_tokens": 5},
    }[route]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", [CHAT, "/v1/completions", "/v1/responses", "/v1/messages"])
def test_every_api_is_counted(http, route, stream):
    body = body_for(route, f"Count {route} {stream}.")
    timings = http.post(route, json=body).json()["timings"]
    grew = growth(http)
    http.post(route, json=body | {"stream": stream}).raise_for_status()

    assert wait_until(lambda: grew("http_requests_total", route=route, status="200")) == 1
    assert grew("replies_total", model=MODEL, reason="length") == 1
    assert grew("cached_tokens_total", model=MODEL) == timings["cache_n"] + timings["prompt_n"] - 1
    assert grew("prefill_tokens_total", model=MODEL) == 1
    assert (grew("completion_tokens_total"), grew("decode_tokens_total")) == (5, 4)
    assert grew("first_token_seconds_count") == grew("first_token_seconds_bucket", le="600.0") == 1
    whole = grew("http_request_seconds_sum", route=route)
    assert 0 < grew("prefill_seconds_total") < grew("first_token_seconds_sum") < whole
    assert 0 < grew("decode_seconds_total") < whole


def test_hits_are_counted_by_source_and_models_as_they_come_and_go(http):
    http.delete("/v1/sessions")
    grew, body = growth(http), chat("Remember the lighthouse. " * 20)
    cached = [http.post(CHAT, json=body).json()["timings"]["cache_n"] for _ in range(2)]
    assert Scrape(http).sum("model_ready", model=MODEL, backend="cpu") == 1
    http.post(f"/v1/models/{MODEL}/unload").raise_for_status()
    assert Scrape(http).sum("model_ready", model=MODEL) == 0
    cached.append(http.post(CHAT, json=body).json()["timings"]["cache_n"])

    for source, tokens in zip(("none", "memory", "disk"), cached, strict=True):
        assert grew("cache_lookups_total", source=source) == 1
        assert grew("cached_tokens_total", source=source) == tokens
    assert grew("saved_tokens") == sum(cached)
    assert grew("disk_written_bytes_total") > 0
    assert Scrape(http).sum("disk_used_bytes") == http.get("/v1/sessions").json()["disk"]["used"]


def test_embeddings_are_counted(http):
    grew = growth(http)
    reply = http.post("/v1/embeddings", json={"input": ["A fox.", "A hen."]}).json()
    assert grew("embedding_tokens_total", model=reply["model"]) == reply["usage"]["total_tokens"]


def test_the_queue_shows_what_runs_and_what_waits(strict_http):
    def queue():
        now = Scrape(strict_http)
        return now.sum("requests_running"), now.sum("requests_waiting")

    wait_until(lambda: queue() == (0, 0))
    pid = strict_http.post(f"/v1/models/{MODEL}/load").json()["pid"]
    grew = growth(strict_http)
    with ExitStack() as held:
        for priority, text in enumerate(["First", "Second"]):  # an equal would overtake
            body = endless(text, stream=True, priority=priority)
            held.enter_context(strict_http.stream("POST", CHAT, json=body))
        wait_until(lambda: queue() == (1, 1))
    wait_until(lambda: grew("http_requests_total", route=CHAT, status="499") == 2)
    assert (queue(), grew("replies_total", reason="cancelled")) == ((0, 0), 2)

    with strict_http.stream("POST", CHAT, json=endless(stream=True)) as response:
        psutil.Process(pid).kill()
        assert "error" in list(frames(response))[-1]
    assert grew("replies_total", reason="error") == 1


def test_no_label_holds_a_clients_text(http):
    grew = growth(http)
    http.get("/made-up")
    http.get("/v1/models/made-up")
    http.get("/v1/sessions/made-up")
    http.post(CHAT, json=chat(model="made-up"))
    http.request("PROPFIND", CHAT)
    assert "made-up" not in (text := http.get("/metrics").text)
    assert "PROPFIND" not in text
    for route in "/v1/models/{name}", "/v1/sessions/{session_id}", CHAT:
        assert grew("http_requests_total", route=route, status="404") == 1
    assert grew("http_requests_total", method="other") == 1


def test_a_scrape_needs_the_key(strict_server):
    assert httpx.get(f"{strict_server.url}/metrics").status_code == 401


def test_the_manual_names_every_metric(http):
    names = [family.name.removeprefix("keepwarm_") for family in Scrape(http).families]
    assert [name for name in names if f"`{name}" not in MANUAL] == []


def test_no_series_has_a_created_twin(http):
    http.get("/health")
    assert "_created" not in http.get("/metrics").text


def test_importing_prometheus_does_not_delay_the_start_of_a_models_load():
    module = "keepwarm.server.cli.commands.serve.serving"
    script = f"import sys, {module}; sys.exit('prometheus_client' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_stranger_cannot_watch_how_much_of_a_guess_is_written(http, stranger):
    assert "keepwarm_disk_written_bytes_total" in http.get("/metrics").text
    shown = stranger.get("/metrics").text
    assert "keepwarm_saved_tokens" in shown
    assert "keepwarm_disk_" not in shown
