"""The routes that count or show a prompt, for a chat that has been told of a change."""

import pytest

from tests.server.common import chat, user

CHAT = "/v1/chat/completions"
READ, DRAW, EDIT = (
    {"type": "function", "function": {"name": name, "description": f"Does it {how}."}}
    for name, how in [("read", "calmly"), ("draw", "boldly"), ("edit", "walrus-like")]
)


def second_turn(http, key, first_tools, tools):
    fields = {"prompt_cache_key": key, "max_tokens": 4, "tool_choice": "none", "temperature": 0}
    first = chat("Begin.", tools=first_tools, **fields)
    reply = http.post(CHAT, json=first).json()["choices"][0]["message"]
    return first | {"messages": [*first["messages"], reply, user("Go on.")], "tools": tools}


def shown_and_counted(http, body):
    prompt = http.post("/apply-template", json=body).json()["prompt"]
    count = http.post(f"{CHAT}/input_tokens", json=body).json()["input_tokens"]
    reply = http.post(CHAT, json=body | {"verbose": True}).json()
    assert "was told" in reply["cache"]["reason"]
    assert (reply["__verbose"]["prompt"], reply["usage"]["prompt_tokens"]) == (prompt, count)
    return prompt


@pytest.mark.parametrize("caller", ["http", "stranger"])
def test_they_give_the_prompt_that_the_model_gets(request, caller):
    http = request.getfixturevalue(caller)
    prompt = shown_and_counted(http, second_turn(http, f"added {caller}", [READ], [DRAW, READ]))
    assert prompt.index("calmly") < prompt.index("Begin.") < prompt.index("boldly")


def test_only_the_owner_is_shown_text_that_it_has_not_sent(http, stranger):
    body = second_turn(http, "gone", [READ, EDIT], [READ])
    assert "walrus" not in stranger.post("/apply-template", json=body).text
    assert "walrus" in shown_and_counted(http, body)
    body = second_turn(stranger, "gone too", [READ, EDIT], [READ])
    assert "walrus" not in shown_and_counted(stranger, body)
