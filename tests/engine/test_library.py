"""The engine as a program uses it, on real models."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import gguf
import pytest

from keepwarm import (
    ContentDelta,
    ContextLengthError,
    Finished,
    InvalidRequestError,
    Message,
    ModelError,
    Request,
    Sampling,
    Started,
    Tool,
    ToolCall,
    WorkerError,
    gather,
)
from keepwarm.engine.runtimes.truncation import cut_at, cuts_of
from tests.engine.sessions.logits import user
from tests.real_models import minilm, smollm2
from tests.standins import ROOT, standin

GREEDY = Sampling(temperature=0)
CAPITAL = Request(messages=[Message("user", "What is the capital of France?")], sampling=GREEDY)


def test_generate_stream_statistics_reset_and_close(start_engine):
    engine = start_engine(smollm2())
    assert engine.last_statistics is None
    reply = engine.generate(replace(CAPITAL, max_tokens=12))
    assert "Paris" in reply.message.content
    assert engine.last_statistics == reply.finished.statistics

    async def events():
        return [event async for event in engine.stream(replace(CAPITAL, max_tokens=12))]

    engine.reset()
    first, *middle, last = asyncio.run(events())
    assert (type(first), type(last)) == (Started, Finished)
    assert "Paris" in "".join(event.text for event in middle if isinstance(event, ContentDelta))
    assert last.statistics.cache_source == "disk"
    engine.close()
    with pytest.raises(WorkerError, match="closed"):
        engine.generate(CAPITAL)


def test_a_seed_repeats_and_the_shortlist_samples_as_the_full_chain_does(start_engine):
    engine = start_engine(standin("tiny-dense"))

    def say(seed, **options):
        sampling = Sampling(seed=seed, temperature=1.5, repeat_penalty=1.3, presence_penalty=0.5)
        request = Request(prompt="river", max_tokens=30, sampling=sampling, cache=False, **options)
        return engine.generate(request).message.content

    assert say(1) == say(1) == say(1, logit_bias=[(0, 0.0)]) != say(2)


def test_a_template_file_overrides_the_models_and_a_broken_one_is_named(start_engine, tmp_path):
    (template := tmp_path / "mine.jinja").write_text("{{ messages[-1].content }}", "utf-8-sig")
    engine = start_engine(standin("tiny-dense"), defaults={"template": template})
    assert engine.count_tokens(Request(messages=[Message("user", "one two")])) == 2
    reply = engine.generate(replace(CAPITAL, tools=[Tool("anything")]))
    assert "generic format" in reply.started.warnings[0]
    template.write_text("{% if %}")
    with pytest.raises(ModelError, match=r"mine\.jinja cannot be used"):
        start_engine(standin("tiny-dense"), defaults={"template": template}).generate(CAPITAL)


@pytest.mark.parametrize(
    ("setting", "asked", "thinks"),
    [
        ({}, {}, True),
        ({"thinking": False}, {}, False),
        ({"thinking": False}, {"thinking": True}, True),
    ],
)
def test_thinking_follows_the_request_then_the_setting(start_engine, setting, asked, thinks):
    engine = start_engine(standin("tiny-hybrid"), defaults=setting)
    message = engine.generate(replace(CAPITAL, max_tokens=4, **asked)).message
    assert (bool(message.reasoning), bool(message.content)) == (thinks, not thinks)


def test_a_thinking_budget_ends_the_thought(start_engine):
    engine = start_engine(standin("tiny-hybrid"), defaults={"thinking_budget": 5})
    reply = engine.generate(replace(CAPITAL, max_tokens=12))
    assert 3 <= len(reply.message.reasoning.split()) <= 5
    assert reply.message.content


@pytest.mark.parametrize("model", ["tiny-dense", "tiny-swa", "tiny-hybrid"])
def test_a_named_tool_is_called_on_each_family_of_template(start_engine, model):
    schema = {"type": "object", "properties": {"n": {"type": "boolean"}}, "required": ["n"]}
    tools = [Tool("first", parameters=schema), Tool("second", parameters=schema)]
    request = replace(CAPITAL, tools=tools, required_tool="second", thinking=False, max_tokens=200)
    reply = start_engine(standin(model)).generate(request)
    assert [call.name for call in reply.message.tool_calls] == ["second"]
    assert reply.finished.reason == "tool_calls"


def test_a_long_chat_is_refused_or_on_request_cut_in_stable_steps(start_engine):
    engine = start_engine(standin("tiny-dense"), defaults={"context": 1024})
    history, cuts = [Message("system", "Be brief.")], []
    for turn in range(60):
        history.append(user(25, turn))
        reply = engine.generate(Request(messages=history, max_tokens=5, truncate=True))
        statistics = reply.finished.statistics
        if cuts[-1:] == [reply.started.dropped_messages]:
            assert statistics.prompt_tokens - statistics.cached_tokens < 45
        cuts.append(reply.started.dropped_messages)
        history.append(reply.message)
    assert cuts == sorted(cuts)
    assert 3 <= len(set(cuts)) <= 7
    with pytest.raises(ContextLengthError, match="maximum context length is 1024 tokens"):
        engine.generate(Request(messages=history))


@pytest.mark.parametrize("word", ["river ", "a"])
def test_a_huge_prompt_is_refused_without_being_counted_to_its_end(start_engine, word):
    engine, huge = start_engine(standin("tiny-dense")), [Message("user", word * 2_000_000)]
    for ask in (engine.generate, engine.count_tokens):
        with pytest.raises(ContextLengthError, match=r"is 2048 tokens.*more than 18432 tokens"):
            ask(Request(messages=huge))
    with pytest.raises(ContextLengthError, match="resulted in 5000 tokens"):
        engine.generate(Request(prompt=" river" * 5000))


def test_a_schema_may_refer_to_itself_and_template_arguments_cannot_replace_the_chat(start_engine):
    engine = start_engine(standin("tiny-dense"))
    next_one = {"anyOf": [{"$ref": "#"}, {"type": "null"}]}
    schema = {"type": "object", "properties": {"next": next_one}, "required": ["next"]}
    reply = engine.generate(replace(CAPITAL, json_schema=schema, max_tokens=20))
    assert "".join(reply.message.content.split()).startswith('{"next":')
    with pytest.raises(InvalidRequestError, match="cannot include"):
        engine.generate(replace(CAPITAL, template_kwargs={"messages": []}))


def test_a_cut_keeps_the_instructions_the_question_and_each_call_with_its_result():
    history = [Message("system", "rules"), Message("user", "task")]
    for step in range(30):
        call = ToolCall(str(step), "run", "{}")
        history += [
            Message("assistant", tool_calls=[call]),
            Message("tool", "x" * 50, tool_call_id=call.id),
        ]
    cuts = [cut_at(history, cut.first) for cut in cuts_of(history, 600, len)]
    assert cuts
    for kept in cuts:
        assert kept[:2] == history[:2]
        assert kept[2].tool_calls
        assert kept[2:] == history[2 - len(kept) :]


def test_the_manuals_example_runs(tmp_path):
    example = (ROOT / "docs/guides/library.md").read_text().split("```")[1].removeprefix("python")
    (tmp_path / "model.gguf").symlink_to(smollm2())
    home = os.environ | {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("DATA", "STATE")}
    said = subprocess.check_output(
        [sys.executable, "-c", example], cwd=tmp_path, env=home, text=True
    )
    assert re.search(r"\n[1-9]\d+ tokens came from the cache", said)


def test_choices_that_branch_from_a_hybrids_stored_prompt_all_get_replies(start_engine):
    """A checkpoint from before the reply is then stored after later rows."""
    engine = start_engine(standin("tiny-hybrid"))
    for seeds in [0], [10], [20, 21], [30, 31]:
        samplings = [Sampling(temperature=1.5, seed=seed) for seed in seeds]
        asked = [Request(prompt="word other " * 40, max_tokens=300, sampling=s) for s in samplings]
        replies = list(map(gather, [engine.stream(each) for each in asked]))
        assert all(reply.message.content for reply in replies)


def test_an_embedding_that_is_not_a_number_is_an_error(start_engine, tmp_path):
    damaged = shutil.copy(minilm(), tmp_path / "damaged.gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(damaged, "r+").tensors}
    tensors["blk.5.layer_output_norm.weight"].data[0] = float("nan")
    with pytest.raises(ModelError, match="damaged computed numbers that are not finite"):
        start_engine(damaged).embed(["a fox"])
