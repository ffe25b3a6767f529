"""The approximate head on a real model, against its exact one."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keepwarm import Message, ModelSettings, Request, Sampling, Settings, Tool
from keepwarm.engine.models import head_file
from keepwarm.engine.models.describe import describe
from keepwarm.engine.runtimes.llama.head.build import Check
from keepwarm.engine.runtimes.llama.native import bridge, llama
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice, make_folder
from keepwarm.engine.tuning.trials import Trials
from tests.real_models import smollm2
from tests.standins import UPSTREAM_MODELS

CHAT = Request(messages=[Message("user", "Name some rivers.")], max_tokens=12, cache=False)
WITH_TOOLS = UPSTREAM_MODELS / "templates/Qwen-Qwen2.5-7B-Instruct.jinja"
OWN = ModelSettings(threads=2, context=512, approximate_head=True, template=WITH_TOOLS)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    settings = Settings(state=tmp_path_factory.mktemp("state"), defaults=ModelSettings(threads=1))
    make_folder(settings.state)
    trials = Trials(describe((smollm2(),)), settings)
    trials.build_head(Choice())
    return trials


@pytest.fixture(scope="module")
def runtime(trials):
    load = make_plan(trials.info, replace(trials.settings, defaults=OWN), Choice()).load
    yield LlamaRuntime(load, lambda *_: None, lambda: trials.weights_digest)
    bridge.kw_use_head(None)


def logits_after(runtime, *entries):
    runtime.kv_cache.wipe()
    runtime.step(entries)
    rows, context = sum(entry.outputs for entry in entries), runtime._context.handle
    return np.ctypeslib.as_array(llama.llama_get_logits(context), (rows, 49152)).copy()


def is_exact(runtime, *requests):
    prompts = [runtime.prepare(request, 0) for request in requests]
    entries = [
        BatchEntry(i, 0, prompt.tokens[-4:], 1, prompt.shortlist)
        for i, prompt in enumerate(prompts)
    ]
    return np.isfinite(logits_after(runtime, *entries)).all()


@pytest.mark.parametrize("rows", [1, 2, 7, 16])
def test_the_shortlist_has_the_exact_heads_logits(trials, runtime, rows):
    tokens = runtime.prepare(CHAT, 0).tokens
    exact = logits_after(runtime, BatchEntry(0, 0, tokens, rows))
    approximate = logits_after(runtime, BatchEntry(0, 0, tokens, rows, shortlist=40))
    listed = np.isfinite(approximate)
    assert set(listed.sum(axis=1)) == {head_file.read(trials.head_path)[0].shortlist}
    assert np.take_along_axis(listed, np.argsort(-exact)[:, :20], axis=1).all()
    # Equal to the bit, unless ggml has repacked its own copy.
    np.testing.assert_allclose(approximate[listed], exact[listed], atol=0.25)


@pytest.mark.parametrize(
    "change",
    [
        {"logprobs": 0},
        {"logit_bias": [(7, 5.0)]},
        {"grammar": 'root ::= "yes"'},
        {"json_schema": {"type": "object"}},
        {"tools": [Tool("look_up")]},
        {"sampling": Sampling(top_k=0)},
        {"sampling": Sampling(top_k=129)},
        {"sampling": Sampling(presence_penalty=-1)},
        {"sampling": Sampling(repeat_penalty=1.1, repeat_last_n=256)},
    ],
    ids=str,
)
def test_a_request_that_needs_more_makes_its_step_exact(runtime, change):
    assert not is_exact(runtime, CHAT, CHAT)
    assert is_exact(runtime, CHAT, replace(CHAT, **change))


def test_an_engine_says_the_same_with_it_without_it_and_with_it_damaged(
    trials, start_engine, tmp_path
):
    shutil.copytree(trials.settings.state, tmp_path / "state")
    path = tmp_path / "state/tuning" / trials.head_path.name

    def reply(approximate):
        engine = start_engine(smollm2(), defaults={"approximate_head": approximate})
        message = engine.generate(replace(CHAT, sampling=Sampling(temperature=0))).message
        maps = Path(f"/proc/{engine.loaded()[0].pid}/maps")
        return message, path.name in maps.read_text()

    message, mapped = reply(False)
    assert not mapped
    assert reply(True) == (message, True)
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:5000] + bytes(len(content) - 5016) + content[-16:])
    assert reply(True) == (message, False)


def test_a_file_opens_only_whole_and_under_its_own_name(tmp_path):
    facts, path = head_file.Facts(512, 40, 0, 64), head_file.path_of(tmp_path, "ours")
    head_file.write(path, facts, memoryview(b"arrays"))
    assert head_file.read(path) == (facts, b"arrays")
    assert head_file.read(shutil.copy(path, head_file.path_of(tmp_path, "theirs"))) is None
    whole = path.read_bytes()
    for index in range(len(whole)):
        for damaged in (
            whole[:index],
            whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :],
        ):
            path.write_bytes(damaged)
            assert head_file.read(path) is None


def test_the_check_wants_every_top_token_and_nearly_all_of_the_rest():
    found = np.ones((2000, 128), bool)
    found[:200, 50] = False
    assert Check.of(found).depth() == 50
    found[0, 0] = False
    assert Check.of(found).depth() == 0
