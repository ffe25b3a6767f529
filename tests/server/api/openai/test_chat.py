import json

import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.server.common import (
    CHAT,
    CONTEXT,
    NO_END,
    ONE_VALUE,
    STORY,
    THOUGHT,
    TOO_LONG,
    assistant,
    chat,
    frames,
    long_history,
    refusal,
    user,
    warnings_of,
)

PARROT = chat(model="parrot-chat", max_tokens=50)


def streamed(http, body):
    return list(frames(http.post(CHAT, json=body | {"stream": True}).raise_for_status()))


def text_of(chunks, field="content"):
    return "".join(c["delta"].get(field, "") for chunk in chunks for c in chunk["choices"])


def test_a_reply_has_openais_shape_and_llama_servers_timings(http):
    raw = http.post(CHAT, json=PARROT).json()
    reply = ChatCompletion.model_validate(raw, strict=True)
    assert (reply.model, reply.choices[0].finish_reason) == ("parrot-chat", "stop")
    assert reply.choices[0].message.content == STORY
    assert reply.choices[0].message.reasoning_content.strip() == THOUGHT
    usage, timings = reply.usage, raw["timings"]
    assert 0 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens
    assert usage.total_tokens == usage.prompt_tokens + timings["predicted_n"]
    assert timings["cache_n"] + timings["prompt_n"] == usage.prompt_tokens
    assert set(raw["cache"]) == {"source", "reason", "session"}


def test_a_stream_says_what_the_plain_reply_says_in_whole_characters(http):
    chunks = streamed(http, PARROT)
    plain = http.post(CHAT, json=PARROT).json()["choices"][0]["message"]
    assert len({ChatCompletionChunk.model_validate(c, strict=True).id for c in chunks}) == 1
    assert text_of(chunks) == plain["content"] == STORY
    assert text_of(chunks, "reasoning_content") == plain["reasoning_content"]
    assert [c["choices"][0]["finish_reason"] for c in chunks[-2:]] == [None, "stop"]


def test_the_streaming_helper_gathers_the_reply(client):
    with client.chat.completions.stream(**PARROT) as stream:
        assert stream.get_final_completion().choices[0].message.content == STORY


@pytest.mark.parametrize("stop", ["END", ["", "never", "END"]])
def test_no_part_of_a_split_stop_string_is_sent(http, stop):
    body = PARROT | {"stop": stop}
    plain = http.post(CHAT, json=body).json()["choices"][0]["message"]["content"]
    assert text_of(streamed(http, body)) == plain == STORY.partition("END")[0]


def test_usage_comes_in_a_last_chunk_only_when_asked_for(http):
    assert all(chunk["choices"] and "usage" not in chunk for chunk in streamed(http, PARROT))
    response = http.post(
        CHAT, json=PARROT | {"stream": True, "stream_options": {"include_usage": True}}
    )
    *others, last = frames(response)
    assert all(chunk["choices"] for chunk in others)
    assert last["choices"] == []
    assert last["usage"]["completion_tokens"] > 0
    assert response.text.endswith("data: [DONE]\n\n")


def test_max_completion_tokens_wins_and_ends_with_length(client):
    reply = client.chat.completions.create(**chat(max_completion_tokens=5, logit_bias=NO_END))
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (5, "length")


def test_max_tokens_past_the_context_is_clamped(client):
    body = chat("river " * (CONTEXT - 60), max_tokens=10**6, logit_bias=NO_END)
    reply = client.chat.completions.create(**body)
    assert reply.choices[0].finish_reason == "length"
    assert CONTEXT - 1 <= reply.usage.total_tokens <= CONTEXT + 1


def test_no_tokens_only_warms_the_cache(client):
    body = chat("Read this for later. " * 20)
    warmed = client.chat.completions.create(**body | {"max_tokens": 0})
    assert (warmed.usage.completion_tokens, warmed.choices[0].message.content) == (0, "")
    usage = client.chat.completions.create(**body).usage
    assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1


def test_cache_prompt_false_reads_nothing(http):
    http.post(CHAT, json=chat())
    reply = http.post(CHAT, json=chat(cache_prompt=False)).json()
    assert (reply["timings"]["cache_n"], reply["cache"]["source"]) == (0, "none")


@pytest.mark.parametrize("stream", [False, True])
def test_an_overlong_prompt_is_refused_before_any_stream(client, stream):
    with pytest.raises(openai.BadRequestError) as refused:
        client.chat.completions.create(**chat(TOO_LONG), stream=stream)
    assert refused.value.code == "context_length_exceeded"
    assert f"This model's maximum context length is {CONTEXT}" in refused.value.message


def test_truncation_is_opt_in_and_reported(http, strict_http):
    body = chat(messages=long_history())
    assert refusal(http.post(CHAT, json=body))["code"] == "context_length_exceeded"
    assert strict_http.post(CHAT, json=body).json()["dropped_messages"] > 0
    assert streamed(strict_http, body)[-1]["dropped_messages"] > 0


