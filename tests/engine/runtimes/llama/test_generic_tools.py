"""Tools on a model whose chat template has none."""

import json

from hypothesis import given
from hypothesis import strategies as st

from keepwarm import Message, Request, Sampling, Tool, ToolCall
from keepwarm.engine.runtimes.llama.grammar.generic_calls import CallParser
from keepwarm.engine.runtimes.llama.prompt.generic_tools import call_text
from tests.real_models import smollm2

CITY = {"type": "object", "properties": {"city": {"enum": ["Lyon", "Oslo"]}}, "required": ["city"]}
TRICKY = json.dumps({"a": 'x"} </tool_call> \\', "b": {"c": "<"}})


@given(st.integers(1, 9))
def test_calls_are_parsed_however_the_text_is_cut_and_nothing_is_taken_back(size):
    text = f"One <b> moment.{call_text('f', TRICKY)}\n{call_text('g', '{}')}"
    parser = CallParser(None)
    parser.parse([], last=False)
    partial = [
        parser.parse([(text[at : at + size], 0)], last=False) for at in range(0, len(text), size)
    ]
    whole = parser.parse([], last=True)
    assert (whole.content, whole.calls) == ("One <b> moment.", [("f", TRICKY), ("g", "{}")])
    for parsed in partial:
        assert whole.content.startswith(parsed.content)
        assert all(
            done.startswith(part)
            for (_, part), (_, done) in zip(parsed.calls, whole.calls, strict=False)
        )


def test_smollm2_calls_a_tool_and_its_result_extends_the_session(start_engine):
    engine, ask = start_engine(smollm2()), Message("user", "What is the weather in Lyon?")
    options = {
        "tools": [Tool("get_weather", "The forecast.", CITY)],
        "sampling": Sampling(temperature=0),
    }
    first = engine.generate(
        Request(messages=[ask], tool_choice="required", parallel_tool_calls=False, **options)
    )
    (call,) = first.message.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Lyon"})
    assert "generic format" in first.started.warnings[0]

    history = [ask, first.message, Message("tool", "Sunny", tool_call_id=call.id)]
    second = engine.generate(Request(messages=history, max_tokens=1, **options))
    assert second.finished.statistics.cached_tokens >= first.started.prompt_tokens
    assert "returned: Sunny" in engine.render(Request(messages=history, **options))


def test_a_tool_that_was_called_twice_alike_is_not_offered_again(start_engine):
    call = Message("assistant", tool_calls=[ToolCall("1", "get_weather", '{"city": "Lyon"}')])
    exchange = [call, Message("tool", "Sunny", tool_call_id="1")]
    engine, eager = start_engine(smollm2()), [("<", 100.0), ("tool", 50.0)]
    history = [Message("user", "What is the weather in Lyon?"), *exchange * 2]
    options = {"tools": [Tool("get_weather", parameters=CITY)], "logit_bias": eager}
    reply = engine.generate(Request(messages=history, max_tokens=3, **options))
    assert reply.message.content[0] != "<"
