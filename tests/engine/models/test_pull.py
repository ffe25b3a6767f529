import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from keepwarm.engine.models import hub as hub_module
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.hub import HubError, RefusedError
from keepwarm.engine.models.pull import Wishes, pull, pull_starter
from keepwarm.engine.models.receipts import receipt_of, was_pulled
from keepwarm.engine.models.references import parse_reference, short_names
from keepwarm.engine.types.errors import InvalidRequestError, ModelError, NotFoundError, StateError
from tests.engine.models.checkpoints import llama_checkpoint
from tests.engine.models.mock_hub import MockHub, reply, serving

WEIGHTS = random.Random(0).randbytes(3000)
QUANTIZATIONS = ("m-BF16", "m-F16", "m-Q4_K", "m-Q4_K_M", "m.Q8_0", "mmproj-m-F16")


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(hub_module, "RETRY_DELAYS", (0, 0))
    with MockHub().running() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.address + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("huggingface")))
        for name in "HF_TOKEN", "HF_TOKEN_PATH":
            monkeypatch.delenv(name, raising=False)
        hub.repositories["org/one"] = {"one.gguf": WEIGHTS}
        hub.repositories["org/many"] = {f"{name}.gguf": name.encode() for name in QUANTIZATIONS}
        yield hub


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pulled")
    return sorted(str(path.relative_to(folder)) for path in files)


def test_only_what_a_pull_wrote_counts_as_pulled(hub, tmp_path):
    path = pull("org/one", tmp_path)
    assert was_pulled(path)
    path.write_bytes(b"the user's own")
    assert not was_pulled(path)
    receipt_of(path).unlink()
    path.write_bytes(WEIGHTS)
    assert not was_pulled(pull("org/one", tmp_path))


@pytest.mark.parametrize(
    ("reference", "chosen"),
    [
        ("org/many", "m-Q4_K_M"),
        ("org/many:q8_0", "m.Q8_0"),
        ("org/many:F16", "m-F16"),
        ("org/many:Q4_K", "m-Q4_K"),
        ("hf.co/org/many:m-BF16", "m-BF16"),
        ("https://huggingface.co/org/many/", "m-Q4_K_M"),
        ("https://huggingface.co/org/many/tree/main", "m-Q4_K_M"),
        ("https://huggingface.co/org/many/blob/main/m-F16.gguf", "m-F16"),
        ("huggingface.co/org/many/resolve/main/m.Q8_0.gguf?download=true", "m.Q8_0"),
    ],
)
def test_the_named_quantization_is_the_one_fetched(hub, tmp_path, reference, chosen):
    assert pull(reference, tmp_path).read_text() == chosen
    assert files_in(tmp_path) == [f"org/many/{chosen}.gguf", "org/many/mmproj-m-F16.gguf"]


@pytest.mark.parametrize(
    ("reference", "error", "words"),
    [
        ("org/many:Q2_K", NotFoundError, "no Q2_K model.*m-BF16, m-F16"),
        ("org/many:m", NotFoundError, "several"),
        ("org/absent", RefusedError, "HF_TOKEN"),
        ("org/empty", NotFoundError, "no GGUF or safetensors"),
        ("llama3", InvalidRequestError, "ORG/REPO"),
        ("qwen3.5:3b", InvalidRequestError, "comes as qwen3.5:0.8b, qwen3.5:2b"),
        ("hf.co/org/many/blob/main/gone.gguf", NotFoundError, "no model at gone.gguf"),
        ("../up", InvalidRequestError, "ORG/REPO"),
        ("org/..", InvalidRequestError, "ORG/REPO"),
    ],
)
def test_a_wrong_name_gets_the_remedy(hub, tmp_path, reference, error, words):
    hub.repositories["org/empty"] = {"README.md": b"soon"}
    with pytest.raises(error, match=words):
        pull(reference, tmp_path)
    assert files_in(tmp_path) == []


