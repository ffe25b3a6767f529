from dataclasses import replace

import pytest

from keepwarm import Media, Message, ModelError, ModelSettings, Request, gather
from tests.companions import adapter, low_rank, merged, picture, seeing
from tests.engine.sessions.logits import TOLERANCE, assert_same_logits, distance, user, with_logits
from tests.standins import standin

REQUEST = with_logits(Request(messages=[user(60, 1)], max_tokens=8))
SCALES = [[(0, 1)], [(0, 0.5)], [(1, 1)], [(0, 1), (1, -0.5)], [(0, 0)]]


def two_adapters(model, folder):
    factors = [low_rank(model, seed) for seed in (1, 2)]
    return factors, [str(adapter(model, f, folder / f"{n}.gguf")) for n, f in enumerate(factors)]


def test_adapters_give_what_merged_weights_give(start_engine, tiny, tmp_path):
    factors, (first, second) = two_adapters(tiny, tmp_path)
    engine = start_engine(tiny, defaults={"adapters": [first, f"{second}:-0.5"]})
    adapted, bare = (engine.generate(replace(REQUEST, lora=lora)) for lora in ([], [(0, 0)]))
    whole = merged(tiny, tmp_path / "merged.gguf", (factors[0], 1), (factors[1], -0.5))
    expected = start_engine(whole).generate(REQUEST)
    assert distance(adapted, expected) < TOLERANCE < distance(bare, expected) / 5
    assert adapted.message == expected.message
    without = start_engine(tiny).generate(REQUEST)
    assert distance(bare, without) < TOLERANCE
    assert without.finished.statistics.cached_tokens > 60


def test_each_set_has_its_own_session_and_they_run_together(start_engine, tiny, tmp_path):
    own = {"adapters": two_adapters(tiny, tmp_path)[1], "parallel": 5}
    engine, requests = start_engine(tiny, defaults=own), [replace(REQUEST, lora=s) for s in SCALES]
    together = list(map(gather, [engine.stream(request) for request in requests]))
    assert [reply.finished.statistics.cached_tokens for reply in together] == [0] * 5
    assert len(engine.sessions()) == 5
    engine = start_engine(tiny, defaults=own)
    for request, reply in zip(requests, together, strict=True):
        again = assert_same_logits(engine, request)
        assert again.finished.statistics.cached_tokens > 60
        assert distance(again, reply) < TOLERANCE
        assert again.message == reply.message


def test_an_adapter_is_known_by_its_bytes(start_engine, tmp_path):
    model, request = standin("tiny-dense"), replace(REQUEST, messages=(), prompt="a b c d e f g")

    def cached(seed, name):
        file = adapter(model, low_rank(model, seed), tmp_path / name)
        engine = start_engine(model, defaults={"adapters": [str(file)]})
        return assert_same_logits(engine, request).finished.statistics.cached_tokens

    assert [cached(1, "a.gguf"), cached(2, "a.gguf"), cached(1, "b.gguf")] == [0, 0, 6]


def test_an_image_is_encoded_once_for_all_adapters(start_engine, tmp_path):
    model, question = seeing("tiny-hybrid"), Message("user", "See.", media=[Media(picture(1))])
    engine = start_engine(model, defaults={"adapters": two_adapters(model, tmp_path)[1]})
    counts = []
    for scales in SCALES[:3]:
        request = replace(REQUEST, messages=[question], lora=scales)
        counts.append(assert_same_logits(engine, request).finished.statistics)
        engine.disk_usage()  # It waits for the embeddings, which are written after the reply.
    assert [(c.cached_tokens, c.encoded_tokens) for c in counts] == [(0, 60), (0, 0), (0, 0)]


def test_an_adapter_of_another_model(start_engine, tmp_path):
    other, dense = two_adapters(standin("tiny-swa"), tmp_path)[1][:1], standin("tiny-dense")
    reply = start_engine(dense, defaults={"adapters": other}).generate(
        replace(REQUEST, lora=[(0, 1)])
    )
    assert "has 0 adapters" in reply.started.warnings[0]
    for named, words in (other, "does not fit this model"), (["nowhere"], "adapter of tiny-dense"):
        engine = start_engine(dense, model={"tiny-dense": ModelSettings(adapters=named)})
        with pytest.raises(ModelError, match=words):
            engine.generate(REQUEST)
