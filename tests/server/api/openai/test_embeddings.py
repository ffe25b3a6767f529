import json
from pathlib import Path

import numpy as np
import openai
import pytest

from tests.server.common import CHAT, chat, refusal, warnings_of

MODEL = "all-MiniLM-L6-v2-F16"
ROUTE = "/v1/embeddings"
VECTORS = json.loads((Path(__file__).parent / "samples/minilm.json").read_text())["vectors"]
TEXTS, EXPECTED = list(VECTORS), np.array(list(VECTORS.values()))


@pytest.mark.parametrize("encoding", ["float", openai.omit], ids=["float", "base64"])
def test_a_batch_matches_the_models_own_vectors(client, encoding):
    reply = client.embeddings.create(model=MODEL, input=TEXTS, encoding_format=encoding)
    assert [item.index for item in reply.data] == [0, 1, 2]
    np.testing.assert_allclose([item.embedding for item in reply.data], EXPECTED, atol=2e-3)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens > len(TEXTS)


def test_dimensions_cut_and_renormalise(client, http):
    vector = client.embeddings.create(model=MODEL, input=TEXTS[0], dimensions=64).data[0].embedding
    np.testing.assert_allclose(
        vector, EXPECTED[0, :64] / np.linalg.norm(EXPECTED[0, :64]), atol=5e-3
    )
    too_many = {"model": MODEL, "input": "a", "dimensions": 385}
    assert "384" in warnings_of(http.post(ROUTE, json=too_many))
    for odd in too_many, too_many | {"dimensions": 0, "encoding_format": ""}:
        assert len(http.post(ROUTE, json=odd).json()["data"][0]["embedding"]) == 384


@pytest.mark.parametrize("nothing", [None, "", []])
def test_ollamas_routes_embed_nothing_as_nothing(http, nothing):
    assert (
        http.post("/api/embed", json={"input": nothing, "model": MODEL}).json()["embeddings"] == []
    )
    assert http.post("/api/embeddings", json={"prompt": nothing, "model": MODEL}).json() == {
        "embedding": []
    }


@pytest.mark.parametrize("tokens", [[1, 2], [[1, 2], [3]]])
def test_token_ids_from_openais_library_are_refused_with_langchains_remedy(client, tokens):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model=MODEL, input=tokens)


def test_langchain_embeds_with_that_remedy(server):
    from langchain_openai import OpenAIEmbeddings  # slow to import

    embeddings = OpenAIEmbeddings(
        model=MODEL, base_url=f"{server.url}/v1", api_key="unused", check_embedding_ctx_length=False
    )
    np.testing.assert_allclose(embeddings.embed_documents(TEXTS), EXPECTED, atol=2e-3)


def test_an_overlong_input_is_refused(http):
    error = refusal(http.post(ROUTE, json={"model": MODEL, "input": "river " * 5000}))
    assert error["code"] == "context_length_exceeded"


def test_embedding_leaves_the_chat_model_loaded(http):
    http.post(CHAT, json=chat())
    pid = http.get("/v1/models/tiny-dense").json()["pid"]
    http.post(ROUTE, json={"model": MODEL, "input": "a"}).raise_for_status()
    assert http.get("/v1/models/tiny-dense").json()["pid"] == pid is not None


def test_a_model_of_the_wrong_kind_is_named_for_what_it_is(http):
    assert "embedding" in refusal(http.post(CHAT, json=chat(model=MODEL)))["message"]


def test_a_long_text_is_cut_on_request_and_the_refusal_says_how(http):
    body = {"model": MODEL, "input": "river " * 600}
    assert "truncate: true" in refusal(http.post(ROUTE, json=body))["message"]
    reply = http.post(ROUTE, json=body | {"truncate": True}).json()
    fitting = http.post(ROUTE, json=body | {"input": "river " * 510}).json()
    assert reply["data"] == fitting["data"]
    assert reply["warnings"] == ["1 of the inputs were cut to 512 tokens."]


def test_the_models_own_token_ids_give_the_texts_vector(http):
    ids = http.post("/tokenize", json={"model": MODEL, "content": "A river.", "add_special": True})
    body = {"model": MODEL, "input": ["A river.", ids.json()["tokens"]]}
    text, tokens = http.post(ROUTE, json=body).json()["data"]
    assert tokens["embedding"] == pytest.approx(text["embedding"], abs=1e-4)
