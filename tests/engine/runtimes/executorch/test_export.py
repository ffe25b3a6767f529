"""`keepwarm export`. It also makes the stand-ins named `own`, which the other tests run."""

import json
import os
import subprocess
import sys

import pytest

from keepwarm import InvalidRequestError, ModelError, NotFoundError, Request
from keepwarm.engine.models.convert import Conversion
from keepwarm.engine.runtimes.executorch.export import Recipe, export
from tests.engine.models.checkpoints import llama_checkpoint
from tests.engine.models.mock_hub import MockHub
from tests.engine.models.test_convert import LLAMA3_ROPE
from tests.engine.runtimes.executorch.standins import CONFIG, write_checkpoint
from tests.engine.sessions.logits import distance, user, with_logits


@pytest.fixture
def hub(monkeypatch):
    with MockHub().running() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        yield hub


def test_a_repository_is_exported_quantised_and_with_its_rope_scaled(hub, tmp_path, start_engine):
    write_checkpoint(source := tmp_path / "source")
    (source / "config.json").write_text(json.dumps(CONFIG | {"rope_scaling": LLAMA3_ROPE}))
    hub.repositories["org/tiny"] = {file.name: file.read_bytes() for file in source.iterdir()}
    words = [
        "export",
        "org/tiny",
        "--bits",
        "8",
        "--context",
        "512",
        "--models",
        tmp_path / "models",
    ]
    home = os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-m", "keepwarm", *words], env=home, text=True)
    folder = tmp_path / "models/org/tiny"
    assert said == f"{folder}/tiny-int8.pte\n"
    files = {file.name for file in folder.iterdir()}
    assert files == {"tiny-int8.pte", "tokenizer.json", "tokenizer_config.json"}

    Conversion("tiny", source, "F32").write([source / "model.safetensors"], folder / "exact.gguf")
    engine = start_engine(models=[folder])
    assert engine.model("tiny-int8").context == 512
    ours, exact = (
        engine.generate(with_logits(Request(model=name, messages=[user(400, 1)], max_tokens=1)))
        for name in ("tiny-int8", "exact")
    )
    assert distance(ours, exact) < 0.3  # unscaled, it is over 1


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        ("no such thing", InvalidRequestError, "neither a folder nor a repository"),
        (".", NotFoundError, "has no model.safetensors"),
        ("org/gguf", NotFoundError, "holds no safetensors"),
        ("org/mamba", ModelError, "it is a 'mamba' model"),
    ],
)
def test_what_cannot_be_exported_is_refused_early(hub, tmp_path, source, error, cause):
    hub.repositories["org/gguf"] = {"model.gguf": b""}
    hub.repositories["org/mamba"] = llama_checkpoint(model_type="mamba")
    with pytest.raises(error, match=cause):
        export(source, tmp_path, Recipe())
    assert "model.safetensors" not in str(hub.downloads)
