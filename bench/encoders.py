"""Scenarios for a model with a projector, an embedding model and a reranker."""

import base64
import io
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import xxhash
from PIL import Image, ImageDraw

from bench.scenarios import Figures, Scenario, restart, warm
from bench.server import Message, Server, prose, say

CLIENTS = 16


def showing(colour: str, question: str) -> Message:
    image = Image.new("RGB", (1024, 768), "white")
    ImageDraw.Draw(image).ellipse((300, 170, 720, 590), colour)
    image.save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    return {"role": "user", "content": parts}


def photo(server: Server) -> Figures:
    """A picture, the next turn after a kill, and the same picture under another system prompt."""
    warm(server)
    cold = server.chat([question := showing("red", "Describe this picture.")], 32)
    restart(server)
    resumed = server.chat([question, say("assistant", cold.text), say("user", "Its colour?")], 8)
    edited = server.chat([say("system", "Be brief."), question], 8)
    return {
        "a new picture, first token, ms": 1000 * cold.first,
        "its next turn after a kill, first token, ms": 1000 * resumed.first,
        "after an edit before it, first token, ms": 1000 * edited.first,
        "a hash of the greedy text": xxhash.xxh32_intdigest(cold.text.strip().encode()) % 9973,
    }


def rate(server: Server, route: str, bodies: list[dict[str, Any]], clients: int = 1) -> float:
    def tokens(body: dict[str, Any]) -> int:
        reply = server.http.post(route, json=body).raise_for_status()
        return int(reply.json()["usage"]["prompt_tokens"])

    tokens(bodies[0])
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(tokens, bodies)) / (time.perf_counter() - began)


def embed(server: Server) -> Figures:
    route, short = "/v1/embeddings", [{"input": prose(12, seed)} for seed in range(160)]
    passages = [{"input": [prose(100 + 3 * seed, seed) for seed in range(64)]}]
    return {
        "embedding 64 passages, tokens/s": rate(server, route, passages),
        "embedding short texts one by one, tokens/s": rate(server, route, short),
        f"the same from {CLIENTS} clients, tokens/s": rate(server, route, short, CLIENTS),
    }


def rerank(server: Server) -> Figures:
    def body(documents: int, words: int) -> dict[str, Any]:
        texts = [prose(words + 3 * seed, seed) for seed in range(documents)]
        return {"query": prose(8, 0), "documents": texts}

    route, few = "/v1/rerank", [body(4, 40)] * 48
    return {
        "reranking 64 passages, tokens/s": rate(server, route, [body(64, 100)]),
        f"reranking 4 for each of {CLIENTS} clients, tokens/s": rate(server, route, few, CLIENTS),
    }


ENCODERS: dict[str, Scenario] = {each.__name__: each for each in (photo, embed, rerank)}
