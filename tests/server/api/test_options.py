"""Samplers and options, as llama-server's and vLLM's clients send them."""

import json
import re

import pytest

from tests.server.common import CHAT, STORY, THOUGHT, chat, prompt_of, refusal, user, warnings_of
from tests.serving import serve
from tests.standins import standin

END_OF_TURN = 151645
WIDE = {"seed": 7, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 24}


def message(http, **fields):
    return http.post(CHAT, json=chat(**fields)).raise_for_status().json()["choices"][0]["message"]


@pytest.mark.parametrize(
    "sampler",
    [
        {"xtc_probability": 1, "xtc_threshold": 0.001},
        {"mirostat": 1, "mirostat_tau": 1},
        {"mirostat": 2, "mirostat_tau": 1},
        {"dynatemp_range": 1},
        {"top_n_sigma": 0.1},
        {"adaptive_target": 0.5},
    ],
    ids=str,
)
def test_a_sampler_changes_the_reply_and_keeps_to_the_seed(http, sampler):
    assert (
        message(http, **WIDE)
        != message(http, **WIDE, **sampler)
        == message(http, **WIDE, **sampler)
    )


def test_only_the_listed_samplers_run(http):
    greedy = WIDE | {"top_k": 1}
    assert message(http, **greedy) == message(http, **greedy, samplers="kt")
    assert message(http, **WIDE) == message(http, **greedy, samplers=["temperature"])
    assert "tfs_z" in warnings_of(http.post(CHAT, json=chat(samplers=["tfs_z", "top_k"])))


def test_dry_breaks_a_loop(http):
    stuck = {"temperature": 0, "logit_bias": {" river": 40}, "max_tokens": 40}
    assert message(http, **stuck)["content"] == " river" * 40
    dry = {"dry_multiplier": 5, "dry_sequence_breakers": '["\\n"]'}
    assert " river" * 20 not in message(http, **stuck, **dry)["content"]


@pytest.mark.parametrize(
    ("fields", "tokens"), [({}, 1), ({"min_tokens": 5}, 6), ({"ignore_eos": True}, 12)]
)
def test_the_end_of_a_reply_can_be_put_off(http, fields, tokens):
    body = chat(logit_bias=[[END_OF_TURN, 100]], max_tokens=12, **fields)
    assert http.post(CHAT, json=body).json()["usage"]["completion_tokens"] == tokens


def test_a_stop_token_ends_the_reply(http):
    (river,) = http.post("/tokenize", json={"content": " river", "model": "tiny-dense"}).json()[
        "tokens"
    ]
    assert message(http, logit_bias={river: 100}, stop_token_ids=[river])["content"] == ""


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_choice": ["a.b", "c|d"]}, r"a\.b|c\|d"),
        ({"guided_regex": r"\d{3}"}, r"\d{3}"),
        ({"structured_outputs": {"regex": "x+y"}, "logit_bias": {"y": 50}}, "x+y"),
        ({"guided_json": json.dumps({"const": "it"})}, r'\s*"it"\s*'),
        ({"guided_grammar": 'root ::= "ok"'}, "ok"),
    ],
)
def test_guided_output(http, fields, pattern):
    assert re.fullmatch(pattern, message(http, max_tokens=40, **fields)["content"])


@pytest.mark.parametrize(
    ("on", "off"),
    [
        ({"think": True}, {"think": False}),
        ({"enable_thinking": True}, {"enable_thinking": False}),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 99}},
            {"thinking": {"type": "disabled"}},
        ),
        ({"reasoning": {"effort": "high"}}, {"reasoning": {"enabled": False}}),
    ],
)
def test_every_spelling_of_thinking(http, on, off):
    assert prompt_of(http, model="tiny-hybrid", **on).endswith("<think>\n")
    assert prompt_of(http, model="tiny-hybrid", **off).endswith("</think>\n\n")


def test_reasoning_can_stay_in_the_content(http):
    said = message(http, model="parrot-chat", max_tokens=50, reasoning_format="none")
    assert said == {"role": "assistant", "content": f"<think>\n{THOUGHT}\n</think>\n\n{STORY}"}


def test_what_is_left_out_is_in_every_reply_and_once_in_the_log(http, server):
    for _ in range(2):
        assert "verbosity" in warnings_of(http.post(CHAT, json=chat(verbosity="low")))
    assert server.log().count("'verbosity'") == 1
    assert "warnings" not in http.post(CHAT, json=chat(adaptive_target=-0.01)).json()


