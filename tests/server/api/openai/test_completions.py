import pytest
from openai.types import Completion

from tests import standins
from tests.server.common import NO_END, refusal
from tests.serving import serve

# The openai package marks this whole API as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ROUTE = "/v1/completions"
GREEDY = {"model": "tiny-dense", "temperature": 0, "logit_bias": NO_END}


def test_a_raw_prompt_gets_no_template_and_sixteen_tokens(client, http):
    reply = Completion.model_validate(http.post(ROUTE, json=GREEDY | {"prompt": "one two"}).json())
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2, 16)
    chunks = client.completions.create(**GREEDY, prompt="one two", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == reply.choices[0].text


def test_markup_in_a_raw_reply_stays_text(client):
    reply = client.completions.create(model="parrot-chat", prompt="Go", max_tokens=50)
    assert reply.choices[0].text.startswith("<think>\nThe user wants an answer.\n</think>")


def test_prompts_come_as_text_or_token_ids_alone_or_several(client):
    def texts(prompt, **fields):
        reply = client.completions.create(**GREEDY, prompt=prompt, max_tokens=3, **fields)
        return [choice.text for choice in reply.choices]

    zero, one = texts(["0", "1"])
    assert texts([15]) == [zero]
    assert texts([[15], [16]], n=2) == [zero, zero, one, one]
    assert texts(["0", "1"], echo=True) == ["0" + zero, "1" + one]


def test_logprobs_point_into_the_text(client):
    choice = client.completions.create(**GREEDY, prompt="one", max_tokens=4, logprobs=2).choices[0]
    logprobs = choice.logprobs
    assert "".join(logprobs.tokens) == choice.text
    assert all(map(choice.text.startswith, logprobs.tokens, logprobs.text_offset))
    assert [len(top) for top in logprobs.top_logprobs] == [2] * 4


def test_a_suffix_is_laid_out_with_the_models_own_tokens(tmp_path, monkeypatch):
    before, after, middle = special_tokens = [
        f"<|fim_{part}|>" for part in ("prefix", "suffix", "middle")
    ]
    monkeypatch.setattr(standins, "QWEN_MARKUP", standins.QWEN_MARKUP + special_tokens)
    standins.write("tiny-dense", coder := tmp_path / "tiny-dense.gguf")
    with serve(coder, args=["--threads", "1"]) as server:
        complete = server.client.completions.create
        complete(**GREEDY, prompt=f"{before}def add(a, b):{after}return total{middle}")
        usage = complete(**GREEDY, prompt="def add(a, b):", suffix="return total").usage
    assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": []}, "prompt"),
        ({"prompt": [10**9]}, "prompt"),
        ({"prompt": ["a"] * 9, "n": 4}, "prompt"),
        ({"prompt": "a", "suffix": "b"}, "suffix"),  # this model has no tokens for it
    ],
)
def test_what_cannot_be_honoured_is_refused(http, fields, param):
    assert refusal(http.post(ROUTE, json=GREEDY | fields))["param"] == param


@pytest.mark.parametrize("model", ["tiny-dense", "tiny-hybrid"])
@pytest.mark.parametrize("more", [0, 1])
def test_a_prompts_log_probabilities_are_those_that_generating_it_gave(http, model, more):
    """As lm-evaluation-harness asks for them."""
    opening, asked = [785, 14796, 572], {"model": model, "temperature": 0}
    made = http.post("/completion", json=asked | {"prompt": opening, "n_predict": 40, "n_probs": 1})
    tokens = made.json()["completion_probabilities"]
    prompt = opening + [token["id"] for token in tokens]
    body = asked | {"prompt": [prompt], "echo": True, "logprobs": 1, "max_tokens": more}
    (choice,) = http.post(ROUTE, json=body).raise_for_status().json()["choices"]
    scores = choice["logprobs"]["token_logprobs"]
    assert (len(scores), scores[0]) == (43 + more, None)
    assert scores[3:43] == pytest.approx([token["logprob"] for token in tokens], abs=0.02)
    assert choice["text"] == "".join(choice["logprobs"]["tokens"])
