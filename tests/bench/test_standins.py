"""The quantised stand-ins load, and say words."""

import re
from dataclasses import replace

import pytest
from gguf import GGMLQuantizationType as Type

from bench import standins
from bench.server import KEEPWARM, running, say
from keepwarm.engine.models.header import read_header


@pytest.mark.parametrize(
    ("model", "width", "asked", "stored"),
    [
        ("qwen3-4b", 256, Type.Q4_K, Type.Q4_K),
        ("qwen3-moe", 256, Type.IQ4_XS, Type.IQ4_XS),
        ("qwen3.5-0.8b", 256, Type.Q8_0, Type.Q8_0),
        ("qwen2.5-0.5b", 128, Type.Q4_K, Type.Q5_0),  # too narrow for a block of 256
    ],
)
def test_a_shrunken_stand_in_runs(monkeypatch, tmp_path, model, width, asked, stored):
    sizes = {"layers": 4, "width": width, "ffn": 256, "heads": 2, "kv_heads": 1, "head": 64}
    monkeypatch.setitem(standins.SHAPES, model, replace(standins.SHAPES[model], **sizes))
    path = standins.write(model, asked, tmp_path)
    assert read_header(path).tensors["blk.3.attn_k.weight"].type == stored
    with running(f"{KEEPWARM} --backend cpu --threads 1 --context 512", path) as server:
        assert re.fullmatch(r" ?[a-z]+( [a-z]+){7}", server.chat([say("user", "Hi")], 8).text)
