"""Made-up requests with the shapes of coding agents', on each kind of memory and with restarts."""

import io
import re
from dataclasses import replace
from datetime import datetime, timedelta
from unittest.mock import Mock

import pytest

from keepwarm import Message, Request, Tool, ToolCall, ToolCallDelta
from keepwarm.engine.worker import preprocessor
from tests.engine.runtimes.llama.in_process import InProcess
from tests.engine.sessions.logits import TOLERANCE, distance, prose, user, with_logits
from tests.standins import standin

NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
TOOLS = [Tool(f"tool{n}", f"{prose(150, n)}\nIt is quick.", NOTHING) for n in range(4)]
MARKUP = 60  # tokens around a call and its result, or a reply and a question


class Agent:
    def __init__(self, model, folder, monkeypatch, **fields):
        self.start = lambda: InProcess(model, folder, context=4096, saves=True)
        self.server, self.history, self.tools, self.fields = self.start(), [], TOOLS, fields
        self.now = datetime(2030, 1, 5, 23, 50)
        monkeypatch.setattr(preprocessor, "time", Mock(time=lambda: self.now.timestamp()))

    def send(self, *messages, **fields):
        """Gives the tokens that were prefilled."""
        self.history = [*self.history, *messages]
        system = Message("system", f"{prose(200, 9)}\n\nDate: {self.now:%a %b %d %Y}")
        fields = {"max_tokens": 1, "thinking": False, **self.fields, **fields}
        self.request = Request(messages=[system, *self.history], tools=self.tools, **fields)
        self.reply = self.server.generate(with_logits(self.request))
        self.statistics = self.reply.finished.statistics
        return self.statistics.prompt_tokens - self.statistics.cached_tokens

    def call(self, **fields):
        call = ToolCall(f"call{len(self.history):05}", "tool0", "{}")
        result = Message("tool", prose(100, len(self.history)), tool_call_id=call.id)
        return self.send(Message("assistant", tool_calls=[call]), result, **fields)

    def ask(self, **fields):
        return self.send(Message("assistant", "Done."), user(100, len(self.history)), **fields)


@pytest.fixture
def agent(tiny, tmp_path, monkeypatch):
    return Agent(tiny, tmp_path, monkeypatch, is_owner=False)


def test_a_task_prefills_what_it_adds(agent):
    agent.send(user(10, 0))
    for _ in range(3):
        assert agent.call() < 100 + MARKUP
    assert agent.ask() < 100 + MARKUP

    agent.tools = [TOOLS[3], Tool("draw", prose(30, 5), NOTHING), *TOOLS[:3]]
    assert 130 < agent.call() < 130 + 2 * MARKUP
    agent.server, agent.now = agent.start(), agent.now + timedelta(minutes=20)
    agent.tools = [*agent.tools[:-1], replace(TOOLS[2], description=prose(150, 2))]
    assert agent.ask() < 100 + 2 * MARKUP
    assert "told the new time and about the tool tool2" in agent.statistics.cache_reason
    assert agent.call() < 100 + MARKUP
    assert len(agent.server.sessions()) == 1

    agent.history[2] = replace(agent.history[2], content="Cleared.")
    agent.send()
    assert agent.statistics.cache_reason.startswith("message 4 was edited")


def test_only_the_tools_that_are_there_now_can_be_called(tmp_path, monkeypatch):
    agent = Agent(standin("tiny-dense"), tmp_path, monkeypatch)
    agent.tools = TOOLS[:2]
    agent.send(user(10, 0))
    agent.call()
    agent.tools = [TOOLS[0], Tool("draw", "Draws.", NOTHING)]
    agent.call(tool_choice="required", max_tokens=60, logit_bias=[("tool", -100)])
    assert agent.reply.message.tool_calls[0].name == "draw"
    agent.send(tool_choice="required", max_tokens=60, logit_bias=[("1", 100), ("draw", -100)])
    assert {call.name for call in agent.reply.message.tool_calls} <= {"tool0", "draw"}
    assert agent.reply.message.tool_calls
    assert agent.statistics.cached_tokens > 400


