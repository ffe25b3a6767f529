"""Models by name: pulling them on demand, and `rm`, `ps` and `stop`."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from tests.companions import seeing
from tests.engine.models.files import write_gguf
from tests.engine.models.mock_hub import MockHub
from tests.engine.models.test_stores import add_to_ollama
from tests.server.cli.terminal import Terminal
from tests.server.common import STORY
from tests.serving import wait_until
from tests.standins import standin
from tests.user import CHAT, KEEPWARM

REPOSITORY, ID = "lmstudio-community/Qwen3.5-0.8B-GGUF", "Qwen3.5-0.8B-Q8_0"


@pytest.fixture
def hub(user):
    with MockHub().running() as hub:
        user.env["HF_ENDPOINT"] = hub.address
        hub.repositories[REPOSITORY] = {f"{ID}.gguf": standin("parrot-chat").read_bytes()}
        yield hub


def post(server, route, **body):
    return httpx.post(server.address + route, json=body, timeout=60)


def test_a_missing_model_is_pulled_after_asking(user, either_way, hub, terminal):
    assert "add --yes" in user.refusal("chat", "qwen3.5:0.8b", "Hello")
    for answer in "n", "":
        assert hub.downloads == []
        chat = terminal("qwen3.5:0.8b", "Hello")
        chat.expect(rf"Download {ID} \([\d.]+ MB\) from {REPOSITORY}\? \[Y/n\]")
        chat.sendline(answer)
        assert chat.exit_status() == (1 if answer else 0)
    assert STORY in chat.before
    for name in "qwen3.5", REPOSITORY, f"https://huggingface.co/{REPOSITORY}", "0.8B":
        assert user.run("chat", name, "Hello") == f"{STORY}\n"
    assert len(hub.downloads) == 1


def test_a_model_is_shown_copied_and_listed_by_its_names(user, either_way, hub):
    user.run("pull", "qwen3.5:0.8b")
    user.run("cp", "qwen3.5", "mine")
    shown = user.run("show", "mine")
    assert all(word in shown for word in (ID, "qwen3.5:0.8b, mine:latest", "qwen2", "thinking"))
    assert "<|im_start|>" in user.run("show", "0.8B", "--template")
    assert ("The server is at http://127.0.0.1:" in user.run("ps")) == bool(either_way)
    user.run("chat", "mine", "A long question, " * 9)
    user.env["COLUMNS"] = "80"
    for command, word in ("list", "qwen3.5:0.8b"), ("sessions", "A long question"):
        heading, row, *_ = user.run(command).splitlines()
        assert max(len(heading), len(row)) <= 80
        assert word in row
    user.run("rm", "mine", "qwen3.5:0.8b", "-y")
    assert list(user.models.iterdir()) == []


def test_help_is_a_command(user):
    assert user.run("help") == user.run("--help")
    assert "--continue" in user.run("help", "run")
    assert "config.toml" in user.refusal("create", "mario", "-f", "Modelfile")


def test_the_list_can_be_narrowed(user):
    for name in "Qwen3-4B", "gemma-3":
        write_gguf(user.models / f"{name}.gguf")
    assert [model["id"] for model in user.json("list", "qwen")] == ["Qwen3-4B"]


def test_a_chat_offers_a_build_that_runs_in_place_of_ollamas(user, hub):
    blob = write_gguf(user.home / "blob", "qwen35", own={"vision.block_count": 1})
    add_to_ollama(
        user.home / ".ollama/models", "registry.ollama.ai/library/qwen3.5/0.8b", model=blob
    )
    user.env["KEEPWARM_OTHER_STORES"] = "yes"
    assert "`keepwarm pull qwen3.5:0.8b`" in user.run("models")
    assert user.run("chat", "qwen3.5:0.8b", "Hello", "--yes") == f"{STORY}\n"


def test_a_server_pulls_its_model_and_answers_to_each_name(user, hub):
    with user.serving(f"{REPOSITORY}:Q8_0", "--yes", "--alias", "big,gpt") as server:
        user.add_model("tiny-dense")
        for name in "big", "gpt", "qwen3.5:0.8b", REPOSITORY:
            reply = post(server, "/v1/chat/completions", model=name, **CHAT).json()
            assert (reply["model"], reply.get("warnings")) == (ID, None)


def test_a_part_of_a_name_must_fit_one_model(user):
    for name in "Qwen3-4B-Q8_0", "Qwen3-14B-Q8_0", "Qwen3.5-4B-Q8_0":
        write_gguf(user.models / f"{name}.gguf")
    assert "Qwen3-14B-Q8_0, Qwen3-4B-Q8_0." in user.refusal("stop", "qwen3")
    assert user.run("stop", "qwen3:4b") == "Qwen3-4B-Q8_0 was not loaded.\n"


def test_a_name_never_stands_for_a_model_that_only_resembles_it(user):
    names = "DeepSeek-R1-Qwen3-8B-Q8_0", "Qwen3-Coder-30B-A3B-Q8_0", "Phi-4-mini-Q8_0"
    names += ("Qwen3-4B-abliterated-Q8_0",)
    files = [write_gguf(user.models / f"{name}.gguf") for name in names]
    for name in "qwen3:8b", "qwen3:30b", "qwen3:4b", "qwen3", "hi":
        assert "There is no model" in user.refusal("rm", name, "-y")
    assert "not one of the models" in user.refusal("rm", "./p.gguf", "-y")
    assert "add --yes" in user.refusal("rm", user.models / f"../models/{names[0]}.gguf")
    assert "comes as qwen3:1.7b" in user.refusal("chat", "qwen3:32b", "Hello")
    assert all(file.exists() for file in files)


def test_a_tag_of_a_family_that_we_do_not_know_means_only_that_model(user):
    for name in "Qwen2.5-Coder-7B-Instruct-Q8_0", "Qwen2.5-3B-Instruct-Q8_0":
        write_gguf(user.models / f"{name}.gguf")
    for name in "qwen2.5:7b", "qwen2.5:3b-instruct-q4_0":
        assert "There is no model" in user.refusal("show", name)
    assert "Qwen2.5-3B" in user.run("show", "qwen2.5:3b")


def test_show_has_the_stops_and_the_license_of_a_model_of_ollamas(user):
    (params := user.home / "params").write_text('{"stop": ["END"]}')
    (terms := user.home / "terms").write_text("Share it.")
    files = {"model": write_gguf(user.home / "blob"), "params": params, "license": terms}
    add_to_ollama(user.models, "registry.ollama.ai/library/mario/latest", **files)
    assert 'stop "END"' in user.run("show", "mario")
    assert user.run("show", "mario", "--license") == "Share it.\n"


def test_rm_never_chooses_among_several_nor_takes_another_programs(user):
    pulled = "4B-GGUF/Qwen3-4B-Q8_0", "4B-GGUF/Qwen3-4B-Q4_K_M", "1.7B-GGUF/Qwen3-1.7B-Q8_0"
    files = [write_gguf(user.models / f"unsloth/Qwen3-{name}.gguf") for name in pulled]
    for name in "qwen3", "qwen3:4b":
        assert "could be any of these" in user.refusal("rm", name, "-y")
    theirs = write_gguf(user.home / ".lmstudio/models/org/repo/Studio.gguf")
    (user.models / "link").symlink_to(theirs.parents[2])
    for flags in (), ("--models", theirs.parents[2]):
        assert "LM Studio's" in user.refusal("rm", "Studio", "-y", *flags)
    assert "LM Studio's" in user.refusal("pull", "org/repo", "--models", theirs.parents[2])
    user.run("rm", files[0], "-y")
    assert [file.exists() for file in (*files, theirs)] == [False, True, True, True]


def test_rm_goes_by_the_servers_files_and_aliases(user):
    write_gguf(user.home / "served/m.gguf", tensors=1)
    kept = write_gguf(user.home / "served/big-other.gguf"), write_gguf(user.models / "m.gguf")
    with user.serving(standin("tiny-dense"), "--alias", "big", "--models", "served"):
        assert "not one of the models" in user.refusal("rm", kept[1], "-y")
        assert "tiny-dense is not in a models folder" in user.refusal("rm", "big", "-y")
    assert len(list(user.home.rglob("*.gguf"))) == 3


def test_a_short_name_finds_a_file_from_elsewhere_and_stops_the_one_that_is_loaded(user):
    write_gguf(user.models / "ggml-org/gemma-3-4b-it-GGUF/gemma-3-4b-it-Q4_K_M.gguf")
    (user.models / "google_gemma-3-4b-it-Q8_0.gguf").symlink_to(standin("tiny-dense"))
    with user.serving("gemma3:4b-q8_0"):
        assert user.run("stop", "gemma3:4b") == "Stopped google_gemma-3-4b-it-Q8_0.\n"


def test_a_model_is_named_beside_a_document_as_in_ollama(user, hub):
    user.add_model("tiny-dense")
    (user.models / "Mistral-7B.gguf").symlink_to(standin("parrot-chat"))
    command = [*KEEPWARM, "run", "mistral"]
    assert subprocess.check_output(command, input="doc", env=user.env, text=True) == f"{STORY}\n"


def test_rm_asks_and_takes_the_projector_and_the_folder_too(user, either_way):
    shutil.copytree(seeing("tiny-dense").parent, user.models / "org/repo")
    (user.models / "cut.gguf").write_bytes(b"GGUF")
    assert "add --yes" in user.refusal("rm", "dense")
    asked = Terminal(user, "rm", "dense")
    asked.expect(r"Delete .*tiny-dense.*\[y/N\]")
    asked.sendline()
    assert asked.exit_status() == 1
    user.run("rm", "org/repo", "--yes")
    user.run("rm", "cut", "-y")
    assert list(user.models.iterdir()) == []


def test_ps_shows_a_runaway_reply_and_stop_ends_it(user):
    user.add_model("tiny-dense")
    assert user.run("ps") == "No model is loaded.\n"
    endless = CHAT | {"stream": True, "max_tokens": None, "ignore_eos": True}
    with user.serving("--context", 32768) as server:
        url = f"{server.address}/v1/chat/completions"
        with httpx.stream("POST", url, json=endless, timeout=60) as response:
            events = (line for line in response.iter_lines() if line.startswith("data: {"))
            next(e for e in events if json.loads(e[6:])["choices"][0]["delta"].get("content"))
            (running,) = wait_until(lambda: user.json("ps")[0]["running"])
            assert (running["stage"], running["label"]) == ("decode", "Tell me about foxes.")
            assert "Tell me about foxes." in user.run("ps")
            assert user.run("stop", "dense") == "Stopped tiny-dense.\n"
            assert "error" in json.loads(list(events)[-1][6:])
        assert user.json("ps") == []
        assert user.json("sessions")[0]["tokens"] > running["generated"] > 0


def test_a_stopped_request_is_not_sent_again_and_a_busy_model_is_not_deleted(user):
    user.add_model("tiny-dense")
    with user.serving("--context", 32768) as server, ThreadPoolExecutor() as threads:
        client = openai.OpenAI(base_url=f"{server.address}/v1", api_key="none")
        fields = {"model": "tiny-dense", "extra_body": {"ignore_eos": True}}
        reply = threads.submit(client.chat.completions.create, messages=CHAT["messages"], **fields)
        wait_until(lambda: any(model["running"] for model in user.json("ps")))
        assert "keepwarm stop" in user.refusal("rm", "tiny-dense", "-y")
        user.run("stop", "tiny-dense")
        assert reply.exception(30).code == "model_stopped"
        assert user.json("ps") == []


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_loaded_model_whose_file_is_lost_is_shown_and_unloads(user, is_damaged):
    user.add_model("tiny-dense")
    with user.serving("tiny-dense") as server:
        post(server, "/v1/chat/completions", **CHAT).raise_for_status()
        (file := user.models / "tiny-dense.gguf").unlink()
        if is_damaged:
            file.write_bytes(b"GGUF")
        assert [(model["id"], model["state"]) for model in user.json("ps")] == [
            ("tiny-dense", "ready")
        ]
        assert post(server, "/v1/models/tiny-dense/unload").json()["state"] == "unloaded"
        assert user.json("ps") == []


def test_the_report_has_figures_and_nothing_private(user):
    user.models.mkdir(parents=True)
    (user.models / "my-diary.gguf").symlink_to(standin("tiny-dense"))
    report = user.run("doctor", "--report")
    assert "| model | qwen2, 19.7M, F16" in report
    assert report.count(" tokens/s |") == 2
    assert not any(word in report for word in ("diary", user.home.name, "127.0.0.1"))
