"""The `ollama` command, with keepwarm as its server."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.engine.models.checkpoints import llama_checkpoint
from tests.engine.models.files import write_gguf
from tests.engine.models.mock_hub import MockHub
from tests.ollama_command import Ollama
from tests.server.common import STORY
from tests.serving import serve, wait_until
from tests.standins import standin

EYED = {"eyed-Q8_0.gguf": "llama", "mmproj-F16.gguf": "clip"}


class SlowHub(MockHub):
    """It sends no file while `is_open` is clear."""

    def __init__(self):
        super().__init__()
        self.is_open, self.waiting = threading.Event(), []
        self.is_open.set()

    def send_file(self, http):
        self.waiting.append(http)
        self.is_open.wait()
        super().send_file(http)


@pytest.fixture(scope="module")
def hub():
    with SlowHub().running() as hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", hub.address)
        weights = standin("parrot-chat").read_bytes()
        hub.repositories["unsloth/Qwen3-0.6B-GGUF"] = {"Qwen3-0.6B-Q8_0.gguf": weights}
        hub.repositories["HuggingFaceTB/SmolLM2-135M-Instruct"] = llama_checkpoint()
        yield hub


@pytest.fixture(scope="module")
def server(hub):
    with serve(standin("tiny-dense"), args=["--threads", 1, "--context", 512]) as server:
        yield server


@pytest.fixture
def ollama(server, tmp_path):
    return Ollama(tmp_path, server.url)


def test_a_model_is_pulled_run_shown_stopped_and_removed(ollama):
    assert STORY in ollama.run("run", "qwen3:0.6b", "A tale?")
    assert ollama.names() == ["qwen3:0.6b", "tiny-dense"]
    assert "thinking" in ollama.run("show", "qwen3:0.6b")
    assert "thinking" not in ollama.run("show", "tiny-dense")
    assert "FROM tiny-dense" in ollama.run("show", "--modelfile", "tiny-dense")
    assert re.search(r"qwen3:0.6b .* 100% CPU +512 +\d\d minutes from now", ollama.run("ps"))
    ollama.run("run", "qwen3:0.6b", "--keepalive=-1s", text="Another?")
    assert re.search(r"qwen3:0.6b .* Forever", ollama.run("ps"))
    ollama.run("stop", "qwen3:0.6b")
    assert "qwen3" not in ollama.run("ps")
    assert ollama.run("rm", "qwen3:0.6b") == "deleted 'qwen3:0.6b'\n"
    assert ollama.names() == ["tiny-dense"]


def test_no_model_stands_in_for_an_unknown_one(ollama, server):
    for command in "show", "stop", "rm":
        assert "no model 'falcon'" in ollama.refusal(command, "falcon")
    assert "comes as qwen3:1.7b" in ollama.refusal("run", "qwen3:4b-base", "Hello")
    asked = {"model": "qwen3:4b-base", "prompt": "Hello"}
    assert httpx.post(f"{server.url}/api/generate", json=asked).status_code == 404


def test_no_embedder_stands_in_for_an_unknown_tag(server):
    file = write_gguf(server.home / "keepwarm/models/small.gguf", "bert")
    refusal = httpx.post(f"{server.url}/api/embed", json={"model": "all-minilm:33m", "input": "a"})
    file.unlink()
    assert refusal.status_code == 404


def test_a_pull_repairs_a_projector(ollama, server, hub):
    files = {name: write_gguf(ollama.home / name, kind).read_bytes() for name, kind in EYED.items()}
    hub.repositories["org/eyed"] = files
    ollama.run("pull", "org/eyed")
    (file,) = server.home.rglob("mmproj-F16.gguf")
    sound = file.read_bytes()
    for name, damaged in ("org/eyed", sound[:-9]), ("eyed-Q8_0", None), (file.stem, b""):
        file.unlink() if damaged is None else file.write_bytes(damaged)
        ollama.run("pull", name)
        assert file.read_bytes() == sound
    del hub.repositories["org/eyed"]
    ollama.run("pull", "org/eyed")  # a sound one needs no hub
    ollama.run("rm", "org/eyed")


def test_a_pull_shows_its_progress_and_repairs_a_converted_model(ollama, server):
    assert re.search(r"pulling \w{12}: 100%", ollama.attempt("pull", "smollm2:135m").stderr)
    (file,) = server.home.rglob("SmolLM2*.gguf")
    sound = file.read_bytes()
    for name, damaged in ("smollm2:135m", sound[:-100]), (file.stem, sound[:-4] + b"oops"):
        file.write_bytes(damaged)
        ollama.run("pull", name)
        assert file.read_bytes() == sound
    assert "smollm2:135m" in ollama.names()
    ollama.run("rm", "smollm2:135m")


def test_a_copy_is_another_name_that_lasts(ollama, server):
    ollama.run("pull", "qwen3:0.6b")
    ollama.run("cp", "qwen3:0.6b", "gpt-4o")
    assert "already" in ollama.refusal("cp", "qwen3:0.6b", "TINY-dense:latest")
    server.kill()
    server.start()
    assert ollama.names() == ["gpt-4o:latest", "qwen3:0.6b", "tiny-dense"]
    assert STORY in ollama.run("run", "gpt-4o", "A tale?")
    loaded = httpx.post(f"{server.url}/api/chat", json={"model": "gpt-4o"})
    assert loaded.json()["model"] == "gpt-4o"
    assert "shares its files with gpt-4o" in ollama.refusal("rm", "qwen3:0.6b")
    ollama.run("rm", "gpt-4o")
    assert ollama.names() == ["qwen3:0.6b", "tiny-dense"]
    ollama.run("rm", "qwen3:0.6b")


def test_create_names_the_config_file(ollama):
    for base in "tiny-dense", standin("tiny-dense"):
        (ollama.home / "Modelfile").write_text(f"FROM {base}")
        assert "config.toml" in ollama.refusal("create", "mario")
    assert "publishes no models" in ollama.refusal("push", "tiny-dense")


def test_many_pulls_hold_up_no_other_route(server, hub):
    names = [f"org/m{number}" for number in range(45)]
    hub.repositories |= {name: {f"{name[4:]}.gguf": b"weights"} for name in names}
    hub.is_open.clear()
    hub.waiting.clear()
    begun = []

    def pull(name):
        asked = {"model": name}
        with httpx.stream("POST", f"{server.url}/api/pull", json=asked, timeout=60) as response:
            begun.append(name)
            return list(response.iter_lines())[-1]

    with ThreadPoolExecutor(len(names)) as threads:
        lasts = threads.map(pull, names)
        try:
            wait_until(lambda: len(begun) == len(names) and hub.waiting)
            assert httpx.get(f"{server.url}/api/tags", timeout=60).is_success
        finally:
            hub.is_open.set()
        assert all("success" in last for last in lasts)


def test_a_file_that_cannot_be_written_is_an_error_line(ollama, server, hub):
    hub.repositories["org/blocked"] = {"Q8_0/m.gguf": b"weights"}
    (folder := server.home / "keepwarm/models/org/blocked").mkdir(parents=True)
    (folder / "Q8_0").touch()
    assert "cannot be written" in ollama.refusal("pull", "org/blocked")