def test_every_shard_is_fetched_and_a_missing_one_is_named(hub, tmp_path):
    shards = {f"Q8_0/m-0000{number}-of-00002.gguf": bytes([number]) for number in (1, 2)}
    hub.repositories["org/split"] = shards | {"Q4_0/m-00001-of-00002.gguf": b"half"}

    assert pull("org/split:Q8_0", tmp_path).name == "m-00001-of-00002.gguf"
    with pytest.raises(ModelError, match=r"Q4_0/m-00002-of-00002\.gguf"):
        pull("org/split:Q4_0", tmp_path)
    assert files_in(tmp_path / "org/split") == list(shards)


def test_a_dropped_connection_resumes(hub, tmp_path):
    hub.cut_after = 800
    assert pull("org/one", tmp_path).read_bytes() == WEIGHTS
    ranges = [wanted for _, wanted in hub.downloads]
    assert ranges == [None, "bytes=800-", "bytes=1600-", "bytes=2400-"]


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_second_pull_finishes_what_the_first_gave_up(hub, tmp_path, honours_range):
    hub.cut_after, hub.honours_range = 800, False
    with pytest.raises(HubError, match="Pull again"):
        pull("org/one", tmp_path)
    assert files_in(tmp_path) == ["org/one/.one.gguf.part"]

    hub.cut_after, hub.honours_range = None, honours_range
    assert pull("org/one", tmp_path).read_bytes() == WEIGHTS
    assert hub.downloads[-1] == ("one.gguf", "bytes=800-")
    assert files_in(tmp_path) == ["org/one/one.gguf"]


@pytest.mark.parametrize("stale", [b"old", b"old" * 2000])
def test_a_part_of_another_version_is_thrown_away(hub, tmp_path, stale):
    (tmp_path / "org/one").mkdir(parents=True)
    (tmp_path / "org/one/.one.gguf.part").write_bytes(stale)
    assert pull("org/one", tmp_path).read_bytes() == WEIGHTS


def test_wrong_bytes_are_never_published(hub, tmp_path):
    hub.corrupts = True
    with pytest.raises(HubError, match="hash is wrong"):
        pull("org/one", tmp_path)
    assert files_in(tmp_path) == []


def test_pulling_again_fetches_only_what_is_damaged(hub, tmp_path):
    path = pull("org/one", tmp_path)
    assert (pull("org/one", tmp_path), len(hub.downloads)) == (path, 1)
    path.write_bytes(WEIGHTS[::-1])
    assert pull("org/one", tmp_path).read_bytes() == WEIGHTS


