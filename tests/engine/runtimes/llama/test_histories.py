"""Any history renders, on every chat template in the pinned archive."""

import json
import random
import re

import pytest

from keepwarm import InvalidRequestError, Message, Request, Tool, ToolCall
from keepwarm.engine.runtimes.llama.grammar import constraints
from keepwarm.engine.runtimes.llama.prompt import chat
from tests.engine.runtimes.llama.conftest import load_vocabulary
from tests.engine.runtimes.llama.grammar import Grammar
from tests.standins import UPSTREAM_MODELS, standin

TEMPLATES = sorted((UPSTREAM_MODELS / "templates").glob("*.jinja"))
SPEECH_TEMPLATES = {
    *("MiniMaxAI-MiniMax-Music3-tts", "Zyphra-ZONOS3-Mini-tts"),
    *("hexgrad-Kokoro-82M-tts", "n4ze3m-tiny-voca-tts"),
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = Tool("get_weather", "Weather.", CITY)
ODD_PARAMETERS = [
    True,
    {},
    {"type": "array"},
    {"type": ["string", "null"]},
    {"$ref": "#"},
    {"type": "dict"},
]
USUAL = [
    "user",
    "system",
    "system user assistant user",
    "system developer user",
    "developer user assistant system user",
    "user user assistant assistant user",
    "system assistant user",
    "user calls result result assistant user",
    "user call result user",
    "user text+call result",
    "system call result",
    "user cut-call user",
]
TURNS = ["system", "developer", "user", "user", "assistant", "assistant"]
TURNS += ["call", "calls", "text+call", "cut-call", "result", "result", "result", "empty"]
MARK = re.compile(r"Word\d+x")

chat_templates = pytest.mark.parametrize(
    "template", [t for t in TEMPLATES if t.stem not in SPEECH_TEMPLATES], ids=lambda path: path.stem
)


def history(turns, rng):
    marks, messages, unanswered = (f"Word{n}x" for n in range(999)), [], []
    for turn in turns:
        if turn == "result":
            call_id = unanswered.pop(rng.randrange(len(unanswered))) if unanswered else "stray"
            messages.append(Message("tool", next(marks), tool_call_id=call_id))
        elif "call" in turn:
            calls = []
            for _ in range(1 + turn.endswith("s")):
                arguments = json.dumps({"city": next(marks)})[: -2 if "cut" in turn else None]
                unanswered.append(rng.choice(["", f"call_{rng.getrandbits(96):x}", "call_0"]))
                calls.append(ToolCall(unanswered[-1], TOOL.name, arguments))
            messages.append(Message("assistant", next(marks) * ("text" in turn), tool_calls=calls))
        elif turn == "empty":
            messages.append(Message(rng.choice(["system", "user", "assistant"])))
        else:
            messages.append(Message(turn, next(marks)))
    return messages


def histories(seed, count):
    rng = random.Random(seed)
    shapes = [turns.split() for turns in USUAL]
    shapes += [rng.choices(TURNS, k=rng.randint(1, 8)) for _ in range(count)]
    return [(turns, history(turns, rng), rng.choice([[], [TOOL]])) for turns in shapes]


@pytest.fixture
def prompt(prompter_for, template):
    prompter, _ = prompter_for(standin("tiny-dense"), template.read_text())
    return lambda messages, tools: (
        prompter.prompt(Request(messages=messages, tools=tools), 0).prompt
    )


@chat_templates
def test_nothing_of_a_history_is_missing_from_its_prompt(template, prompt):
    for turns, messages, tools in histories(template.stem, 25):
        missing = set(MARK.findall(str(messages))) - set(MARK.findall(prompt(messages, tools)))
        assert not missing, (turns, bool(tools))


@chat_templates
def test_an_odd_turn_leaves_the_turns_before_it_cached(template, prompt):
    """Some templates rewrite earlier turns even in a tidy history. That is theirs to do."""
    roles = ["system", "user", "assistant", "user", "assistant"]
    opening = [Message(role, f"Early{n}.") for n, role in enumerate(roles)]
    tidy = [opening[:4], [*opening, *history(["user", "call", "result"], random.Random(0))]]
    for tools in [], [TOOL]:
        usual = prompt([*opening, Message("user", "Next.")], tools)
        kept = usual[: usual.index("Early3.")]
        is_stable = all(prompt(messages, tools).startswith(kept) for messages in tidy)
        for turns, later, offered in histories(template.stem, 10):
            if offered == tools and is_stable and usual.index("Early0.") < len(kept):
                odd = prompt([*opening, *later, Message("user", "Next.")], tools)
                assert odd.startswith(kept), turns


@chat_templates
def test_odd_tools_and_a_schema_render_and_have_a_grammar(template, prompter_for):
    prompter, vocabulary = prompter_for(standin("tiny-dense"), template.read_text())
    odd = [
        Tool(f"odd{n}", parameters={"type": "object", "properties": {"a": p}})
        for n, p in enumerate(ODD_PARAMETERS)
    ]
    for options in {}, {"tool_choice": "required"}, {"json_schema": CITY}:
        request = Request(messages=[Message("user", "Hello.")], tools=[TOOL, *odd], **options)
        shown = prompter.prompt(request, 0)
        assert [tool.name for tool in request.tools if tool.name not in shown.prompt] == []
        schemas = constraints.enforceable_schemas(request, vocabulary.handle)
        found = constraints.for_chat(schemas.request, shown, prompter, 0)
        assert found.is_strict or not options
        grammar = found.request.grammar or found.chat_grammar or found.chat.grammar
        assert not grammar or Grammar(vocabulary, grammar)


@pytest.mark.parametrize(
    "template", [t for t in TEMPLATES if t.stem in SPEECH_TEMPLATES], ids=lambda path: path.stem
)
def test_a_template_for_speech_refuses_a_chat(prompt):
    with pytest.raises(InvalidRequestError, match=r"refused this request: (Callee|Jinja)"):
        prompt([Message("user", "Hello.")], [])


def test_gemma_4s_shortened_loops_change_no_prompt(monkeypatch):
    source = (UPSTREAM_MODELS / "templates/google-gemma-4-31B-it.jinja").read_text()
    assert all(re.search(loop, source) for loop in chat.SHORTER_LOOPS)
    quick = chat.Template(load_vocabulary(standin("tiny-dense")), source)
    monkeypatch.setattr(chat, "SHORTER_LOOPS", {})
    given = chat.Template(load_vocabulary(standin("tiny-dense")), source)
    turns = ["user", "assistant", "call", "calls", "text+call", "result", "result", "result"]
    for rng in map(random.Random, range(60)):
        request = Request(messages=history(rng.choices(turns, k=20), rng), tools=[TOOL])
        assert quick.render(request).prompt == given.render(request).prompt
