import math

import httpx
import pytest

from tests.real_models import cross_encoder, minilm
from tests.server.common import refusal, warnings_of
from tests.serving import serve
from tests.standins import CACHE

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is well known for its museums.",
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "The caf\N{LATIN SMALL LETTER E WITH ACUTE} opens at nine.",
    "People live by the river in Berlin. " * 100,
]
BODY = {"query": QUERY, "documents": DOCUMENTS}


@pytest.fixture(scope="module")
def http():
    with serve(cross_encoder(), minilm()) as server, httpx.Client(base_url=server.url) as client:
        client.timeout = 60
        yield client


def test_scores_are_those_of_transformers(http):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer  # slow to import

    where = {"cache_dir": CACHE / ".transformers"}
    model = AutoModelForSequenceClassification.from_pretrained(NAME, **where)
    tokenizer = AutoTokenizer.from_pretrained(NAME, **where)
    pairs = tokenizer([QUERY] * 4, DOCUMENTS, padding=True, truncation=True, return_tensors="pt")
    logits = model(**pairs).logits[:, 0].tolist()
    raw = http.post("/v1/rerank", json=BODY | {"raw_scores": True}).json()
    assert raw["usage"]["total_tokens"] == pairs["attention_mask"].sum()
    assert {r["index"]: r["relevance_score"] for r in raw["results"]} == pytest.approx(
        dict(enumerate(logits)), abs=0.03
    )
    best = http.post("/v1/rerank", json=BODY).json()["results"][0]
    assert best == {
        "index": 1,
        "relevance_score": pytest.approx(1 / (1 + math.exp(-logits[1])), abs=1e-3),
    }


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank", "/v1/reranking", "/reranking"])
def test_jinas_and_coheres_shape(http, route):
    documents = [{"text": text} for text in DOCUMENTS[:3]]
    fields = {"model": "rerank-v3.5", "documents": documents, "top_n": 2, "return_documents": True}
    results = http.post(route, json=BODY | fields).json()["results"]
    assert [(r["index"], r["document"]) for r in results] == [(i, documents[i]) for i in (1, 0)]


def test_teis_shape(http):
    body = {"query": QUERY, "texts": DOCUMENTS[:2], "return_text": True}
    results = http.post("/rerank", json=body).json()
    assert [(r["index"], r["text"]) for r in results] == [(i, DOCUMENTS[i]) for i in (1, 0)]
    assert 1 > results[0]["score"] > results[1]["score"] > 0


def test_long_empty_and_missing_documents(http):
    assert "1 of the pairs" in warnings_of(http.post("/rerank", json=BODY))
    assert (
        "documents[3]" in refusal(http.post("/rerank", json=BODY | {"truncate": False}))["message"]
    )
    assert http.post("/rerank", json=BODY | {"documents": []}).json()["results"] == []
    assert len(http.post("/rerank", json={"query": "", "documents": [""]}).json()["results"]) == 1
    assert refusal(http.post("/rerank", json={"query": QUERY}))["param"] == "documents"


def test_each_kind_of_model_has_its_own_route(http):
    assert http.post("/v1/embeddings", json={"input": "a"}).json()["model"] == minilm().stem
    wrong = http.post("/v1/embeddings", json={"input": "a", "model": cross_encoder().stem})
    assert "is a reranker" in refusal(wrong)["message"]
