"""The model is told a response's schema, at no cost in cached tokens."""

import json
from dataclasses import replace

import pytest

from keepwarm import Message, Request, Tool, ToolCall
from tests.engine.runtimes.llama.in_process import InProcess
from tests.engine.sessions.logits import user
from tests.standins import standin

FIELD = {"type": "boolean", "description": "Whether the text speaks of rivers."}
SCHEMA = {"properties": {"is_wet": FIELD}, "required": ["is_wet"]}
CALL = Message("assistant", tool_calls=[ToolCall("call_1", "look", "{}")])
CHATS = {
    "a question": {"messages": [Message("user", "Last words")]},
    "a tool's result": {
        "messages": [user(3, 1), CALL, Message("tool", "Last words", tool_call_id="call_1")],
        "tools": [Tool("look")],
    },
}


@pytest.mark.parametrize("chat", CHATS.values(), ids=CHATS)
def test_it_comes_after_the_last_message(tiny, tmp_path, chat):
    runtime, request = InProcess(tiny, tmp_path).runtime, Request(**chat)
    plain, _, _ = runtime.render(request, 0).partition("Last words")
    shown = runtime.render(replace(request, json_schema=SCHEMA), 0)
    before, _, after = shown.partition("Last words")
    assert before == plain
    assert json.dumps(SCHEMA) in after


@pytest.mark.parametrize("is_owner", [True, False])
def test_another_schema_or_the_next_turn_finds_the_messages_cached(tiny, tmp_path, is_owner):
    model = InProcess(tiny, tmp_path, saves=True)
    request = Request(messages=[user(200, 1)], max_tokens=20, is_owner=is_owner)
    whole = model.runtime.count(request, 0) - 10  # without the generation prompt
    first = model.generate(replace(request, json_schema=SCHEMA))
    other = replace(request, json_schema={"properties": {"other": FIELD}})
    assert model.generate(other).finished.statistics.cached_tokens >= whole
    later = replace(request, messages=[*request.messages, first.message, user(3, 2)])
    assert model.generate(later).finished.statistics.cached_tokens >= whole


@pytest.mark.parametrize(("words", "description"), [(5, "long " * 400), (200, "long " * 20)])
def test_one_that_has_no_room_is_still_enforced(tmp_path, words, description):
    model = InProcess(standin("tiny-dense"), tmp_path, context=256)
    schema = {"enum": ["wet"], "description": description}
    reply = model.generate(Request(messages=[user(words, 1)], json_schema=schema))
    assert reply.message.content.strip() == '"wet"'
    assert "no room to show it" in reply.started.warnings[0]


def test_no_turn_is_dropped_for_one_that_cannot_be_shown_anyway(tmp_path):
    model = InProcess(standin("tiny-dense"), tmp_path, context=512)
    messages = [user(10, 1), Message("assistant", "Yes."), user(370, 2)]
    schema = {"enum": ["wet"], "description": "long " * 80}
    started = model.generate(Request(messages=messages, json_schema=schema, truncate=True)).started
    assert (started.dropped_messages, len(started.warnings)) == (0, 1)
