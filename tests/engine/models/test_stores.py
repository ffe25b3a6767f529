"""Other programs' models, laid out as those programs lay them out."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pytest

from keepwarm import (
    InvalidRequestError,
    Media,
    Message,
    ModelError,
    NotFoundError,
    Request,
    Sampling,
    Settings,
)
from keepwarm.engine.models.describe import is_in_ollamas_layout
from keepwarm.engine.models.header import Tensor
from keepwarm.engine.models.layers import Layers
from keepwarm.engine.models.recipes import sampling_in
from keepwarm.engine.models.references import parse_reference
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.models.starter import defaults_for
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from tests.companions import picture, projector
from tests.engine.models.files import write_gguf
from tests.standins import standin


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in "XDG_CACHE_HOME", "XDG_DATA_HOME", "HF_HOME", "HF_HUB_CACHE", "LLAMA_CACHE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "home/.ollama/models"))
    return tmp_path / "home"


def add_to_ollama(store, name, **files):
    layers = []
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, file in files.items():
        digest = hashlib.sha256(content := file.read_bytes()).hexdigest()
        (store / f"blobs/sha256-{digest}").write_bytes(content)
        media_type = f"application/vnd.ollama.image.{kind}"
        layers.append({"mediaType": media_type, "digest": f"sha256:{digest}"})
    (manifest := store / "manifests" / name).parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))


def everything_in(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_each_programs_models_go_by_their_own_names(home, tmp_path):
    store = home / ".ollama/models"
    for name in "registry.ollama.ai/library/phi/latest", "hf.co/org/repo/Q4_0":
        add_to_ollama(store, name, model=write_gguf(tmp_path / "m.gguf"))
    (store / "manifests/registry.ollama.ai/library/phi/cut").write_text('{"layers": [')
    write_gguf(home / ".lmstudio/models/org/Studio-GGUF/Studio-Q4_K_M.gguf")
    write_gguf(home / ".cache/llama.cpp/org_Cached-GGUF_Cached-Q8_0.gguf")
    repository = home / ".cache/huggingface/hub/models--org--Hub-GGUF"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "snapshots/abc/Hub-F16.gguf").symlink_to(write_gguf(repository / "blobs/123"))

    registry = Registry.of(Settings())
    assert {info.id: info.owner for info in registry.scan() if home in info.files[0].parents} == {
        "phi:latest": "Ollama",
        "hf.co/org/repo:Q4_0": "Ollama",
        "Studio-Q4_K_M": "LM Studio",
        "org_Cached-GGUF_Cached-Q8_0": "llama.cpp",
        "Hub-F16": "Hugging Face",
    }
    names = "phi", "org/Studio-GGUF", "org/Cached-GGUF:q8_0", "https://hf.co/org/Hub-GGUF"
    owners = [registry.find(name).owner for name in names]
    assert owners == ["Ollama", "LM Studio", "llama.cpp", "Hugging Face"]
    for settings in Settings(other_stores=False), Settings(models=[Path("elsewhere")]):
        assert Registry.of(settings).scan() == []


@pytest.mark.parametrize("as_models_folder", [False, True])
def test_a_model_of_ollamas_runs_with_its_projector_and_is_never_changed(
    start_engine, home, tmp_path, as_models_folder
):
    files = {"model": standin("tiny-dense"), "projector": tmp_path / "mmproj.gguf"}
    projector("tiny-dense", files["projector"])
    add_to_ollama(home / ".ollama/models", "registry.ollama.ai/library/llava/7b", **files)
    before = everything_in(home)
    engine = start_engine(models=[home / ".ollama"] if as_models_folder else Settings().models)

    assert [m.info.id for m in engine.models() if home in m.info.files[0].parents] == ["llava:7b"]
    question = Message("user", "What is it?", media=[Media(picture(1))])
    reply = engine.generate(Request(model="llava:7b", messages=[question], max_tokens=1))
    assert reply.finished.statistics.encoded_tokens == 60
    with pytest.raises(InvalidRequestError, match="Ollama's"):
        engine.delete_model("llava:7b")
    assert everything_in(home) == before


def test_the_current_snapshot_has_the_plain_name(home):
    repository = home / ".cache/huggingface/hub/models--org--m"
    _, current = (write_gguf(repository / f"snapshots/{name}/m.gguf") for name in ("111", "fff"))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("fff")
    assert {Registry.of(Settings()).find(name).files for name in ("m", "org/m")} == {(current,)}


def test_what_cannot_run_is_listed_with_the_reason_and_other_blobs_are_not(tmp_path):
    store, model = tmp_path / "store", write_gguf(tmp_path / "m.gguf")
    lora = write_gguf(tmp_path / "lora.gguf", general={"general.type": "adapter"})
    (template := tmp_path / "template").write_text("{{ shout .Prompt }}")
    for name, files in {
        "base": {"model": model},
        "tuned": {"model": model, "adapter": lora},
        "old": {"model": model, "adapter": template},
        "odd": {"model": model, "template": template},
        "cloud": {},
        "unseeing": {"model": model, "projector": template},
    }.items():
        add_to_ollama(store, f"registry.ollama.ai/library/{name}/latest", **files)
    write_gguf(store / "blobs/sha256-00-partial", tensors=1)
    base, cloud, odd, old, tuned, unseeing = Registry([], [store], {}).scan()
    assert (base.problem, tuned.problem) == (None, None)
    assert defaults_for(tuned).adapters == [str(tuned.recipe.adapter)]
    for info, reason in (cloud, "no GGUF file"), (odd, "`shout`"), (old, "ADAPTER"):
        assert reason in info.problem
    assert "projector" in unseeing.problem


@pytest.mark.parametrize(
    ("name", "architecture", "marks"),
    [
        ("gemma3:4b", "gemma3", {"tensors": ["blk.0.a", "v.blk.0.attn_q.weight"]}),
        ("gemma3:1b", "gemma3", {"own": {"rope.local.freq_base": 1e4}}),
        ("gemma3:latest", "gemma3", {"own": {"mm.tokens_per_image": 256}}),
        ("gemma4:e2b", "gemma4", {"general": {"tokenizer.ggml.model": "llama"}}),
        ("qwen3.5:4b", "qwen35", {"own": {"ssm.v_head_reordered": True}}),
        ("gpt-oss:20b", "gptoss", {}),
        ("qwen3:4b", "of_the_future", {}),
    ],
)
def test_a_build_in_ollamas_own_layout_never_takes_a_short_name(
    home, tmp_path, name, architecture, marks
):
    blob = write_gguf(tmp_path / "blob", architecture, **marks)
    manifest = f"registry.ollama.ai/library/{name.replace(':', '/')}"
    add_to_ollama(home / ".ollama/models", manifest, model=blob)
    registry, short = Registry.of(Settings()), name.removesuffix(":latest")
    with pytest.raises(ModelError, match=f"cannot load. `keepwarm pull.*{short}"):
        registry.find(short)
    ours = write_gguf(Settings().models[0] / parse_reference(name).repository / "m.gguf")
    assert registry.find(short).files == registry.find(name).files == (ours,)
    assert {info.id: info.kind for info in registry.scan()} == {"m": "chat", name: "invalid"}


def test_gemma3n_is_ollamas_if_its_two_vocabularies_differ():
    layers = Layers({"general.architecture": "gemma3n"})
    for rows, is_ollamas in (8, False), (9, True):
        shapes = {"token_embd.weight": (4, rows), "per_layer_token_embd.weight": (6, 8)}
        tensors = {name: Tensor(shape, 0, 0) for name, shape in shapes.items()}
        assert is_in_ollamas_layout(layers, tensors) == is_ollamas


@pytest.mark.parametrize("studio", [".lmstudio", ".config/LM Studio", "moved"])
def test_lm_studios_models_are_found_where_its_settings_say(home, tmp_path, studio):
    write_gguf(tmp_path / "disk/org/repo/Studio.gguf")
    (home / studio).mkdir(parents=True)
    (home / ".lmstudio-home-pointer").write_text(f"{home / 'moved'}\n")
    settings = home / studio / "settings.json"
    settings.write_text(json.dumps({"downloadsFolder": str(tmp_path / "disk")}))
    assert Registry.of(Settings()).find("Studio").owner == "LM Studio"
    assert Registry.of(Settings(models=[tmp_path / "disk"])).find("Studio").owner == ""


def test_a_session_stored_under_a_blobs_name_resumes_under_ollamas(start_engine, tmp_path):
    store = tmp_path / "store"
    add_to_ollama(store, "registry.ollama.ai/library/base/latest", model=standin("tiny-dense"))
    (blob,) = (store / "blobs").iterdir()
    request = Request(prompt="river stone " * 20, max_tokens=1)
    assert start_engine(blob).generate(request).started.model == blob.name

    engine = start_engine(models=[store])
    reply = engine.generate(request)  # the model used last is still known by the blob's name
    assert (reply.started.model, reply.finished.statistics.cache_source) == ("base:latest", "disk")
    with pytest.raises(NotFoundError, match="The models are: base:latest"):
        engine.model(blob.name)


def test_a_model_of_ollamas_has_its_system_prompt_and_parameters(start_engine, tmp_path):
    (system := tmp_path / "system").write_text("You are Mario.")
    (params := tmp_path / "params").write_text('{"top_k": 1, "temperature": 2, "stop": ["x"]}')
    files = {"model": standin("tiny-dense"), "system": system, "params": params}
    add_to_ollama(store := tmp_path / "store", "registry.ollama.ai/library/mario/latest", **files)
    request = Request(messages=[Message("user", "Hello")], max_tokens=8)

    engine = start_engine(models=[store])
    assert "You are Mario." in engine.render(request)
    greedy = engine.generate(replace(request, sampling=Sampling(temperature=0))).message
    assert engine.generate(request).message == greedy

    own = {"system": "You are Luigi.", "sampling": Sampling(top_k=40)}
    engine = start_engine(models=[store], defaults=own)
    assert "You are Luigi." in engine.render(request)
    sampling = make_plan(engine.model().info, engine._settings, Choice()).load.settings.sampling
    assert sampling == Sampling(top_k=40, temperature=2)


@pytest.mark.parametrize("damaged", ["{", "[]", "7", '{"top_k": "x"}', '{"seed": 1e999}'])
def test_damaged_parameters_of_ollamas_are_left_out(damaged):
    assert sampling_in(damaged) == Sampling()
