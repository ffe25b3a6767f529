import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from keepwarm import ModelSettings, Request
from keepwarm.engine.models import registry as registry_module
from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.models.registry import Registry, require
from keepwarm.engine.models.starter import defaults_for
from keepwarm.engine.types.errors import ModelError, NotFoundError
from tests.companions import adapter, low_rank
from tests.engine.models.files import write_gguf
from tests.standins import ROOT, standin


@pytest.fixture
def registry(tmp_path):
    return Registry([], [tmp_path], {"fast": "Small-Q8", "lost": "gone"})


def ids(registry):
    return [info.id for info in registry.scan()]


def test_a_model_is_described_from_its_header():
    path = standin("tiny-hybrid")
    (info,) = Registry([path], [], {}).scan()

    assert (info.id, info.kind, info.files) == ("tiny-hybrid", "chat", (path,))
    assert (info.architecture, info.quantization) == ("qwen35", "F16")
    assert (info.parameters, info.size) == (20_410_508, path.stat().st_size)
    assert (info.trained_context, info.vocabulary) == (32768, 151_936)


def test_a_mix_of_types_goes_by_its_usual_name(tmp_path, registry):
    write_gguf(tmp_path / "m.gguf", general={"general.file_type": 15})
    assert registry.find("m").quantization == "Q4_K_M"


def test_models_are_found_by_magic_in_nested_and_linked_folders(tmp_path):
    folder = tmp_path / "models"
    for name in "a/b/deep.gguf", "odd.bin", "qwen2.5-0.5b", ".hidden/x.gguf", "../far/linked.GGUF":
        write_gguf(folder / name)
    (folder / "link").symlink_to(tmp_path / "far")
    (folder / "a/loop").symlink_to(folder)
    (folder / "README.md").write_text("notes")
    os.mkfifo(folder / "pipe")

    found = Registry([], [folder, tmp_path / "absent"], {})

    assert ids(found) == ["odd", "qwen2.5-0.5b", "linked", "deep"]


def test_a_file_that_is_reached_twice_is_one_model(tmp_path):
    blob = write_gguf(tmp_path / "blobs/5af571cb")
    (named := tmp_path / "named.gguf").symlink_to(blob)
    assert ids(Registry([named], [tmp_path, tmp_path], {})) == ["named"]


def test_files_come_change_and_go_without_a_restart(tmp_path, registry):
    assert registry.scan() == []
    path = write_gguf(tmp_path / "new.gguf")
    assert registry.find("new").trained_context == 4096
    write_gguf(path, own={"context_length": 512}, tensors=3)
    assert registry.find("new").trained_context == 512
    path.unlink()
    with pytest.raises(NotFoundError, match="keepwarm pull"):
        registry.find("new")


def test_a_header_is_read_once_and_only_when_needed(tmp_path, registry, monkeypatch):
    read, describe = [], registry_module.describe
    monkeypatch.setattr(
        registry_module, "describe", lambda f: read.append(f[0].stem) or describe(f)
    )
    for name in "ab":
        write_gguf(tmp_path / f"{name}.gguf")

    registry.find("b")
    assert read == ["b"]
    assert registry.scan() == registry.scan()
    assert read == ["b", "a"]


def test_names_are_ids_or_aliases_in_any_case(tmp_path, registry):
    write_gguf(tmp_path / "Small-Q8.gguf")
    assert {registry.find(name).id for name in ("small-q8", "fast", "FAST")} == {"Small-Q8"}
    with pytest.raises(NotFoundError, match=r"no model 'big'\. The models are: Small-Q8\."):
        registry.find("big")
    with pytest.raises(NotFoundError, match="'lost' stands for 'gone'"):
        registry.find("lost")


def test_the_first_sound_file_keeps_a_shared_name(tmp_path, registry):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    for folder in "a", "b", "c/b":
        write_gguf(tmp_path / folder / "m.gguf")

    folders = {info.id: info.files[0].parent.relative_to(tmp_path) for info in registry.scan()}

    assert {name: str(folder) for name, folder in folders.items()} == {
        "m": "a",
        "m@b": "b",
        "m@b-2": "c/b",
        f"m@{tmp_path.name}": ".",
    }


def test_an_id_is_printable_whatever_the_file_is_called(tmp_path, registry):
    write_gguf(tmp_path / os.fsdecode(b"a\n\xff.gguf"))
    assert ids(registry) == ["a__"]


@pytest.mark.parametrize("lost", [0, 1])
def test_shards_are_one_model_and_a_missing_one_is_named(tmp_path, registry, lost):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=1)
    shards = tuple(tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2))
    (info,) = registry.scan()
    assert (info.id, info.files, info.parameters) == ("m", shards, 2 * 32 * 64)
    assert Registry([shards[1]], [], {}).scan() == [info]

    shards[lost].unlink()
    with pytest.raises(ModelError, match=f"{shards[lost].name} is missing"):
        registry.find("m")


def test_a_renamed_shard_is_not_taken_for_a_whole_model(tmp_path, registry):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=1)
    (tmp_path / "m-00001-of-00002.gguf").rename(tmp_path / "half.gguf")
    with pytest.raises(ModelError, match="belongs to a model of 2 files"):
        registry.find("half")