def test_the_token_goes_to_the_hub_and_to_no_other_host(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret\n")
    pull("org/many", tmp_path)
    assert hub.tokens == {"api": {"Bearer hf_secret"}, "storage": {None}}


def test_names_that_leave_the_folder_are_not_offered(hub, tmp_path):
    names = ["../a.gguf", "x/../../b.gguf", f"{tmp_path}/c.gguf", "..\\d.gguf", "e\x1b[2J.gguf"]
    hub.repositories["org/hostile"] = dict.fromkeys(names, WEIGHTS)
    with pytest.raises(NotFoundError, match="no GGUF"):
        pull("org/hostile", tmp_path / "models")
    assert files_in(tmp_path) == []


def test_a_file_too_large_for_the_disk_is_refused_at_once(hub, tmp_path):
    huge = hub_module.RemoteFile("one.gguf", 10**18, "", in_lfs=True)
    with hub_module.Repository("org/one") as one, pytest.raises(HubError, match="Make room"):
        one.download(huge, tmp_path / "one.gguf")
    assert hub.downloads == []


@pytest.mark.parametrize(("status", "words"), [(200, "list of files"), (503, "HTTP 503")])
def test_a_page_in_place_of_the_hub_is_explained(tmp_path, monkeypatch, status, words):
    with serving(lambda http: reply(http, status, b"<html>Sign in</html>")) as address:
        monkeypatch.setenv("HF_ENDPOINT", address)
        with pytest.raises(HubError, match=f"{words}.*HF_ENDPOINT"):
            pull("org/one", tmp_path)


def test_safetensors_become_one_gguf(hub, tmp_path):
    hub.repositories["org/tiny"] = llama_checkpoint(shards=2)
    assert describe((pull("org/tiny", tmp_path),)).quantization == "Q8_0"
    assert describe((pull("org/tiny:f16", tmp_path),)).quantization == "F16"
    assert files_in(tmp_path) == ["org/tiny/tiny-F16.gguf", "org/tiny/tiny-Q8_0.gguf"]


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    hub.repositories["org/tiny"] = llama_checkpoint(model_type="gpt2")
    with pytest.raises(ModelError, match=r"'gpt2' model.*GGUF build"):
        pull("org/tiny", tmp_path)
    assert "model.safetensors" not in dict(hub.downloads)
    assert files_in(tmp_path) == []


def test_the_starter_has_a_second_choice(hub, tmp_path, caplog):
    caplog.set_level("INFO", "keepwarm")
    hub.repositories["HuggingFaceTB/SmolLM2-135M-Instruct"] = llama_checkpoint()
    assert pull_starter(tmp_path).name == "SmolLM2-135M-Instruct-Q8_0.gguf"
    assert "The hub refused" in caplog.text

    hub.repositories["lmstudio-community/Qwen3.5-0.8B-GGUF"] = {"Qwen3.5-0.8B-Q8_0.gguf": WEIGHTS}
    assert pull_starter(tmp_path).read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    "head",
    [
        "MTP/mtp-m-{}",
        "dflash-m-{}",
        "eagle3-m-{}",
        "dspark-m-{}",
        "m-{}-MTP",
        "MTP/m-{}",
        "m-lora.{}",
    ],
)
def test_a_draft_head_is_not_taken_for_the_model(hub, tmp_path, head):
    hub.repositories["org/m"] = {f"{head.format('Q8_0')}.gguf": b"head", "m-Q8_0.gguf": b"model"}
    assert {pull(name, tmp_path).read_bytes() for name in ("org/m", "org/m:Q8_0")} == {b"model"}


def test_a_head_of_the_usual_quantization_does_not_win_and_a_built_in_one_is_no_bar(hub, tmp_path):
    hub.repositories["org/a"] = {"a-Q4_K_M-MTP.gguf": b"head", "a-Q8_0.gguf": b"model"}
    names = "b-MTP-Q4_K_M", "b-MTP-Q8_0", "b-MTP-Q4_K_M-head"
    hub.repositories["org/b"] = {f"{name}.gguf": name.encode() for name in names}
    assert pull("org/a", tmp_path).read_text() == "model"
    assert pull("org/a:a-Q4_K_M-MTP", tmp_path).read_text() == "head"
    assert pull("org/b", tmp_path).read_text() == "b-MTP-Q4_K_M"


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        ("m-Q8_0", {"m-assistant-Q4_K_M": 1}),
        ("m-Q4_K_M", {"vocoder-m-Q4_K_M": 1, "m.audio.Q4_K_M": 1}),
        ("m-Q4_K_M", {"m-UD-Q4_K_M": 11, "Q4_K_M/m-Q4_K_M": 10}),
        ("m-Q4_K_M", {f"m-Q4_K_M-split-0000{number}-of-00002": 5 for number in (1, 2)}),
        ("m-Q4_K_M", {f"m-Q4_K_M.gguf-0000{number}-of-00002": 5 for number in (1, 2)}),
        ("m-Q4_K_M-imatrix", {"m-Q8_0-imatrix": 20, "imatrix": 1}),
    ],
)
def test_the_model_is_told_from_its_parts_and_duplicates(hub, tmp_path, wanted, others):
    sizes = {wanted: 10} | others
    hub.repositories["org/m"] = {f"{name}.gguf": bytes(size) for name, size in sizes.items()}
    assert pull("org/m", tmp_path) == tmp_path / f"org/m/{wanted}.gguf"


