"""Drafts on the real llama.cpp. Their gain is measured in steps, not in time."""

import json
import logging

import gguf
import pytest

from keepwarm import InsufficientMemoryError, Message, ModelError, Request, Sampling
from keepwarm.engine.worker.scheduler.speculation import speculator
from keepwarm.engine.worker.scheduler.speculation.drafts import DraftCost, Drafter
from keepwarm.engine.worker.scheduler.speculation.payoff import Payoff
from tests.engine.runtimes.llama.in_process import InProcess
from tests.real_models import smollm2
from tests.standins import COUNTING, standin

KEYS = ["is_a_member_of_the_european_union", "has_a_coast_on_the_atlantic_ocean"]
SCHEMA = {"properties": {key: {"type": "boolean"} for key in KEYS}, "required": KEYS}
SENTENCE = "The old lighthouse keeper climbed the stairs every evening to light the great lamp. "
REQUESTS = {
    "a grammar": {"messages": [Message("user", "Describe France.")], "json_schema": SCHEMA},
    "a repeat": {"prompt": SENTENCE * 3 + "The"},
}
GREEDY = Sampling(temperature=0)
STORY = Request(messages=[Message("user", "Tell me about tides.")], max_tokens=48, sampling=GREEDY)


@pytest.fixture
def free_drafts(monkeypatch):
    """Costs that neither depend on this machine's load nor keep the drafts short."""
    monkeypatch.setattr(DraftCost, "observe", lambda cost, *_: setattr(cost, "relative", 0.02))
    monkeypatch.setattr(Payoff, "length", lambda _, cost, most, replays: min(most, 4))
    monkeypatch.setattr(Payoff, "observe", lambda *_: None)
    monkeypatch.setattr(Payoff, "observe_draft", lambda *_: None)


@pytest.fixture
def only_the_model(free_drafts, monkeypatch):
    monkeypatch.setattr(Drafter, "draft", lambda *_, **__: [])


@pytest.mark.parametrize("cause", REQUESTS)
def test_drafts_save_steps_and_leave_the_reply_as_it_was(cause, tmp_path, free_drafts):
    model = InProcess(smollm2("F16"), tmp_path, context=256)
    request = Request(**REQUESTS[cause], max_tokens=100, sampling=GREEDY, cache=False)
    (drafted,), few = model.run(request), model.steps
    (plain,), many = model.run_without_drafts(request), model.steps
    assert drafted.text == plain.text
    assert few < many / 2
    text = plain.text
    assert list(json.loads(text)) == KEYS if cause == "a grammar" else "keeper climbed" in text


@pytest.mark.parametrize("name", ["tiny-dense", "tiny-swa", "tiny-hybrid"])
def test_half_wrong_drafts_in_a_batch_leave_no_trace(name, tmp_path, monkeypatch):
    model = InProcess(standin(name), tmp_path)
    options = {"max_tokens": 90, "sampling": GREEDY, "logprobs": 0, "cache": False}
    requests = [Request(prompt=list(range(first, first + 20)), **options) for first in (300, 900)]
    plain = model.run_without_drafts(*requests)
    known = {reply.job.tokens[0]: reply.job.tokens for reply in plain}

    def guess(_, job, width, most):
        at = len(job.tokens)
        return [t + (i % 7 == 0) for i, t in enumerate(known[job.tokens[0]][at : at + 4], at)]

    monkeypatch.setattr(speculator.Speculator, "_from_text", guess)
    for drafted, expected in zip(model.run(*requests), plain, strict=True):
        assert drafted.logprobs == pytest.approx(expected.logprobs, abs=0.02)
        assert 20 < drafted.statistics.accepted_tokens < drafted.statistics.drafted_tokens


def test_a_smaller_model_drafts_and_a_seed_gives_the_same_reply(tmp_path, only_the_model):
    model = InProcess(smollm2("F16"), tmp_path, draft_model=str(smollm2("Q8_0")))
    long_ago = [Message("system", SENTENCE * 25), Message("user", "What does the keeper do?")]
    sampled = Request(messages=long_ago, max_tokens=40, sampling=Sampling(temperature=0.5, seed=3))
    drafted = model.run(STORY, sampled)
    assert [one.text for one in drafted] == [
        one.text for one in model.run_without_drafts(STORY, sampled)
    ]
    assert drafted[0].statistics.accepted_tokens > 0.8 * drafted[0].statistics.drafted_tokens > 15
    assert drafted[1].statistics.accepted_tokens > 3