@pytest.mark.parametrize(
    ("recipe", "kind", "words"),
    [
        ({"architecture": "clip"}, "projector", "projector"),
        ({"general": {"general.type": "adapter"}}, "adapter", "LoRA adapter"),
        ({"tensors": 0}, "vocabulary", "vocabulary without weights"),
        ({"architecture": "nomic-bert"}, "embedding", "embedding model"),
        ({"architecture": "qwen3", "own": {"pooling_type": 3}}, "embedding", "embedding model"),
        ({"general": {"general.type": "imatrix"}}, "invalid", "importance matrix"),
        ({"general": {"tokenizer.ggml.model": None}}, "invalid", "not of a language model"),
    ],
)
def test_other_kinds_of_file_are_named_for_what_they_are(tmp_path, registry, recipe, kind, words):
    write_gguf(tmp_path / "other.gguf", **recipe)
    (info,) = registry.scan()
    assert info.kind == kind
    with pytest.raises(ModelError, match=f"other.* {words}"):
        require(info, "chat")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "cut short: it lacks"),
        (lambda whole: whole[:-1], "lacks 1 B"),
        (lambda whole: whole[:100], "cut short inside its header"),
        (lambda _: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda _: b'\x10\0\0\0\0\0\0\0{"a":', "safetensors"),
        (lambda _: b"", "empty"),
        (lambda _: b"PK\3\4", "neither a GGUF nor an ExecuTorch file"),
    ],
)
def test_a_bad_file_is_reported_once_and_harms_no_other(tmp_path, registry, caplog, spoil, cause):
    good = write_gguf(tmp_path / "good.gguf")
    (bad := tmp_path / "bad.gguf").write_bytes(spoil(good.read_bytes()))

    assert ids(registry) == ids(registry) == ["bad", "good"]
    require(registry.find("good"), "chat")
    with pytest.raises(ModelError, match=f"{bad} .*{cause}") as refusal:
        registry.find("bad")
    assert caplog.messages == [refusal.value.message]

    bad.write_bytes(good.read_bytes())
    assert registry.find("bad").kind == "chat"


def test_the_digest_follows_the_weights_and_not_the_path(tmp_path):
    original = standin("tiny-dense")
    (link := tmp_path / "renamed.gguf").symlink_to(original)
    assert weights_digest([link]) == weights_digest([original])
    assert weights_digest([standin("tiny-dense", seed=1)]) != weights_digest([original])


def test_only_the_starter_has_thinking_off(tmp_path, registry):
    for name in "Qwen3.5-0.8B-Q8_0", "Qwen3.5-4B-Q8_0":
        write_gguf(tmp_path / f"{name}.gguf")
    assert [defaults_for(info).thinking for info in registry.scan()] == [False, None]


def test_finding_a_model_imports_nothing_slow():
    script = """import sys
from keepwarm.engine.models import catalog, footprint, registry, starter
print({"gguf", "httpx", "numpy", "pydantic"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"set()\n"


@pytest.mark.parametrize(
    ("architecture", "tensor"), [("qwen35", "blk.24.nextn.eh_proj.weight"), ("eagle3", "fc.weight")]
)
def test_a_draft_head_is_a_kind_of_its_own(tmp_path, registry, architecture, tensor):
    write_gguf(tmp_path / "head.gguf", architecture, tensors=[tensor])
    write_gguf(tmp_path / "Model.gguf", "qwen35", tensors=["blk.0.ffn_up.weight", tensor])
    assert registry.find("head").kind == "draft_head"
    assert registry.default("chat", []).id == "Model"


def test_no_request_waits_for_anothers_walk_of_the_folders(start_engine, tmp_path, monkeypatch):
    """One names a model that is not there, and the other's model has an adapter with only an id."""
    model, folder = standin("tiny-dense"), tmp_path / "models"
    adapter(model, low_rank(model, 1), folder / "pirate.gguf")
    own = {"tiny-dense": ModelSettings(adapters=["pirate"])}
    engine = start_engine(model, standin("parrot-chat"), models=[folder], model=own)
    adapted = Request(model="tiny-dense", prompt="river stone", max_tokens=1, lora=[(0, 0.5)])
    engine.generate(adapted)
    walks, may_end, discover = threading.Semaphore(0), threading.Event(), registry_module.discover

    def slowly(*places):
        walks.release()
        may_end.wait()
        return discover(*places)

    monkeypatch.setattr(registry_module, "discover", slowly)
    with ThreadPoolExecutor(3) as threads:
        try:
            slow = threads.submit(engine.generate, adapted)
            missing = threads.submit(engine.model, "absent")
            assert all(walks.acquire(timeout=60) for _ in (slow, missing))
            other = threads.submit(engine.generate, replace(adapted, model="parrot-chat", lora=()))
            assert other.result(60).finished.reason == "length"
        finally:
            may_end.set()
    assert not slow.result().started.warnings
    assert isinstance(missing.exception(), NotFoundError)