def test_a_hybrids_subagent_and_next_task_resume_where_they_branch(tmp_path, monkeypatch):
    agent = Agent(standin("tiny-hybrid"), tmp_path, monkeypatch)
    agent.send(user(10, 0))
    for _ in range(8):
        agent.call()
    agent.server, agent.history, agent.now = agent.start(), [], agent.now + timedelta(days=1)
    assert agent.send(user(10, 1)) < 10 + 1.5 * MARKUP
    assert agent.statistics.cache_reason.startswith("the chat is new")
    for left_out in 1, 2, 3:
        agent.history, agent.tools = [], [*TOOLS[:left_out], *TOOLS[left_out + 1 :]]
        agent.send(user(10, 2 + left_out))
        shared = int(re.search(r"has (\d+) tokens in common", agent.statistics.cache_reason)[1])
        assert 150 * left_out < shared < agent.statistics.cached_tokens + 32


def test_a_hybrid_resumes_before_the_files_that_precede_the_question(tmp_path, monkeypatch):
    agent, ok = Agent(standin("tiny-hybrid"), tmp_path, monkeypatch), Message("assistant", "Ok.")
    agent.tools, opening, question = [], [user(700, 0), ok], user(10, 2)
    agent.send(*opening, user(50, 1), ok, question)
    agent.server, agent.history = agent.start(), []
    assert agent.send(*opening, question, ok, user(50, 3), ok, user(10, 4)) < 70 + MARKUP


def test_a_model_that_wants_a_tool_that_has_gone_does_not_get_it(tmp_path, monkeypatch):
    agent = Agent(standin("parrot-tools"), tmp_path, monkeypatch, max_tokens=30, thinking=True)
    city = {"type": "object", "properties": {"city": {"type": "string"}, "days": {}}}
    agent.tools = [TOOLS[0], Tool("get_weather", "Forecasts.", city)]
    agent.send(user(10, 0))
    assert [call.name for call in agent.reply.message.tool_calls] == ["get_weather"]
    messages = [*agent.request.messages, agent.reply.message, user(10, 1)]
    (reply,) = agent.server.run(
        with_logits(replace(agent.request, messages=messages, tools=TOOLS[:1]))
    )
    assert "told about the tool get_weather" in reply.job.conversation.remark
    assert not any(isinstance(event, ToolCallDelta) for event in reply.events)


def test_an_empty_thinking_block_stays_unless_reuse_is_exact(tmp_path, monkeypatch):
    agent = Agent(standin("tiny-hybrid"), tmp_path, monkeypatch)
    agent.send(user(10, 0))
    agent.call()
    agent.call()
    agent.server = agent.start()
    assert agent.ask() < 100 + MARKUP
    kept = agent.reply
    assert agent.send(reuse="exact") > 300
    cold = agent.server.generate(with_logits(replace(agent.request, cache=False)))
    assert distance(agent.reply, cold) < TOLERANCE < distance(kept, cold)


def test_an_exported_chat_goes_on_as_it_was_told(start_engine, tmp_path):
    model, history, file = standin("tiny-dense"), [], io.BytesIO()

    def ask(engine, tools):
        history.append(user(20, len(history)))
        reply = engine.generate(Request(messages=history, tools=tools, max_tokens=2))
        history.append(reply.message)
        return reply.finished.statistics

    engine = start_engine(model)
    ask(engine, TOOLS[1:2])
    file.writelines(engine.export_session(ask(engine, TOOLS[:2]).session))
    engine = start_engine(model, state=tmp_path / "elsewhere")
    engine.import_session(file)
    statistics = ask(engine, TOOLS[:2])
    assert statistics.prompt_tokens - statistics.cached_tokens < MARKUP
