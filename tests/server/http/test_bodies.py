"""How a request's body is read: its spellings, its limits and its faults."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from keepwarm.server.api.openai.chat.body import ChatBody
from keepwarm.server.http import limits
from tests.server.common import CHAT, chat, refusal, user
from tests.serving import wait_until


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_json_needs_no_content_type(http, content_type):
    headers = {"content-type": content_type} if content_type else {}
    assert http.post(CHAT, content=json.dumps(chat()), headers=headers).status_code == 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_that_windows_saved_is_read(http, encoding):
    assert http.post(CHAT, content=json.dumps(chat()).encode(encoding)).status_code == 200


def test_null_means_absent_and_harmless_fields_are_ignored(http):
    nulls = dict.fromkeys([*ChatBody.model_fields, *ChatBody.ignored])
    harmless = {"user": "me", "store": False, "mirostat": 0, "modalities": ["text"], "novel": 1}
    assert http.post(CHAT, json=nulls | harmless | chat()).status_code == 200


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"{",
        b"[]",
        b"null",
        b'{"a":NaN}',
        b'{"a":1e999}',
        b'{"a":"\xff"}',
        b"[" * 10**6,
        b"9" * 10**5,
    ],
    ids=lambda text: repr(text[:12]),
)
def test_a_body_that_is_no_json_object_is_refused(http, text):
    assert "JSON" in refusal(http.post(CHAT, content=text))["message"]


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": [user("a"), {"role": "robot", "content": "b"}]}, "messages[1].role"),
        ({"messages": [{"role": "user", "contnet": "a"}]}, "messages[0]"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
        ({"temperature": "nan"}, "temperature"),
        ({"top_k": "many"}, "top_k"),
        ({"logit_bias": {"1": "much"}}, "logit_bias"),
        ({"json_schema": {"type": "hiccup"}}, "response_format"),
        (
            {"chat_template_kwargs": {"enable_thinking": "no"}},
            "chat_template_kwargs.enable_thinking",
        ),
    ],
)
def test_a_fault_is_refused_by_its_place(http, fields, param):
    assert refusal(http.post(CHAT, json=chat() | fields))["param"] == param


@pytest.mark.parametrize(
    ("limit", "field", "past"),
    [
        (limits.MESSAGES, "messages", lambda n: [user("a")] * n),
        (limits.TOOLS, "tools", lambda n: [{"function": {"name": f"f{i}"}} for i in range(n)]),
        (limits.CHOICES, "n", lambda n: n),
        (limits.STOP_STRINGS, "stop", lambda n: ["a"] * n),
        (limits.LOGIT_BIASES, "logit_bias", lambda n: dict.fromkeys(range(n), 1)),
        (limits.JSON_VALUES, "unknown", lambda n: [0] * n),
        (limits.NESTING, "json_schema", nested),
        (limits.SCHEMA_CHARACTERS, "json_schema", lambda n: {"title": "a" * n}),
    ],
)
def test_a_request_past_a_limit_is_told_the_limit(http, limit, field, past):
    assert str(limit) in refusal(http.post(CHAT, json=chat() | {field: past(limit + 1)}))["message"]


def test_an_oversized_body_is_refused_before_it_is_sent(http):
    with closing(HTTPConnection(http.base_url.host, http.base_url.port)) as connection:
        connection.request("POST", CHAT, headers={"content-length": str(limits.WITH_FILES + 1)})
        assert connection.getresponse().status == 413


def test_an_oversized_body_of_unstated_length_is_refused(http):
    megabytes = (b" " * 2**20 for _ in range(limits.BODY_BYTES // 2**20 + 1))
    assert refusal(http.post(CHAT, content=megabytes), 413)["code"] == "request_too_large"


def test_a_wrong_route_gets_the_remedy(http):
    assert "/v1" in refusal(http.post("/v1/v1/chat/completions", json=chat()), 404)["message"]
    assert refusal(http.get(CHAT), 405)["code"] == "unknown_route"


def test_the_log_has_a_line_a_request_and_none_of_its_text(server, http):
    logged = len(server.log())
    http.post(CHAT, json=chat("my secret plan"))
    http.post(CHAT, json=chat(messages=[{"role": "my secret plan"}]))
    http.get("/v1/models/a%0Aforged%1B[2J")
    wait_until(lambda: "forged" in server.log()[logged:])
    served, refused, odd = [n for n in server.log()[logged:].splitlines() if "/v1/" in n][-3:]
    assert all(words in served for words in (f"POST {CHAT} 200", "tiny-dense", "cached", "4 out"))
    assert "400" in refused
    assert r"a\nforged\x1b[2J" in odd
    assert "secret" not in server.log()
