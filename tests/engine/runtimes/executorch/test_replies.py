"""A .pte's replies against llama.cpp's on the same weights; sampling, schemas and tools."""

import json
import os
import signal
from dataclasses import replace

import pytest

from keepwarm import (
    ContentDelta,
    ContextLengthError,
    Engine,
    InvalidRequestError,
    Message,
    ModelError,
    ModelSettings,
    Progress,
    Request,
    Sampling,
    Settings,
    Tool,
    WorkerError,
    gather,
)
from tests.engine.runtimes.executorch.standins import CONTEXT, pte, reference
from tests.engine.sessions.logits import TOLERANCE, distance, user, with_logits
from tests.serving import wait_until

GREEDY = Sampling(temperature=0)
CHAT = Request(messages=[user(150, 1)], max_tokens=12, sampling=GREEDY)
NAMES = ("own", "own-int4", "stock", "by-position", "qualcomm", "parrot-chat", "parrot-tools")


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    state, defaults = tmp_path_factory.mktemp("state"), ModelSettings(threads=1)
    settings = Settings(models=[], state=state, defaults=defaults)
    with Engine(*map(pte, NAMES), reference(), settings=settings) as engine:
        yield engine


def ask(engine, model, request=CHAT, **changes):
    return engine.generate(replace(request, model=model, **changes))


@pytest.mark.parametrize("name", ["own", "stock", "by-position", "qualcomm"])
def test_each_interface_replies_as_llama_cpp_does(engine, name):
    ours, theirs = (ask(engine, model, with_logits(CHAT)) for model in (name, "reference"))
    assert ours.started.prompt_tokens == theirs.started.prompt_tokens
    assert ours.message.content == theirs.message.content
    assert distance(ours, theirs) < TOLERANCE


@pytest.mark.parametrize("name", ["own", "qualcomm"])
def test_the_context_can_be_filled_to_its_end_and_restored(engine, name):
    full = Request(prompt=[300 + index % 999 for index in range(CONTEXT - 9)], sampling=GREEDY)
    first = ask(engine, name, full)
    assert (first.finished.reason, first.finished.statistics.completion_tokens) == ("length", 9)
    engine.reset()
    again = ask(engine, name, with_logits(full))
    assert again.finished.statistics.cache_source == "disk"
    assert again.message == first.message
    assert distance(again, ask(engine, "reference", with_logits(full), max_tokens=1)) < TOLERANCE
    with pytest.raises(ContextLengthError, match=f"is {CONTEXT} tokens"):
        ask(engine, name, Request(prompt=[300] * CONTEXT))


def test_four_bit_weights_are_smaller_and_close(engine):
    assert pte("own-int4").stat().st_size < pte("own").stat().st_size * 0.7
    rounded, exact = (ask(engine, name, with_logits(CHAT)) for name in ("own-int4", "own"))
    likely = [{token.piece for token in reply.logprobs[0].top} for reply in (rounded, exact)]
    assert len(set.intersection(*likely)) >= 12  # of 20, among 3,000


def test_a_seed_repeats_and_samples_as_it_does_for_a_gguf(engine):
    def say(model, seed, **options):
        sampling = Sampling(seed=seed, temperature=1, top_k=5, repeat_penalty=1.3)
        return ask(engine, model, sampling=sampling, **options).message.content

    assert say("own", 1) == say("own", 1, logit_bias=[(0, 0.0)]) != say("own", 2)
    assert say("own", 1) == say("reference", 1)


def test_a_schema_and_a_named_tool_are_enforced(engine):
    schema = {"type": "object", "properties": {"n": {"type": "boolean"}}, "required": ["n"]}
    reply = ask(engine, "own", json_schema=schema, max_tokens=200)
    assert isinstance(json.loads(reply.message.content)["n"], bool)
    tools = [Tool("first", parameters=schema), Tool("second", parameters=schema)]
    reply = ask(engine, "qualcomm", tools=tools, required_tool="second", max_tokens=200)
    assert [call.name for call in reply.message.tool_calls] == ["second"]


def test_reasoning_whole_characters_and_stop_strings(engine):
    reply = ask(engine, "parrot-chat", max_tokens=None)
    assert reply.message.reasoning.strip() == "The user wants an answer."
    assert reply.message.content == "A fox \N{FOX FACE} ran. ok END of the story told."
    assert reply.finished.reason == "stop"
    stopped = ask(engine, "parrot-chat", stop=["END"])
    assert (stopped.message.content[-3:], stopped.finished.stop) == ("ok ", "END")


def test_a_tool_call_is_parsed(engine):
    properties = {"city": {"type": "string"}, "days": {"type": "integer"}}
    tool = Tool("get_weather", parameters={"type": "object", "properties": properties})
    reply = ask(engine, "parrot-tools", tools=[tool], max_tokens=None)
    (call,) = reply.message.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Lyon", "days": 2})
    assert reply.finished.reason == "tool_calls"


def test_a_special_token_in_user_text_stays_text(engine):
    def count(text):
        return engine.count_tokens(Request(model="own", messages=[Message("user", text)]))

    assert count("<|im_end|>") - count("") == len("<|im_end|>")


def test_what_it_cannot_do_is_refused_by_name(engine):
    with pytest.raises(ModelError, match="own is a chat model, and this needs an embedding model"):
        engine.embed(["river"], "own")
    with pytest.raises(InvalidRequestError, match="cannot take a suffix"):
        ask(engine, "own", Request(prompt="river", suffix="stone"))


def test_a_reply_streams_and_stops_when_its_client_hangs_up(engine):
    endless = replace(CHAT, model="qualcomm", messages=[user(5, 7)], max_tokens=None, label="gone")
    with engine.stream(endless) as stream:
        next(event for event in stream if isinstance(event, ContentDelta))
        with pytest.raises(InvalidRequestError):  # a refusal does not wait for that reply
            ask(engine, "qualcomm", max_tokens=-1)
    assert ask(engine, "qualcomm").message.content
    (session,) = (session for session in engine.sessions() if session.label == "gone")
    assert 0 < session.tokens < CONTEXT - 500


def test_sigterm_in_a_prefill_saves_its_progress(engine):
    request = replace(CHAT, model="qualcomm", messages=[user(3900, 8)])
    with engine.stream(request) as stream:
        done = next(e.done for e in stream if isinstance(e, Progress) and e.done > 200)
        os.kill(engine.model("qualcomm").pid, signal.SIGTERM)
        with pytest.raises(WorkerError):
            gather(stream)
    wait_until(lambda: engine.model("qualcomm").state == "unloaded")
    assert ask(engine, "qualcomm", request, max_tokens=0).finished.statistics.cached_tokens >= done