def test_a_hosted_models_name_gets_the_default_and_a_misspelling_does_not(http):
    response = http.post(CHAT, json=chat(model="gpt-3.5-turbo"))
    assert "gpt-3.5-turbo" in warnings_of(response)
    assert response.json()["model"] == "parrot-chat"
    for name in "tiny-dence", "gpt-oss-20b":
        assert refusal(http.post(CHAT, json=chat(model=name)), 404)["code"] == "model_not_found"


def test_any_name_gets_the_only_model(strict_http, http):
    assert "llama3" in warnings_of(strict_http.post(CHAT, json=chat(model="llama3")))
    assert "nomic" in warnings_of(
        http.post("/v1/embeddings", json={"model": "nomic", "input": "a"})
    )


def test_the_settings_for_a_system_prompt_a_limit_and_truncation():
    args = ["--system", "Be brief.", "--max-tokens", 20, "--truncate", "--context", 2048]
    with serve(standin("tiny-dense"), args=args) as server, server.client._client as http:
        http.base_url = server.url
        assert "system\nBe brief.<" in prompt_of(http)
        own = [{"role": "system", "content": "Own."}, user("Hi")]
        assert "Be brief." not in prompt_of(http, messages=own)
        raw = http.post("/v1/completions", json={"prompt": "A", "ignore_eos": True})
        assert raw.json()["usage"]["completion_tokens"] == 20

        turns = [{"role": role, "content": "stone " * 120} for role in ["user", "assistant"] * 8]
        reply = http.post(CHAT, json=chat(messages=turns[:-1], max_tokens=12)).json()
        assert reply["usage"]["prompt_tokens"] > 1900
        assert "dropped_messages" not in reply


def test_probabilities_after_sampling_are_those_of_the_tokens_that_were_left(http):
    body = {"model": "tiny-dense", "prompt": "Once", "n_predict": 3, "n_probs": 9, "top_k": 2}
    body |= {"post_sampling_probs": True, "top_p": 1, "min_p": 0}
    for token in http.post("/completion", json=body).json()["completion_probabilities"]:
        assert len(token["top_probs"]) == 2
        assert sum(each["prob"] for each in token["top_probs"]) == pytest.approx(1)


def test_verbose_gives_the_prompt(http):
    assert http.post(CHAT, json=chat(verbose=True)).json()["__verbose"]["prompt"] == prompt_of(http)


@pytest.mark.parametrize(
    ("odd", "nearest"),
    [
        ({"temperature": -1}, {"temperature": 0}),
        ({"top_p": 1.5, "min_p": -1, "typical_p": 2}, {"top_p": 1, "min_p": 0, "typical_p": 1}),
        ({"top_p": -1}, {"top_p": 0}),
        ({"mirostat": 3}, {"mirostat": 2}),
        ({"n": 0, "n_probs": -1, "min_tokens": -1}, {}),
        ({"logit_bias": {"999999999": 1, "-1": 1}}, {}),
    ],
)
def test_a_number_out_of_range_is_taken_as_the_nearest_with_a_warning(http, odd, nearest):
    reply = http.post(CHAT, json=chat(**WIDE | odd)).json()
    assert reply["choices"][0]["message"] == message(http, **WIDE | nearest)
    assert all(name in " ".join(reply["warnings"]) for name in odd)


@pytest.mark.parametrize(
    ("odd", "clean"),
    [
        ({"top_k": -7, "repeat_penalty": -1}, {}),
        ({"top_k": 2**40}, {"top_k": 10**6}),
        ({"top_k": 2.5, "seed": 7.5}, {"top_k": 2}),
        ({"tool_choice": "", "reasoning_format": "", "response_format": {"type": ""}}, {}),
        ({"stop": [None, ""], "tools": [], "response_format": ""}, {}),
    ],
)
def test_a_field_that_means_nothing_changes_nothing(http, odd, clean):
    assert message(http, **WIDE | odd) == message(http, **WIDE | clean)


@pytest.mark.parametrize("route", [CHAT, "/v1/completions", "/v1/messages", "/v1/responses"])
def test_a_negative_token_limit_is_none(http, route):
    body = chat(max_tokens=-2, logit_bias=[[END_OF_TURN, 100]], min_tokens=20)
    body |= {"input": body.pop("messages")} if "responses" in route else {"prompt": "Hello"}
    assert http.post(route, json=body).json()["timings"]["predicted_n"] >= 20
