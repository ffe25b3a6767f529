"""llama-server's own routes."""

import pytest

from tests.server.common import CONTEXT, frames, refusal

MODEL = {"model": "tiny-dense"}
GREEDY = MODEL | {"prompt": "Once upon", "n_predict": 6, "temperature": 0}
# What SillyTavern's text completion sends to llama.cpp with its default preset, less the idle rest.
SILLY_TAVERN = {
    "max_new_tokens": 6,
    "max_tokens": 6,
    "typical": 1,
    "rep_pen": 1.1,
    "repeat_penalty": 1.1,
    "repeat_last_n": 0,
    "mirostat": 0,
    "mirostat_mode": 0,
    "mirostat_tau": 5,
    "mirostat_eta": 0.1,
    "adaptive_target": -0.01,
    "adaptive_decay": 0.9,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_sequence_breakers": ["\n", ":"],
    "dry_penalty_last_n": 0,
    "xtc_probability": 0,
    "xtc_threshold": 0.1,
    "top_n_sigma": 0,
    "nsigma": 0,
    "min_keep": 0,
    "top_k": 0,
    "seed": -1,
    "grammar": "",
    "logit_bias": [],
    "stop": ["\nUser:"],
    "ignore_eos": False,
    "n_probs": 0,
    "samplers": [
        "penalties",
        "dry",
        "top_n_sigma",
        "top_k",
        "typ_p",
        "top_p",
        "min_p",
        "xtc",
        "temperature",
        "adaptive_p",
    ],
}


def test_a_completion_is_the_same_whole_streamed_and_through_v1(http):
    whole = http.post("/completion", json=GREEDY | {"return_tokens": True}).json()
    with http.stream(
        "POST", "/completion", json=GREEDY | {"stream": True, "n_probs": 3}
    ) as response:
        *chunks, last = frames(response)
    assert "".join(chunk["content"] for chunk in chunks) == whole["content"]
    assert (
        whole["content"] == http.post("/v1/completions", json=GREEDY).json()["choices"][0]["text"]
    )
    assert [p["id"] for c in chunks for p in c["completion_probabilities"]] == whole["tokens"]
    assert (last["stop"], last["stop_type"], last["tokens_predicted"]) == (True, "limit", 6)


def test_sillytaverns_defaults_run_without_a_warning(http):
    reply = http.post("/completion", json=GREEDY | SILLY_TAVERN).raise_for_status().json()
    assert reply["content"]
    assert "warnings" not in reply


def test_every_form_of_a_prompt_is_the_same_prompt(http):
    once, upon = http.post("/tokenize", json=MODEL | {"content": "Once upon"}).json()["tokens"]
    prompts = ["Once upon", [once, upon], [once, " upon"], {"prompt_string": "Once upon"}]
    replies = http.post("/completion", json=GREEDY | {"prompt": prompts}).json()
    assert len(replies) == 4
    assert len({reply["content"] for reply in replies}) == 1


def test_tokens_go_there_and_back(http):
    text = "A \N{FOX FACE}\ufdd0<|im_end|>"
    tokens = http.post("/tokenize", json=MODEL | {"content": text, "with_pieces": True}).json()[
        "tokens"
    ]
    assert tokens[-1] == {"id": 151645, "piece": "<|im_end|>"}
    ids = [token["id"] for token in tokens]
    assert http.post("/detokenize", json=MODEL | {"tokens": ids}).json() == {"content": text}
    as_text = http.post("/tokenize", json=MODEL | {"content": text, "parse_special": False})
    assert 151645 not in as_text.json()["tokens"]
    assert refusal(http.post("/detokenize", json=MODEL | {"tokens": [10**7]}))["param"] == "tokens"


def test_props_and_the_model_list_tell_the_context(http):
    props = http.get("/props", params=MODEL).json()
    assert props["default_generation_settings"]["n_ctx"] == CONTEXT
    assert "<|im_start|>" in props["chat_template"]
    assert len(http.get("/slots", params=MODEL).json()) == props["total_slots"]
    usual, for_zed = (
        http.get("/v1/models", headers={"user-agent": agent}).json()["data"][0]
        for agent in ("curl", "Zed/1.0")
    )
    assert usual["context_length"] == usual["meta"]["n_ctx"] == CONTEXT
    assert (usual["architecture"], for_zed["architecture"]["input_modalities"]) == (
        "qwen2",
        ["text"],
    )


def test_infill_gives_the_model_the_other_files_too(http):
    body = {"model": "tiny-infill", "input_prefix": "def f(", "input_suffix": "):", "n_predict": 2}
    extra = [{"filename": "other.py", "text": "import river\n" * 5}]
    alone, helped = (
        http.post("/infill", json=body | more).json() for more in ({}, {"input_extra": extra})
    )
    assert helped["tokens_evaluated"] > alone["tokens_evaluated"] + 15


@pytest.mark.parametrize("route", ["/embedding", "/embeddings"])
def test_embeddings_in_llama_servers_shape(http, route):
    (found,) = http.post(route, json={"content": "A river."}).json()
    assert len(found["embedding"][0]) == 384
