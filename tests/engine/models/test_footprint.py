import re
from dataclasses import replace

import pytest

from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.footprint import BATCH, compute_memory, default_context, memory_needed
from tests.engine.models.files import write_gguf
from tests.real_models import minilm, smollm2

QWEN35 = {
    "block_count": 24,
    "context_length": 262144,
    "attention.key_length": 256,
    "attention.value_length": 256,
    "ssm.conv_kernel": 4,
    "ssm.state_size": 128,
    "ssm.inner_size": 2048,
    "ssm.group_count": 16,
}
MLA = {"attention.key_length": 576, "attention.key_length_mla": 192, "attention.head_count_kv": 1}


@pytest.fixture
def qwen35(tmp_path):
    return describe((write_gguf(tmp_path / "m.gguf", "qwen35", own=QWEN35),))


def test_a_hybrid_has_kv_in_one_layer_of_four_and_state_in_the_rest(qwen35):
    assert qwen35.kv_per_token * 2 == 12 * 1024
    assert qwen35.state_per_sequence * 4 == 20_201_472


@pytest.mark.parametrize(
    ("own", "kv_per_token"),
    [
        ({}, 2 * 2 * 32),
        ({"attention.head_count_kv": None}, 2 * 4 * 32),
        ({"attention.head_count_kv": [0, 2]}, 2 * 32),
        ({"attention.head_count": 0, "attention.head_count_kv": None}, 0),
        ({"attention.sliding_window": 8}, 2 * 2 * 32),
        ({"attention.shared_kv_layers": 1}, 2 * 32),
        (MLA, 2 * 576),
    ],
)
def test_kv_follows_the_layers(tmp_path, own, kv_per_token):
    assert describe((write_gguf(tmp_path / "m.gguf", own=own),)).kv_per_token == kv_per_token


@pytest.mark.parametrize(
    ("architecture", "pattern", "full_layers"),
    [("gemma3", None, 2), ("gemma3", 3, 4), ("gemma4", [1] * 11 + [0], 1), ("llama", None, 12)],
)
def test_only_layers_without_a_window_grow_with_the_context(
    tmp_path, architecture, pattern, full_layers
):
    own = {"block_count": 12, "attention.sliding_window": 512}
    own["attention.sliding_window_pattern"] = pattern
    info = describe((write_gguf(tmp_path / "m.gguf", architecture, own=own),))

    def cache(context):
        without = replace(info, kv_per_token=0, windowed_kv_per_token=0)
        return memory_needed(info, context, "f16", 4) - memory_needed(without, context, "f16", 4)

    a_cell = 2 * 32 * 2
    assert cache(2048) == 2048 * 12 * a_cell
    assert cache(9000) - cache(8000) == 1000 * full_layers * a_cell


def test_memory_grows_by_kv_type_and_by_sequence(qwen35):
    one = memory_needed(qwen35, 4096, "f16", 1)
    assert one - memory_needed(qwen35, 4096, "q8_0", 1) == 4096 * 6144 * (64 - 34) // 32
    # Its recurrent state, and its copies from before the last reply and the last step.
    assert memory_needed(qwen35, 4096, "f16", 2) - one == pytest.approx(3 * 20.2e6, rel=0.01)


@pytest.mark.parametrize(
    ("trained", "room_for", "expected"),
    [
        (262144, 10**6, 32768),
        (262144, 9000, 8192),
        (262144, 1, 2048),
        (3000, 1, 2048),
        (512, 1, 512),
    ],
)
def test_the_default_context_is_halved_until_it_fits(qwen35, trained, room_for, expected):
    info = replace(qwen35, trained_context=trained)
    assert default_context(info, "f16", memory_needed(info, room_for, "f16", 1)) == expected


def test_looped_layers_have_kv_for_each_pass(tmp_path):
    once, twice = (write_gguf(tmp_path / f"{n}.gguf", own={"num_loops": n}) for n in (1, 2))
    assert describe((twice,)).kv_per_token == 2 * describe((once,)).kv_per_token


def test_embeddings_that_are_read_on_demand_are_not_charged(tmp_path):
    names = ["blk.0.ffn_up.weight", "per_layer_token_embd.weight"]
    lazy = describe((write_gguf(tmp_path / "m.gguf", "gemma4", tensors=names),))
    charged = memory_needed(replace(lazy, lazy_size=0), 2048, None, 1)
    assert charged - memory_needed(lazy, 2048, None, 1) == 32 * 64 * 2


@pytest.mark.parametrize(
    ("model", "flash"), [(smollm2, True), (smollm2, False), (minilm, True), (minilm, False)]
)
def test_compute_is_within_a_tenth_of_llama_cpps(start_engine, capfd, monkeypatch, model, flash):
    monkeypatch.setenv("LLAMA_VERBOSE", "1")
    engine = start_engine(model(), defaults={"flash_attention": flash, "context": None})
    engine.load((status := engine.models()[0]).info.id)
    *_, told = re.findall(r"CPU compute buffer size = +([\d.]+) MiB", capfd.readouterr().err)
    planned = compute_memory(status.info, status.context, BATCH, flash)
    assert planned == pytest.approx(float(told) * 2**20, rel=0.1)
