import json

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.server.common import (
    ALARM,
    CHAT,
    FORECAST,
    LYON,
    ONE_VALUE,
    OSLO,
    STORY,
    THOUGHT,
    TOO_LONG,
    WEATHER,
    assistant,
    chat,
    frames,
    user,
    warnings_of,
)

ROUTE = "/v1/messages"
THINKING = {"type": "enabled", "budget_tokens": 100}
TOOLS = [
    {"name": "get_weather", "description": "The forecast.", "input_schema": FORECAST},
    {"name": "ring_alarm", "input_schema": ALARM["parameters"]},
]


def ask(model, **fields):
    return chat(model=model, max_tokens=200, thinking=THINKING) | fields


def test_a_message_has_thinking_then_text_streamed_or_not(claude, http):
    body = ask("parrot-chat")
    plain = Message.model_validate(http.post(ROUTE, json=body).json(), strict=True)
    thinking, text = plain.content
    assert (thinking.thinking.strip(), text.text, plain.stop_reason) == (THOUGHT, STORY, "end_turn")
    with claude.messages.stream(**body) as stream:
        final = stream.get_final_message()
    assert [block.to_dict() for block in final.content] == [b.to_dict() for b in plain.content]
    assert final.usage.cache_read_input_tokens > final.usage.input_tokens == 1


def test_events_have_anthropics_shape_names_and_order(http):
    response = http.post(ROUTE, json=ask("parrot-tools", tools=TOOLS, stream=True))
    events = [event for event in frames(response) if event["type"] != "ping"]
    kinds = [TypeAdapter(RawMessageStreamEvent).validate_python(event).type for event in events]
    assert all(f"event: {kind}\n" in response.text for kind in kinds)
    block = ["content_block_start", "content_block_stop"]
    outline = [kind for kind in kinds if kind != "content_block_delta"]
    assert outline == ["message_start", *block, *block, "message_delta", "message_stop"]


def test_a_tool_loop_resumes_from_the_cache(claude):
    body = ask("parrot-two-tools", tools=TOOLS)
    with claude.messages.stream(**body) as stream:
        called = stream.get_final_message()
    calls = [block for block in called.content if block.type == "tool_use"]
    assert ([call.input for call in calls], called.stop_reason) == ([LYON, OSLO], "tool_use")

    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "Sunny"} for c in calls]
    body["messages"] += [assistant(called.content), user(results)]
    first_prompt = called.usage.input_tokens + called.usage.cache_read_input_tokens
    assert claude.messages.create(**body).usage.cache_read_input_tokens >= first_prompt


def test_a_history_renders_as_the_same_chat_would(claude, http):
    call = {"id": "c1", "function": {"name": "get_weather", "arguments": json.dumps(LYON)}}
    as_chat = [
        {"role": "system", "content": "Be\nbrief."},
        user("Weather?"),
        assistant("Looking.") | {"tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Error: offline"},
        user("Again."),
    ]
    tools = [{"type": "function", "function": WEATHER}]
    tokens = http.post(CHAT, json=chat(messages=as_chat, tools=tools)).json()["usage"][
        "prompt_tokens"
    ]

    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    use = {"type": "tool_use", "id": "c1", "name": "get_weather", "input": LYON}
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [text("offline")],
        "is_error": True,
    }
    turns = [user("Weather?"), assistant([text("Looking."), use]), user([result, text("Again.")])]
    body = {"model": "tiny-dense", "system": [text("Be"), text("brief.")], "messages": turns}
    assert claude.messages.count_tokens(**body, tools=TOOLS[:1]).input_tokens == tokens
    usage = claude.messages.create(**body, tools=TOOLS[:1], max_tokens=1).usage
    assert (usage.cache_read_input_tokens, usage.input_tokens) == (tokens - 1, 1)