def test_a_recurrent_model_can_be_the_one_that_drafts(tmp_path, only_the_model):
    """It is a copy of the target, so it is right unless its state has gone wrong."""
    copy = tmp_path / "copy.gguf"
    copy.write_bytes(standin("tiny-hybrid").read_bytes())
    model = InProcess(standin("tiny-hybrid"), tmp_path, draft_model="copy", models=[tmp_path])
    (drafted,) = model.run(STORY)
    assert drafted.text == model.run_without_drafts(STORY)[0].text
    assert drafted.statistics.accepted_tokens == drafted.statistics.drafted_tokens > 3


def test_an_mtp_head_gets_the_right_hidden_states(tmp_path, only_the_model):
    model = InProcess(standin("parrot-mtp"), tmp_path, draft_model="mtp")
    for reply in model.run(Request(prompt="Count."), Request(prompt="Now count to forty.")):
        assert reply.text == b"".join(COUNTING).decode()
        assert reply.statistics.accepted_tokens == reply.statistics.drafted_tokens >= 25


def test_a_useless_mtp_head_changes_nothing(tmp_path, only_the_model):
    model = InProcess(standin("tiny-mtp"), tmp_path, draft_model="mtp")
    assert model.run(STORY)[0].text == model.run_without_drafts(STORY)[0].text


@pytest.mark.parametrize("draft", ["mtp", "tiny-hybrid"])
def test_a_session_resumes_whole_with_a_draft_model_that_never_saw_it(draft, start_engine):
    first = start_engine(standin("tiny-mtp")).generate(STORY)
    standin("tiny-hybrid")
    engine = start_engine(standin("tiny-mtp"), defaults={"draft_model": draft})
    again = engine.generate(STORY)
    assert again.message == first.message
    statistics = again.finished.statistics
    assert statistics.cache_source == "disk"
    assert statistics.prompt_tokens - statistics.cached_tokens <= 8


@pytest.mark.parametrize(
    ("draft", "why"), [("mtp", "no MTP head"), ("tiny-swa", "different vocabularies")]
)
def test_a_model_that_cannot_draft_is_left_out_with_a_warning(draft, why, start_engine, caplog):
    standin("tiny-swa")
    engine = start_engine(standin("tiny-dense"), defaults={"draft_model": draft})
    with caplog.at_level(logging.WARNING):
        assert engine.generate(STORY).message.content
    assert why in caplog.text


def test_a_misspelt_draft_model_is_named(start_engine):
    engine = start_engine(standin("tiny-dense"), defaults={"draft_model": "tiny-dence"})
    with pytest.raises(ModelError, match=r"draft_model.*no model 'tiny-dence'.*tiny-dense"):
        engine.generate(STORY)


def test_a_head_in_a_file_of_its_own_serves_only_a_model_of_its_width(
    tmp_path, start_engine, caplog, only_the_model
):
    source, head = gguf.GGUFReader(standin("parrot-mtp")), tmp_path / "head.gguf"
    out = gguf.GGUFWriter(head, "qwen35")
    for name, field in source.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            out.add_key_value(name, field.contents(), *field.types)
    for tensor in source.tensors:
        if not tensor.name.startswith("blk.") or tensor.name.startswith("blk.4."):
            out.add_tensor(tensor.name, tensor.data)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()

    (reply,) = InProcess(standin("parrot-mtp"), tmp_path, draft_model=str(head)).run(
        Request(prompt="Count.")
    )
    assert reply.statistics.accepted_tokens >= 25
    engine = start_engine(standin("tiny-hybrid"), defaults={"draft_model": str(head)})
    assert engine.generate(STORY).finished.reason == "length"
    assert "that head is another model's" in caplog.text


def test_a_draft_model_that_does_not_fit_is_blamed(start_engine):
    own = {"draft_model": str(smollm2("F16"))}
    engine = start_engine(smollm2(), defaults=own, max_memory=500 << 20)
    with pytest.raises(InsufficientMemoryError, match="draft_model needs"):
        engine.generate(STORY)
