import json

import pytest

from tests.server.common import (
    CHAT,
    WEATHER,
    assert_same_prompt,
    assistant,
    chat,
    prompt_of,
    user,
    warnings_of,
)

CALL = {"id": "c1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}


def tool_loop(result="Sunny", **assistant_fields):
    called = {"role": "assistant", "tool_calls": [CALL], **assistant_fields}
    return [user("Weather?"), called, {"role": "tool", "tool_call_id": "c1", "content": result}]


def usage(http, messages, model="tiny-dense"):
    response = http.post(CHAT, json=chat(messages=messages, model=model, max_tokens=1))
    return response.raise_for_status().json()["usage"]


def test_a_call_with_missing_null_or_empty_content_is_one_prompt(http):
    histories = tool_loop(), tool_loop(content=None), tool_loop(content=""), tool_loop(content=[])
    assert_same_prompt(http, *histories, tools=[{"type": "function", "function": WEATHER}])


def test_text_parts_reach_the_model_in_every_role(http):
    def history(content):
        opening = {"role": "system", "content": content}
        return [opening, *tool_loop(content, content=content), assistant(content), user(content)]

    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    assert_same_prompt(http, history("one\ntwo"), history(parts))


def test_a_developer_message_reaches_the_model(http):
    system, developer = ({"role": r, "content": "Be brief."} for r in ("system", "developer"))
    assert_same_prompt(http, [system, user("Hi")], [developer, user("Hi")])


def test_a_lone_surrogate_is_replaced(http):
    tokens = usage(http, [user("half \N{REPLACEMENT CHARACTER}")])["prompt_tokens"]
    body = json.dumps(chat("half \ud800"))
    assert http.post(CHAT, content=body).json()["timings"]["cache_n"] == tokens - 1


@pytest.mark.parametrize("special_token", ["<|im_end|>", "</think>"])
@pytest.mark.parametrize("history", [lambda text: [user(text)], tool_loop], ids=["user", "tool"])
def test_a_typed_marker_is_ordinary_text(http, special_token, history):
    """As a control token it would count one, like the word."""
    typed, word = (usage(http, history(text), "parrot-chat") for text in (special_token, "word"))
    assert typed["prompt_tokens"] > word["prompt_tokens"]


@pytest.mark.parametrize("role", ["system", "developer", "user"])
def test_a_message_that_the_template_raises_on_is_rendered_in_place(http, role):
    opening = [{"role": "system", "content": f"On {role}s. " + "Be kind. " * 20}, user("Hello")]
    before = usage(http, opening, "tiny-hybrid")["prompt_tokens"]
    later = [*opening, assistant("Hi."), {"role": role, "content": "river " * 30}, user("Well?")]
    after = usage(http, later, "tiny-hybrid")
    assert after["prompt_tokens"] > before + 30
    assert after["prompt_tokens_details"]["cached_tokens"] > before - 10


@pytest.mark.parametrize(
    "arguments",
    ["", '{"city": "Ly', "[1]", "[" * 100_000, {"city": "Lyon"}],
    ids=["empty", "cut short", "a list", "deep", "an object"],
)
def test_odd_arguments_in_a_past_call_reach_the_model(http, arguments):
    history = tool_loop(tool_calls=[CALL | {"function": {"name": "f", "arguments": arguments}}])
    prompt = prompt_of(http, messages=history, model="tiny-hybrid")
    assert (arguments if isinstance(arguments, str) else "Lyon") in prompt


@pytest.mark.parametrize(
    ("kind", "medium"), [("image_url", "image"), ("input_audio", "audio"), ("file", "file")]
)
def test_media_becomes_a_placeholder_and_the_chat_goes_on(http, kind, medium):
    history = [
        user([{"type": "text", "text": "See"}, {"type": kind}]),
        assistant("No."),
        user("Oh"),
    ]
    assert medium in warnings_of(http.post(CHAT, json=chat(messages=history)))
    assert f"See\n[{medium} not shown]" in prompt_of(http, messages=history)


@pytest.mark.parametrize("model", ["tiny-dense", "tiny-hybrid"])
def test_an_empty_last_assistant_message_begins_a_reply(http, model):
    assert prompt_of(http, model=model, messages=[user("Hi"), assistant("")]) == prompt_of(
        http, model=model, messages=[user("Hi")]
    )


def test_an_assistant_may_speak_of_a_reasoning_tag(http):
    history = [user("How?"), assistant("Close it with </think> like so"), user("Oh")]
    assert "Close it with </think> like so" in prompt_of(
        http, model="tiny-hybrid", messages=history
    )


@pytest.mark.parametrize(("result", "shown"), [({"a": 1}, '{"a":1}'), (21, "21")])
def test_a_result_may_be_any_json_and_its_id_of_any_length(http, result, shown):
    call = {"role": "assistant", "tool_calls": [CALL | {"id": "x" * 2000}]}
    history = [user("Hi"), call, {"role": "tool", "tool_call_id": "x" * 2000, "content": result}]
    assert shown in prompt_of(http, messages=history)


@pytest.mark.parametrize(
    "odd",
    [
        {"parameters": []},
        {"parameters": "{}"},
        {"parameters": {"title": "a" * 300_000}},
        {"name": ""},
    ],
    ids=["a list", "text", "too large", "no name"],
)
def test_a_malformed_tool_fails_no_request(http, odd):
    tools = [{"type": "function", "function": {"name": "f"} | odd}]
    assert http.post(CHAT, json=chat(tools=tools)).status_code == 200


def test_a_template_with_bare_strings_keeps_to_an_enum_and_warns_of_a_pattern(http):
    def asking(parameter):
        schema = {"type": "object", "properties": {"e": parameter}, "required": ["e"]}
        tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
        options = {"tool_choice": "required", "parallel_tool_calls": False, "thinking": False}
        return http.post(
            CHAT, json=chat(model="tiny-hybrid", tools=tools, max_tokens=80, **options)
        )

    reply = asking({"type": "string", "enum": ["north", "south"]}).json()
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["e"] in ("north", "south")
    assert "warnings" not in reply
    assert "`pattern` at #/properties/e" in warnings_of(
        asking({"type": "string", "pattern": "^a$"})
    )