def test_a_part_is_pulled_by_its_name_and_a_smaller_model_is_no_part(hub, tmp_path):
    sizes = {"m-8B-Q4_K_M": 80, "m-1B-Q4_K_M": 10, "m-8B-assistant-Q4_K_M": 1}
    hub.repositories["org/m"] = {f"{name}.gguf": bytes(size) for name, size in sizes.items()}
    assert pull("org/m:m-8B-assistant-Q4_K_M", tmp_path).stat().st_size == 1
    with pytest.raises(NotFoundError, match=r"several.*m-1B-Q4_K_M.gguf, m-8B-Q4_K_M.gguf$"):
        pull("org/m", tmp_path)
    hub.repositories["org/m"] = {f"{kind}/m-Q4_K_M.gguf": b"alike" for kind in ("base", "chat")}
    with pytest.raises(NotFoundError, match="several"):
        pull("org/m", tmp_path)


@pytest.mark.parametrize("folder", ["", "Q4_K_M/"])
def test_a_model_that_is_both_whole_and_split_is_one_model(hub, tmp_path, folder):
    shards = {f"{folder}m-Q4_K_M-0000{number}-of-00002.gguf": b"half" for number in (1, 2)}
    hub.repositories["org/m"] = shards | {"m-Q4_K_M.gguf": b"whole", "m-Q8_0.gguf": b"other"}
    assert {pull(name, tmp_path).read_text() for name in ("org/m", "org/m:q4_k_m")} == {"whole"}


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("qwen3:4b-instruct", "unsloth/Qwen3-4B-Instruct-2507-GGUF"),
        ("qwen3:4b-thinking-2507-q8_0", "unsloth/Qwen3-4B-Thinking-2507-GGUF:q8_0"),
        ("qwen3:30b-a3b", "qwen3:30b"),
        ("https://ollama.com/library/qwen3:4b", "qwen3:4b"),
        ("qwen3:30b-a3b-q4_K_M", "unsloth/Qwen3-30B-A3B-GGUF:q4_k_m"),
        ("qwen3:8b:q8_0", "unsloth/Qwen3-8B-GGUF:q8_0"),
        ("gemma3:4b-it-fp16", "ggml-org/gemma-3-4b-it-GGUF:f16"),
        ("mistral:7b-instruct-v0.3", "mistral"),
        *[(name, "") for name in ("qwen3:8b-instruct", "gemma3:4b-it-qat", "mistral:7b-v0.2")],
        *[(name, "") for name in ("llama3.2:3b-text-q4_0", "qwen3:4b-q8_0-base", "qwen3:4b-8b")],
    ],
)
def test_every_word_of_a_tag_is_true_of_the_model(name, meant):
    assert parse_reference(name) == parse_reference(meant)
    assert bool(parse_reference(name)) == bool(meant)


