import json
import secrets
import shutil
import zlib
from pathlib import Path

import openai
import pytest
import xxhash
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.remains import SECRET, files_with, traces_on
from tests.server.common import (
    ALARM,
    LYON,
    NO_END,
    ONE_VALUE,
    OSLO,
    STORY,
    THOUGHT,
    TOO_LONG,
    WEATHER,
    frames,
    long_history,
    refusal,
    user,
    warnings_of,
)
from tests.serving import serve, wait_until
from tests.standins import standin

ROUTE = "/v1/responses"
EVENT = TypeAdapter(ResponseStreamEvent)
TOOLS = [{"type": "function", **WEATHER}]
CODEX = {"originator": "codex_cli_rs"}


def ask(model="parrot-chat", **fields):
    return {"model": model, "input": "Hello", "temperature": 0, "max_output_tokens": 200} | fields


def checked_events(http, body, **options):
    events = list(frames(http.post(ROUTE, json=body | {"stream": True}, **options)))
    assert [EVENT.validate_python(e).sequence_number for e in events] == list(range(len(events)))
    return events


def test_a_response_has_reasoning_then_a_message(client, http):
    response = Response.model_validate(http.post(ROUTE, json=ask(metadata={"a": "b"})).json())
    assert (response.status, response.output_text) == ("completed", STORY)
    assert response.output[0].content[0].text.strip() == THOUGHT
    assert response.usage.output_tokens > response.usage.output_tokens_details.reasoning_tokens > 0
    assert response.metadata == {"a": "b"}
    with client.responses.stream(**ask()) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == STORY


def test_events_have_openais_shape_and_order(http):
    kinds = [event["type"].removeprefix("response.") for event in checked_events(http, ask())]

    def item(text):
        part = "content_part.added", f"{text}.delta", f"{text}.done", "content_part.done"
        return "output_item.added", *part, "output_item.done"

    expected = ["created", *item("reasoning_text"), *item("output_text"), "completed"]
    repeats = zip(kinds, [None, *kinds], strict=False)
    assert [kind for kind, last in repeats if kind not in (last, "in_progress")] == expected


def test_a_tool_loop_goes_on_from_the_previous_response(client):
    with client.responses.stream(**ask("parrot-two-tools", tools=TOOLS)) as stream:
        first = stream.get_final_response()
    calls = [item for item in first.output if item.type == "function_call"]
    assert [json.loads(call.arguments) for call in calls] == [LYON, OSLO]

    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "Sun"} for c in calls
    ]
    again = ask("parrot-two-tools", tools=TOOLS)
    by_id = client.responses.create(**again | {"input": results}, previous_response_id=first.id)
    assert by_id.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens

    copies = client.responses.retrieve(first.id).output
    references = [{"type": "item_reference", "id": item.id} for item in copies]
    for past in (copies, references):
        usage = client.responses.create(**again | {"input": [user("Hello"), *past, *results]}).usage
        assert usage.input_tokens == by_id.usage.input_tokens
        assert usage.input_tokens_details.cached_tokens == usage.input_tokens - 1


def test_instructions_are_not_inherited(client):
    first = client.responses.create(**ask(instructions="river " * 100))
    count = client.responses.input_tokens.count
    assert (
        count(model="parrot-chat", input="More", previous_response_id=first.id).input_tokens < 100
    )


def test_a_response_is_kept_until_deleted_and_its_successor_stands_alone(client):
    first = client.responses.create(**ask())
    second = client.responses.create(**ask(previous_response_id=first.id))
    assert client.responses.retrieve(first.id) == first
    client.responses.delete(first.id)
    for gone in (first.id, client.responses.create(**ask(store=False)).id, "../lock"):
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(gone)
        with pytest.raises(openai.NotFoundError) as refused:
            client.responses.create(**ask(previous_response_id=gone))
        assert refused.value.code == "previous_response_not_found"
    third = client.responses.create(**ask(previous_response_id=second.id))
    assert third.usage.input_tokens > second.usage.input_tokens


def test_a_response_too_large_to_store_is_still_given(strict_http):
    body = ask("tiny-dense", max_output_tokens=1, metadata={"pad": secrets.token_hex(6 * 10**6)})
    response = strict_http.post(ROUTE, json=body).json()
    assert (response["usage"]["output_tokens"], response["store"]) == (1, False)
    assert strict_http.get(f"{ROUTE}/{response['id']}").status_code == 404


def test_stored_responses_outlive_a_release_a_kill_and_their_kv(tmp_path):
    sample = (Path(__file__).parent / "samples/response-v1.json").read_bytes()
    old = json.loads(sample)["response"]
    (tmp_path / "records").mkdir()
    name = xxhash.xxh3_128_hexdigest(old["id"].encode())
    (tmp_path / "records" / name).write_bytes(zlib.compress(sample))

    with serve(standin("parrot-chat"), args=["--threads", "1"], state=tmp_path) as server:
        assert server.client.responses.retrieve(old["id"]).to_dict() == old
        first = server.client.responses.create(**ask(previous_response_id=old["id"]))
        assert first.usage.input_tokens > old["usage"]["input_tokens"]
        server.kill()
        shutil.rmtree(tmp_path / "sessions")  # as eviction does
        server.start()
        usage = server.client.responses.create(**ask(previous_response_id=first.id)).usage
        assert usage.input_tokens > first.usage.input_tokens
        assert usage.input_tokens_details.cached_tokens == 0


