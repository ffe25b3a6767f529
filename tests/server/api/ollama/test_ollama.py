"""Ollama's API, through its own client."""

import json

import ollama
import pytest

from tests.engine.models.mock_hub import MockHub
from tests.server.common import CONTEXT, LYON, ONE_VALUE, STORY, THOUGHT, WEATHER, user
from tests.serving import serve, wait_until
from tests.standins import standin

MINILM = "all-MiniLM-L6-v2-F16"


@pytest.fixture
def client(server):
    return ollama.Client(server.url)


def test_a_chat_is_the_same_whole_and_streamed(client):
    whole = client.chat("parrot-chat:latest", [user("A tale?")], think=True)
    *parts, last = client.chat("parrot-chat", [user("A tale?")], stream=True)
    assert (whole.message.content, whole.message.thinking.strip()) == (STORY, THOUGHT)
    assert "".join(part.message.content for part in parts) == STORY
    assert (last.done, last.done_reason, last.eval_count) == (True, "stop", whole.eval_count)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(client, http, stream):
    tools, history = [{"type": "function", "function": WEATHER}], [user("Weather?")]
    reply = client.chat("parrot-tools", history, tools=tools, stream=stream)
    (called,) = [r.message for r in (reply if stream else [reply]) if r.message.tool_calls]
    assert [(c.function.name, c.function.arguments) for c in called.tool_calls] == [
        ("get_weather", LYON)
    ]
    history += [
        called.model_dump(exclude_none=True),
        {"role": "tool", "tool_name": "get_weather", "content": "Sunny"},
    ]
    asked = {"model": "parrot-tools", "tools": tools, "stream": False}
    first, second = (
        http.post("/api/chat", json=asked | {"messages": m}) for m in (history[:1], history)
    )
    assert second.json()["timings"]["cache_n"] >= first.json()["prompt_eval_count"]


def test_format_and_options(client):
    typed = client.chat("tiny-dense", [user("Well?")], format=ONE_VALUE)
    assert json.loads(typed.message.content) == {"answer": "forty-two"}
    options = {"num_predict": 3, "seed": 5, "temperature": 1, "num_thread": 2}
    first, second = (client.generate("tiny-dense", "Once", raw=True, options=options) for _ in "ab")
    assert (first.response, first.eval_count, first.done_reason) == (second.response, 3, "length")


def test_generate_goes_on_from_its_context(client):
    first = client.generate("parrot-chat", "A tale? \N{FOX FACE}", system="Be brief.")
    second = client.generate("parrot-chat", "More.", system="Be brief.", context=first.context)
    history = [{"role": "system", "content": "Be brief."}, user("A tale? \N{FOX FACE}")]
    history += [{"role": "assistant", "content": first.response}, user("More.")]
    assert second.prompt_eval_count == client.chat("parrot-chat", history).prompt_eval_count


def test_embeddings(client):
    several = client.embed(MINILM, ["A river.", "river " * 600]).embeddings
    assert client.embeddings(MINILM, "A river.").embedding == pytest.approx(several[0], abs=1e-4)
    with pytest.raises(ollama.ResponseError, match="512 tokens"):
        client.embed(MINILM, "river " * 600, truncate=False)


def test_models_are_listed_and_shown(client, http):
    assert {"tiny-dense", "all-minilm:22m"} <= {model.model for model in client.list().models}
    shown = client.show("parrot-chat")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert shown.modelinfo["qwen2.context_length"] == CONTEXT
    assert client.show(MINILM).capabilities == ["embedding"]
    assert http.get("/api/version").json()["version"]
    with pytest.raises(ollama.ResponseError, match="tiny-dense") as missing:
        client.chat("tiny-dence", [user("Hi")])
    assert missing.value.status_code == 404


def test_a_model_is_pulled_kept_and_deleted(monkeypatch, tmp_path):
    hub, name = MockHub(), "hf.co/org/repo:Q8_0"
    hub.repositories["org/repo"] = {"small-Q8_0.gguf": standin("parrot-chat").read_bytes()}
    with hub.running():
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        with serve(standin("tiny-dense"), args=["--models", tmp_path]) as server:
            client = ollama.Client(server.url)

            def loaded():
                return name in [model.model for model in client.ps().models]

            assert list(client.pull(name, stream=True))[-1].status == "success"
            assert (client.generate(name).done_reason, loaded()) == ("load", True)
            assert client.chat(name, [user("Hi")], keep_alive="1s").message.content == STORY
            wait_until(lambda: not loaded())

            for kept, error in ("tiny-dense", "not in a models folder"), ("small", "no model"):
                with pytest.raises(ollama.ResponseError, match=error):
                    client.delete(kept)
            assert client.delete(name).status == "success"
            assert not list(tmp_path.rglob("*.gguf"))
            with pytest.raises(ollama.ResponseError, match="ORG/REPO"):
                client.pull("falcon")
            with pytest.raises(ollama.ResponseError, match=r"Llama-3.2-3B.*404"):
                client.pull("llama3.2")