def test_a_changing_billing_header_keeps_the_cache(claude):
    def usage(stamp):
        lines = f"x-anthropic-billing-header: cc_version=2; cch={stamp};", "You write haiku."
        system = [{"type": "text", "text": line} for line in lines]
        return claude.messages.create(**chat(system=system)).usage

    usage("1a2b3")
    assert usage("9f8e7").input_tokens == 1


def test_a_named_tool_is_called(claude):
    choice = {"type": "tool", "name": "ring_alarm", "disable_parallel_tool_use": True}
    body = ask("parrot-tools", tools=TOOLS, tool_choice=choice, extra_body={"temperature": 0})
    call = claude.messages.create(**body).content[-1]
    assert (call.name, call.input) == ("ring_alarm", {"loud": True})


def test_each_ending_has_its_reason(claude):
    stopped = claude.messages.create(**ask("parrot-chat", stop_sequences=["END"]))
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "END")
    cut = claude.messages.create(**ask("parrot-tools", tools=TOOLS, max_tokens=8))
    assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", 8)


def test_the_model_thinks_only_when_asked_to(claude):
    assert claude.messages.create(**chat(model="tiny-hybrid")).content[0].type == "text"
    adaptive = chat(model="tiny-hybrid", thinking={"type": "adaptive"})
    assert claude.messages.create(**adaptive).content[0].type == "thinking"


def test_an_output_format_is_enforced(claude):
    config = {"format": {"type": "json_schema", "schema": ONE_VALUE}}
    reply = claude.messages.create(**chat(max_tokens=200, output_config=config))
    assert json.loads(reply.content[0].text) == {"answer": "forty-two"}


def test_errors_have_anthropics_shape(claude):
    with pytest.raises(anthropic.BadRequestError) as refused:
        claude.messages.create(**chat(TOO_LONG), stream=True)
    assert refused.value.body["type"] == "error"
    assert refused.value.body["error"]["message"].startswith("prompt is too long")
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        claude.messages.create(**chat(model="absent"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": [user([{"type": "image", "source": {}}])]}, "image"),
        (
            {
                "messages": [
                    user(
                        [
                            {
                                "type": "tool_result",
                                "tool_use_id": "c",
                                "content": [{"type": "image"}],
                            }
                        ]
                    )
                ]
            },
            "image",
        ),
        (
            {
                "messages": [
                    user("a"),
                    {"role": "assistant", "content": [{"type": "server_tool_use"}]},
                    user("b"),
                ]
            },
            "server_tool_use",
        ),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
    ],
)
def test_what_cannot_be_honoured_is_left_out_with_a_warning(http, fields, words):
    assert words in warnings_of(http.post(ROUTE, json=chat(**fields)))


def test_blocks_that_name_a_tool_reach_the_model(http):
    def tokens(*blocks):
        body = chat(messages=[user([{"type": "text", "text": "Hi"}, *blocks])])
        return (
            http.post(f"{ROUTE}/count_tokens", json=body).raise_for_status().json()["input_tokens"]
        )

    reference = {"type": "tool_reference", "tool_name": "get_weather"}
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "get_weather"}}
    assert tokens(reference) == tokens(addition) > tokens()


def test_a_deferred_tool_is_loaded_when_the_chat_refers_to_it(http):
    def tokens(tools, *blocks):
        body = chat(messages=[user([{"type": "text", "text": "Hi"}, *blocks])], tools=tools)
        return http.post(f"{ROUTE}/count_tokens", json=body).json()["input_tokens"]

    deferring = [TOOLS[0], TOOLS[1] | {"defer_loading": True}]
    reference = {"type": "tool_reference", "tool_name": "ring_alarm"}
    hosted_search = {"type": "tool_search_tool_regex_20251119", "name": "search"}
    assert tokens(deferring) == tokens(TOOLS[:1])
    assert tokens(deferring, reference) == tokens(TOOLS, reference)
    assert tokens([*deferring, hosted_search]) == tokens(TOOLS)
