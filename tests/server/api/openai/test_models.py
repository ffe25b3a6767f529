import openai
import pytest

from tests.server.common import CONTEXT, chat, refusal


def test_models_are_listed_with_their_header_and_context(client):
    listed = {model.id: model for model in client.models.list()}
    assert {"tiny-dense", "parrot-chat", "all-MiniLM-L6-v2-F16"} <= set(listed)
    model = client.models.retrieve("tiny-dense")
    assert (model.kind, model.architecture, model.quantization) == ("chat", "qwen2", "F16")
    assert (model.context, model.trained_context) == (CONTEXT, 32768)


def test_an_unknown_model_is_not_found(client):
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("org/absent")
    with pytest.raises(openai.NotFoundError, match="tiny-dense") as refused:
        client.chat.completions.create(**chat(model="absent"))
    assert refused.value.code == "model_not_found"


def test_the_only_model_needs_no_name(strict_http):
    reply = strict_http.post("/v1/chat/completions", json=chat(model=None)).json()
    assert reply["model"] == "tiny-dense"


def test_health_follows_a_load_and_an_unload(http):
    def loaded():
        return {model["id"]: model for model in http.get("/health").json()["models"]}

    assert http.post("/v1/models/parrot-chat/unload").json()["state"] == "unloaded"
    assert "parrot-chat" not in loaded()
    assert http.post("/v1/models/parrot-chat/load").json()["state"] == "ready"
    assert loaded()["parrot-chat"] == {
        "id": "parrot-chat",
        "state": "ready",
        "progress": 1.0,
        "stuck": False,
    }


def test_the_model_that_needs_no_name_is_marked(http):
    marked = [model["id"] for model in http.get("/v1/models").json()["data"] if model["default"]]
    assert marked == [http.post("/v1/chat/completions", json=chat(model=None)).json()["model"]]


@pytest.mark.parametrize("action", ["load", "unload"])
def test_only_a_known_model_is_loaded_or_unloaded(http, action):
    assert refusal(http.post(f"/v1/models/absent/{action}"), 404)["code"] == "model_not_found"