def test_a_full_disk_is_an_error_with_advice(hub, tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(hub_module.Repository, "fetch_rest", fill)
    with pytest.raises(StateError, match=r"No space left.*pull again"):
        pull("org/one", tmp_path)


@pytest.mark.parametrize("has_receipt", [True, False])
def test_a_converted_model_is_converted_again_only_if_it_is_damaged(hub, tmp_path, has_receipt):
    hub.repositories["org/tiny"] = llama_checkpoint()
    sound = (path := pull("org/tiny", tmp_path)).read_bytes()
    if not has_receipt:
        receipt_of(path).unlink()
    hub.downloads.clear()
    pull("org/tiny", tmp_path)
    assert "model.safetensors" not in dict(hub.downloads)
    path.write_bytes(sound[:-100])
    assert pull("org/tiny", tmp_path).read_bytes() == sound


@pytest.mark.parametrize(("memory", "chosen"), [(5000, "Q4_K_M"), (3500, "Q3_K_M"), (9, "Q4_K_M")])
def test_the_quantization_is_one_that_fits(hub, tmp_path, memory, chosen):
    sizes = {"Q8_0": 7000, "Q4_K_M": 4000, "Q3_K_M": 3000, "Q2_K": 2000}
    files = {f"m-{label}.gguf": bytes(size) for label, size in sizes.items()}
    hub.repositories["unsloth/Qwen3.5-4B-GGUF"] = files
    wishes = Wishes(memory=(600 << 20) + memory)
    assert pull("Qwen3.5:4B", tmp_path, wishes).name == f"m-{chosen}.gguf"
    assert pull("qwen3.5:4b-q8_0", tmp_path, wishes).name == "m-Q8_0.gguf"


def test_every_short_name_gives_its_repository():
    for family, sizes in short_names().items():
        assert parse_reference(f"{family}:latest").repository == next(iter(sizes.values()))
        for size, repository in sizes.items():
            assert parse_reference(f"{family}:{size}") == parse_reference(repository)


def test_progress_counts_every_file_once(hub, tmp_path):
    seen = []
    pull("org/many", tmp_path, Wishes(progress=lambda *counts: seen.append(counts)))
    assert seen == [(12, 20), (20, 20)]


def test_a_saved_token_is_sent(hub, tmp_path):
    Path(os.environ["HF_HOME"], "token").write_text("hf_saved\n")
    pull("org/one", tmp_path)
    assert hub.tokens == {"api": {"Bearer hf_saved"}, "storage": {None}}


def test_a_limit_on_requests_is_waited_out_unless_it_is_long(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_module.time, "sleep", (waits := []).append)
    hub.limits = [{"RateLimit": '"api";r=0;t=55'}, {"Retry-After": 7}]
    assert pull("org/one", tmp_path).read_bytes() == WEIGHTS
    assert waits[:2] == [56, 8]
    hub.limits = [{"RateLimit": '"api";r=0;t=3600'}]
    with pytest.raises(HubError, match="again in 3600 s"):
        pull("org/one", tmp_path)


def test_a_very_large_file_is_asked_for_by_a_range(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_module, "LARGEST_UNRANGED", len(WEIGHTS) - 1)
    assert pull("org/one", tmp_path).read_bytes() == WEIGHTS
    assert hub.downloads == [("one.gguf", "bytes=0-")]


def test_two_pulls_at_once_download_once(hub, tmp_path):
    hub.cut_after = 100
    with ThreadPoolExecutor() as threads:
        paths = set(threads.map(pull, ["org/one"] * 2, [tmp_path] * 2))
    assert [path.read_bytes() for path in paths] == [WEIGHTS]
    assert len(hub.downloads) == len(WEIGHTS) / 100


def test_a_declined_pull_leaves_nothing(hub, tmp_path):
    def decline(_):
        raise KeyboardInterrupt

    hub.repositories["org/tiny"] = llama_checkpoint(shards=2)
    with pytest.raises(KeyboardInterrupt):
        pull("org/tiny", tmp_path, Wishes(approve=decline))
    assert list(tmp_path.iterdir()) == []


def test_a_name_covers_the_file_that_it_pulls_and_no_other(hub, tmp_path):
    hub.repositories["org/sub"] = {"Q8_0/model.gguf": b"8", "Q4_0/model.gguf": b"4"}
    for form in "org/sub:{}", "hf.co/org/sub/tree/main/{}", "hf.co/org/sub/blob/main/{}/model.gguf":
        names = [form.format(label) for label in ("Q8_0", "Q4_0")]
        files = [pull(name, tmp_path) for name in names]
        assert [parse_reference(names[0]).covers(file) for file in files] == [True, False]
    assert parse_reference("llama3.2:3b-instruct-fp16").label == "f16"
