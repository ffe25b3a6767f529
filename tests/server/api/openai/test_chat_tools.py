import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.server.common import (
    ALARM,
    CHAT,
    LYON,
    ONE_VALUE,
    OSLO,
    STORY,
    WEATHER,
    chat,
    frames,
    refusal,
    warnings_of,
)

TOOLS = [{"type": "function", "function": function} for function in (WEATHER, ALARM)]
ONLY_ALARM = {"type": "function", "function": {"name": "ring_alarm"}}


def with_tools(model, **fields):
    return chat(model=model, tools=TOOLS, max_tokens=200, temperature=0, **fields)


def calls_of(reply):
    calls = reply.choices[0].message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_a_call_comes_back_parsed(client):
    reply = client.chat.completions.create(**with_tools("parrot-tools"))
    assert calls_of(reply) == [("get_weather", LYON)]
    assert (reply.choices[0].finish_reason, reply.choices[0].message.content) == (
        "tool_calls",
        None,
    )


def test_two_calls_in_a_stream_are_each_announced_once(client, http):
    body = with_tools("parrot-two-tools")
    chunks = frames(http.post(CHAT, json=body | {"stream": True}))
    pieces = [p for chunk in chunks for p in chunk["choices"][0]["delta"].get("tool_calls", [])]
    announced = [piece for piece in pieces if "id" in piece]
    assert [piece["index"] for piece in announced] == [0, 1]
    assert announced[0]["id"] != announced[1]["id"]

    strict = [{"type": "function", "function": WEATHER | {"strict": True}}]
    with client.chat.completions.stream(**body | {"tools": strict}) as stream:
        reply = stream.get_final_completion()
    assert calls_of(reply) == [("get_weather", LYON), ("get_weather", OSLO)]


def test_parallel_calls_can_be_turned_off(client):
    body = with_tools("parrot-two-tools", parallel_tool_calls=False)
    assert calls_of(client.chat.completions.create(**body)) == [("get_weather", LYON)]


def test_tool_choice_none_calls_nothing(client):
    reply = client.chat.completions.create(**with_tools("parrot-tools", tool_choice="none"))
    assert (calls_of(reply), reply.choices[0].finish_reason) == ([], "stop")


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "required", "tools": TOOLS[1:]},
        {"tool_choice": ONLY_ALARM},
        {
            "tool_choice": {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [ONLY_ALARM]},
            }
        },
    ],
    ids=["required", "named", "allowed"],
)
def test_a_call_can_be_forced(client, fields):
    body = with_tools("parrot-tools", parallel_tool_calls=False) | fields
    assert calls_of(client.chat.completions.create(**body)) == [("ring_alarm", {"loud": True})]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": ONLY_ALARM, "tools": TOOLS[:1]}, "tool_choice"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
    ],
)
def test_impossible_tools_are_refused(http, fields, param):
    assert refusal(http.post(CHAT, json=chat(**fields)))["param"] == param


@pytest.mark.parametrize("responses_api", [False, True], ids=["chat", "responses"])
def test_langchain_runs_a_tool_loop(server, responses_api):
    from langchain_core.messages import HumanMessage  # slow to import
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    @tool
    def get_weather(city: str, days: int) -> str:
        """The forecast."""
        return f"{days} sunny days in {city}"

    def model(name):
        options = {"api_key": "unused", "streaming": True, "use_responses_api": responses_api}
        return ChatOpenAI(model=name, base_url=f"{server.url}/v1", **options).bind_tools(
            [get_weather]
        )

    history = [HumanMessage("How is the weather?")]
    history.append(called := model("parrot-two-tools").invoke(history))
    results = [get_weather.invoke(call) for call in called.tool_calls]
    assert [r.content for r in results] == ["2 sunny days in Lyon", "3 sunny days in Oslo"]
    assert model("parrot-chat").invoke(history + results).text == STORY


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tool_choice": "required"}, "no tool to call"),
        ({"tools": TOOLS * 2}, "only the last"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tools": TOOLS, "grammar": 'root ::= "a"'}, "grammar"),
    ],
)
def test_odd_tools_get_the_nearest_thing(http, fields, words):
    assert words in warnings_of(http.post(CHAT, json=chat(**fields)))


def test_legacy_functions_are_answered_in_their_own_shape(client):
    body = chat(model="parrot-tools", max_tokens=50, functions=[WEATHER])
    (choice,) = client.chat.completions.create(**body).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert json.loads(choice.message.function_call.arguments) == LYON
    chunks = [
        c.choices[0].delta.function_call
        for c in client.chat.completions.create(**body, stream=True)
    ]
    assert json.loads("".join(call.arguments for call in chunks if call)) == LYON
    result = {"role": "function", "name": "get_weather", "content": "Sunny"}
    body["messages"] += [choice.message, result]
    assert client.chat.completions.create(**body).usage.prompt_tokens_details.cached_tokens > 100


@pytest.mark.parametrize("model", ["parrot-tools", "parrot-chat"])
@pytest.mark.parametrize("stream", [False, True])
def test_tools_and_a_response_format_give_a_call_or_an_answer(client, model, stream):
    schema = {"type": "json_schema", "json_schema": {"name": "it", "schema": ONE_VALUE}}
    # Off its script a parrot picks by chance, and a call can be spelt in many ways.
    opening = {} if model == "parrot-tools" else {"{": 5}
    body = chat(model=model, max_tokens=200, tools=TOOLS[:1], response_format=schema)
    body |= {"logit_bias": opening, "temperature": 0}
    if stream:
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**body, stream=True):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = client.chat.completions.create(**body)
    if model == "parrot-tools":
        assert calls_of(reply) == [("get_weather", LYON)]
    else:
        assert json.loads(reply.choices[0].message.content) == {"answer": "forty-two"}