def test_responses_are_deleted_with_their_session_and_so_are_those_chained_from_them(server, http):
    def create(text, **fields):
        return server.client.responses.create(
            model="tiny-dense", input=text, max_output_tokens=3, **fields
        )

    other, first = create("Something else."), create(SECRET, instructions="Be brief.")
    second = create("Go on.", previous_response_id=first.id)
    quoting = create([{"type": "item_reference", "id": second.output[0].id}, user("Well?")])
    assert len({r.cache["session"] for r in (first, second, quoting)}) == 3
    body = {"input": "More.", "previous_response_id": second.id, "logit_bias": NO_END}
    body |= {"model": "tiny-dense", "stream": True, "max_output_tokens": 50}
    with http.stream("POST", ROUTE, json=body) as under_way:
        events = frames(under_way)
        next(events)
        http.delete(f"/v1/sessions/{first.cache['session']}").raise_for_status()
        last = list(events)[-1]["response"]["id"]
    gone = [first.id, second.id, quoting.id, last]
    assert [http.get(f"{ROUTE}/{name}").status_code for name in gone] == [404] * 4
    assert files_with(server.state, *traces_on(http, "tiny-dense")) == []
    assert server.client.responses.retrieve(other.id).id == other.id


def test_codexs_request_runs_without_its_hosted_tools(server, http):
    patch = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch"'}
    tools = [
        *TOOLS,
        {"type": "custom", "name": "apply_patch", "description": "Edit files.", "format": patch},
        {
            "type": "namespace",
            "name": "home",
            "description": "",
            "tools": [{"type": "function", **ALARM}],
        },
        {"type": "web_search", "external_web_access": False},
    ]
    history = [
        {
            "type": "message",
            "role": "developer",
            "content": [{"type": "input_text", "text": "Code."}],
        },
        user("Edit it."),
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
        {"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": "*** Begin"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done"},
    ]
    body = ask("parrot-tools", input=history, tools=tools, store=False, reasoning=None)
    body |= {"include": ["reasoning.encrypted_content"], "client_metadata": {"turn_id": "1"}}
    response = checked_events(http, body, headers=CODEX)[-1]["response"]
    assert (response["status"], response["output"][-1]["name"]) == ("completed", "get_weather")
    assert [tool["type"] for tool in response["tools"]] == ["function", "custom", "namespace"]
    assert wait_until(lambda: "'web_search' is left out" in server.log())


def forced_call(http, tool, choice, **fields):
    body = ask("parrot-tools", tools=[tool], tool_choice=choice, parallel_tool_calls=False)
    return checked_events(http, body | fields)[-1]["response"]["output"][-1]


def test_a_namespaced_call_names_its_namespace(http):
    tool = {"type": "namespace", "name": "home", "tools": [{"type": "function", **ALARM}]}
    call = forced_call(http, tool, "required")
    assert (call["type"], call["namespace"], call["name"]) == (
        "function_call",
        "home",
        "ring_alarm",
    )


def test_a_custom_call_carries_bare_text(http):
    tool = {"type": "custom", "name": "shout"}
    close_string = {"1": 20, "92": 10}  # a quote and a brace, once the parrot has said a piece
    call = forced_call(http, tool, tool, logit_bias=close_string)
    assert (call["type"], call["name"], call["input"]) == ("custom_tool_call", "shout", "<think>")


def test_an_overlong_prompt_is_a_400_but_a_failed_event_for_codex(http):
    body = ask(input=TOO_LONG, stream=True)
    assert refusal(http.post(ROUTE, json=body))["code"] == "context_length_exceeded"
    last = list(frames(http.post(ROUTE, json=body, headers=CODEX)))[-1]
    assert last["type"] == "response.failed"
    assert last["response"]["error"]["code"] == "context_length_exceeded"


def test_truncation_auto_drops_old_turns_and_says_so(http):
    response = http.post(ROUTE, json=ask(input=long_history(), truncation="auto")).json()
    assert (response["status"], response["dropped_messages"] > 0) == ("completed", True)


def test_the_token_limit_leaves_it_incomplete_with_logprobs(http):
    body = ask("tiny-dense", max_output_tokens=3, top_logprobs=2, logit_bias=NO_END)
    last = checked_events(http, body)[-1]
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    (message,) = last["response"]["output"]
    (part,) = message["content"]
    assert message["status"] == "incomplete"
    assert "".join(token["token"] for token in part["logprobs"]) == part["text"]


def test_a_text_format_is_enforced(http):
    text = {"format": {"type": "json_schema", "name": "it", "schema": ONE_VALUE, "strict": True}}
    response = Response.model_validate(http.post(ROUTE, json=ask("tiny-dense", text=text)).json())
    assert json.loads(response.output_text) == {"answer": "forty-two"}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": []}, "input"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
    ],
)
def test_what_has_no_sensible_answer_is_refused(http, fields, param):
    assert refusal(http.post(ROUTE, json=ask(**fields)))["param"] == param


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"background": True}, "background"),
        ({"input": [user([{"type": "input_image"}])]}, "image"),
        ({"input": [{"type": "web_search_call"}]}, "web_search_call"),
        (
            {"input": [user("Hi"), {"type": "tool_search_call", "arguments": {}}]},
            "tool_search_call",
        ),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "web_search"),
    ],
)
def test_what_cannot_be_honoured_is_left_out_with_a_warning(http, fields, words):
    response = http.post(ROUTE, json=ask(**fields))
    assert words in warnings_of(response)
    http.post(ROUTE, json=ask(previous_response_id=response.json()["id"])).raise_for_status()
