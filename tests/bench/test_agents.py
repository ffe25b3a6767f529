"""The agents' benchmark, on made-up requests of the same shapes."""

from dataclasses import asdict, replace

import pytest

from bench.agents import task
from bench.agents.growth import Growth, growths
from bench.agents.replay import measure, replay, totals, with_growth
from keepwarm import Message, Request, Tool
from tests.standins import standin

READ = Tool(
    "read", "Reads a file.", {"type": "object", "properties": {"filePath": {"type": "string"}}}
)
FIRST = Request(
    messages=[Message("system", "Be brief.\nToday is 2030-01-05"), Message("user", task.PLAN)],
    tools=[READ],
)


def following(request, *messages):
    return replace(request, messages=[*request.messages, task.reply_to(request), *messages])


def count_words(request):
    return len((request.prompt or " ".join(m.content for m in request.messages)).split())


def test_only_what_is_new_or_follows_a_rewrite_counts_as_added():
    second = following(FIRST, Message("tool", "one two three"))
    reply = len(task.reply_to(FIRST).content.split())

    def grown(**changes):
        first, later = growths([FIRST, replace(second, **changes)], count_words)
        assert first is None
        return later

    assert grown() == Growth(reply + 3, 0, [])
    assert grown(tools=[Tool("write", "Writes it."), READ]) == Growth(
        reply + 3 + 4, 0, ["the tool write was added"]
    )
    system, question, *rest = second.messages
    dated = replace(system, content=system.content.replace("05", "06"))
    assert grown(messages=[dated, question, *rest]) == Growth(reply + 6, 0, ["the date moved on"])
    edited = replace(question, content=f"{question.content} And why?")
    assert grown(messages=[system, edited, *rest]) == Growth(
        reply + 5, None, ["message 2 was rewritten"]
    )
    rewritten = replace(second, messages=[system, edited, *rest])
    *_, undone = growths([FIRST, second, rewritten, following(second)], count_words)
    assert undone.tokens == len(task.reply_to(second).content.split())


def entry_of(request, time):
    messages = [asdict(message) for message in request.messages]
    tools = [asdict(tool) for tool in request.tools]
    wire = [
        {"role": message.role, "content": message.content, "tool_call_id": message.tool_call_id}
        | {"tool_calls": [{"id": c.id, "function": asdict(c)} for c in message.tool_calls]}
        for message in request.messages
    ]
    body = {"messages": wire, "tools": [{"type": "function", "function": tool} for tool in tools]}
    path = "/v1/chat/completions"
    return {"time": time, "path": path, "body": body, "messages": messages, "tools": tools}


@pytest.mark.parametrize(
    ("name", "kill"), [("tiny-dense", False), ("tiny-hybrid", True), ("tiny-swa", False)]
)
def test_a_replay_decodes_the_script_and_prefills_what_is_added(name, kill):
    second = following(FIRST, Message("tool", "river " * 300, tool_call_id="call"))
    entries, model = [entry_of(each, 1.9e9) for each in (FIRST, second)], standin(name)
    rows = replay(entries, model, "--context 2048 --threads 1 --backend cpu", kill=kill)
    first, later = with_growth(rows, measure(entries, model, 2048))
    assert (first.added, first.prefilled) == (None, first.prompt)
    assert later.added == pytest.approx(later.prompt - first.prompt - first.generated, abs=5)
    prefilled, added = totals([first, later])
    assert 300 < added < 330
    assert added - 10 < prefilled < added + first.generated + 10


def test_a_read_ahead_is_counted(tmp_path):
    (template := tmp_path / "shouting.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content if loop.last else m.content | upper }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    entry = entry_of(Request(messages=[Message("user", task.SECOND)]), 1.9e9)
    (row,) = replay([entry], standin("tiny-dense"), f"--threads 1 --template {template}")
    assert row.read_ahead >= row.generated
