import shutil
from pathlib import Path

import pytest

from keepwarm.engine.models.companions import projectors_for
from tests.companions import adapter, low_rank, projector
from tests.standins import standin

QWEN, GEMMA = "Qwen3.5-0.8B-Q8_0.gguf", "gemma-3-4b-it-qat-UD-Q4_K_XL.gguf"


@pytest.mark.parametrize(
    ("model", "beside", "paired"),
    [
        (QWEN, ["mmproj-Qwen3.5-0.8B-BF16.gguf", GEMMA], "mmproj-Qwen3.5-0.8B-BF16.gguf"),
        (QWEN, ["Qwen3.5-0.8B.mmproj-f16.gguf", GEMMA], "Qwen3.5-0.8B.mmproj-f16.gguf"),
        (
            QWEN,
            ["mmproj-F32.gguf", "mmproj-F16.gguf", "Qwen3.5-0.8B-IQ4_XS.gguf"],
            "mmproj-F16.gguf",
        ),
        (GEMMA, ["mmproj-model-f16-4B.gguf"], "mmproj-model-f16-4B.gguf"),
        (GEMMA, ["mmproj-gemma-3-4b-it-f16.gguf", QWEN], "mmproj-gemma-3-4b-it-f16.gguf"),
        (QWEN, ["mmproj-F16.gguf", "Qwen3-0.6B-Q8_0.gguf"], None),
        ("Qwen3-0.6B-Q8_0.gguf", ["mmproj-Qwen3.5-0.8B-BF16.gguf"], None),
    ],
)
def test_a_projector_is_paired_by_its_name(model, beside, paired):
    assert next(iter(projectors_for(model, [model, *beside])), None) == paired


def test_a_projector_that_comes_later_is_taken_up(start_engine, tmp_path):
    model = shutil.copy(standin("tiny-swa"), tmp_path)
    engine = start_engine(model)
    engine.load("tiny-swa")
    assert not engine.model().modalities
    projector("tiny-swa", tmp_path / "mmproj-F32.gguf")
    engine.load("tiny-swa")
    assert engine.model().modalities == ("image",)


def test_an_adapter_beside_a_model_leaves_it_its_projector(start_engine, tmp_path):
    model = Path(shutil.copy(standin("tiny-dense"), tmp_path))
    projector("tiny-dense", tmp_path / "mmproj-F32.gguf")
    adapter(model, low_rank(model, 1), tmp_path / "pirate.gguf")
    assert start_engine(model).model().modalities == ("image", "audio")
