"""Models are planned for the memory of their GPUs."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from keepwarm import InsufficientMemoryError, ModelSettings, Request, Settings
from keepwarm.engine.models.describe import describe
from keepwarm.engine.runtimes.llama import devices
from keepwarm.engine.supervisor import plan
from keepwarm.engine.supervisor.tuned import Choice
from tests.standins import standin

GIB = 1 << 30
SAY = Request(prompt="river stone", max_tokens=3)
UNNAMED = {"backend": None}


@pytest.fixture
def plan_8b(monkeypatch):
    sizes = {"size": 5 * GIB, "kv_per_token": 73728, "width": 4096, "feed_forward": 12288}
    sizes |= {"heads": 32, "activations": 3 * 12288 + 5 * 4096}
    info = replace(describe((standin("tiny-dense"),)), layers=36, trained_context=40960, **sizes)

    def make(gpu, memory, **own):
        monkeypatch.setattr(plan, "gpu_memory", lambda *_: int(gpu * GIB))
        settings = Settings(max_memory=memory * GIB, defaults=ModelSettings(**own))
        return plan.make_plan(info, settings, Choice())

    return make


@pytest.mark.parametrize(
    ("gpu", "sizes"),
    [
        (24, (32768, 32, 2048)),
        (8, (16384, 32, 2048)),
        (7.75, (16384, 32, None)),
        (4, (8192, 4, None)),
        (0, (32768, 4, None)),
    ],
)
def test_context_parallel_and_batch_follow_the_gpu(plan_8b, gpu, sizes):
    load = plan_8b(gpu, 32).load
    assert (load.context, load.parallel, load.settings.batch) == sizes


def test_steps_stay_small_where_attention_scores_would_overfill_the_gpu(plan_8b):
    assert plan_8b(16, 32).load.settings.batch == 2048
    plain = plan_8b(16, 32, flash_attention=False).load
    assert plain.settings.batch is None
    assert plain.memory < 16 * GIB


def test_the_context_leaves_room_for_attention_scores(plan_8b):
    assert plan_8b(0, 18).load.context == 32768
    assert plan_8b(0, 18, flash_attention=False).load.context == 16384


def test_settings_stand(plan_8b):
    load = plan_8b(24, 32, context=1024, parallel=2, batch=64).load
    assert (load.context, load.parallel, load.settings.batch) == (1024, 2, 64)


def test_only_what_the_gpu_cannot_take_is_charged_to_the_machine(plan_8b):
    assert plan_8b(0, 2).refusal
    assert not plan_8b(24, 2).refusal
    assert plan_8b(24, 2, gpu_layers=10).refusal
    assert not plan_8b(4, 4).refusal
    assert "beside its GPU's" in plan_8b(4, 2).refusal.message


@pytest.mark.usefixtures("set_fault")
def test_a_model_leaves_the_gpu_for_the_next_one(start_engine):
    models = standin("tiny-dense"), standin("tiny-swa")
    for limit, staying in (None, 2), (150 << 20, 1):
        engine = start_engine(*models, defaults=UNNAMED, max_gpu_memory=limit)
        for model in models:
            engine.generate(replace(SAY, model=model.stem))
        assert [model.backend for model in engine.loaded()] == ["mock"] * staying


def test_a_model_whose_gpu_fails_gets_the_cpus_sizes_or_a_refusal(start_engine, set_fault):
    set_fault("full")
    engine = start_engine(standin("tiny-dense"), defaults=UNNAMED)
    assert engine.model().parallel == 32
    engine.generate(SAY)
    assert (engine.model().backend, engine.model().parallel) == ("cpu", 4)
    own = UNNAMED | {"context": 4 << 20}
    with pytest.raises(InsufficientMemoryError):
        start_engine(standin("tiny-dense"), defaults=own, max_memory=GIB).generate(SAY)


def test_sizes_shrink_to_what_other_programs_have_left(plan_8b, monkeypatch):
    load = plan_8b(24, 32).load

    def chosen(free):
        monkeypatch.setattr(devices, "choose", lambda _: [Mock(free=free * GIB)])
        sizes = devices.sizes_that_fit(load)
        return sizes and (sizes.context, sizes.parallel, sizes.batch)

    assert (chosen(24), chosen(9)[0], chosen(4)) == (None, 16384, (8192, 4, None))