def test_choices_differ_repeat_with_a_seed_and_count_the_prompt_once(client):
    body = chat(seed=2**40, temperature=1.5, max_tokens=6, logit_bias=NO_END)
    reply = client.chat.completions.create(**body, n=3)
    texts = [choice.message.content for choice in reply.choices]
    assert len(set(texts)) == 3
    with client.chat.completions.stream(**body, n=3) as stream:
        assert [
            c.message.content for c in stream.until_done().current_completion_snapshot.choices
        ] == texts
    one = client.chat.completions.create(**body)
    assert one.choices[0].message.content == texts[0]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        one.usage.prompt_tokens,
        18,
    )


def test_logprobs_spell_the_reply_streamed_or_not(http):
    body = chat(temperature=0, logprobs=True, top_logprobs=3, logit_bias=NO_END)
    choice = ChatCompletion.model_validate(http.post(CHAT, json=body).json()).choices[0]
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    assert all(len(t.top_logprobs) == 3 and t.top_logprobs[0].token == t.token for t in tokens)
    assert all(token.logprob <= 0 for token in tokens)
    sent = [chunk["choices"][0]["logprobs"] for chunk in streamed(http, body)]
    assert [t["token"] for s in sent if s for t in s["content"]] == [t.token for t in tokens]


def test_logit_bias_forces_a_token_and_a_penalty_is_heard(client):
    def reply(bias, **fields):
        body = chat(temperature=0, logit_bias={"15": bias}, max_tokens=3, extra_body=fields)
        return client.chat.completions.create(**body).choices[0].message.content

    assert reply(100) == "000"
    assert reply(100, repeat_penalty=100) != "000"


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"min_p": 1}, {"top_p": 0}])
def test_each_sampler_can_narrow_to_the_greedy_reply(http, narrow):
    greedy = text_of(streamed(http, chat(temperature=0)))
    assert text_of(streamed(http, chat(temperature=2, seed=1))) != greedy
    assert text_of(streamed(http, chat(temperature=2, seed=1, **narrow))) == greedy


def test_a_schema_with_one_value_gives_that_value(client):
    schema = {"type": "json_schema", "json_schema": {"name": "it", "schema": ONE_VALUE}}
    body = chat("Write a poem.", max_tokens=200, temperature=0, response_format=schema)
    content = client.chat.completions.create(**body).choices[0].message.content
    assert json.loads(content) == {"answer": "forty-two"}


def test_the_parse_helper_gets_its_type(client):
    class Verdict(pydantic.BaseModel):
        guilty: bool

    body = chat(max_tokens=200, temperature=0, response_format=Verdict)
    assert isinstance(client.chat.completions.parse(**body).choices[0].message.parsed, Verdict)


def test_json_object_opens_an_object(client):
    body = chat(temperature=0, max_tokens=20, response_format={"type": "json_object"})
    assert client.chat.completions.create(**body).choices[0].message.content.lstrip()[0] == "{"


def test_a_schema_that_cannot_be_enforced_runs_with_a_warning(http):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    body = chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    assert "uniqueItems" in warnings_of(http.post(CHAT, json=body))


def test_a_grammar_is_followed_and_a_broken_one_refused(http):
    assert text_of(streamed(http, chat(grammar='root ::= "warm"', max_tokens=10))) == "warm"
    assert "grammar" in refusal(http.post(CHAT, json=chat(grammar="root ::= (")))["message"]


@pytest.mark.parametrize(
    "off", [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]
)
def test_thinking_can_be_turned_off(http, off):
    def reply(**fields):
        return http.post(CHAT, json=chat(model="tiny-hybrid", **fields)).json()["choices"][0]

    assert reply(reasoning_effort="low")["message"]["reasoning_content"]
    assert "reasoning_content" not in reply(**off)["message"]


def test_a_thinking_budget_leaves_room_for_an_answer(http):
    body = chat(model="tiny-hybrid", reasoning_effort="high", max_tokens=12, logit_bias=NO_END)
    reply = http.post(CHAT, json=body | {"thinking_budget_tokens": 3}).json()
    assert reply["choices"][0]["message"]["content"].strip()


def test_a_final_assistant_message_is_continued_unless_told_otherwise(http):
    def prompt_tokens(*messages, **fields):
        reply = http.post(CHAT, json=chat(messages=messages, **fields)).json()
        assert not reply["choices"][0]["message"]["content"].startswith("Once")
        return reply["usage"]["prompt_tokens"]

    begun = user("A tale?"), assistant("Once upon")
    assert prompt_tokens(*begun) == prompt_tokens(begun[0]) + 2
    assert prompt_tokens(*begun, continue_final_message=False) > prompt_tokens(*begun)
    assert "continued" in warnings_of(http.post(CHAT, json=chat(continue_final_message=True)))


def test_a_response_formats_own_description_is_shown(http):
    named = {"name": "it", "description": "The verdict of a jury.", "schema": ONE_VALUE}
    body = chat(response_format={"type": "json_schema", "json_schema": named})
    assert "The verdict of a jury." in http.post("/apply-template", json=body).json()["prompt"]
