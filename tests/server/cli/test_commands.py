"""The command as a user runs it."""

import json
import signal
import socket
import subprocess
import sys
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import httpx
import pytest

from keepwarm.server.cli import COMMANDS
from tests.engine.models.files import write_gguf
from tests.engine.models.mock_hub import MockHub
from tests.standins import ROOT, standin
from tests.user import CHAT


def chat(server, **headers):
    url = f"{server.address}/v1/chat/completions"
    return httpx.post(url, json=CHAT, headers=headers, timeout=60).raise_for_status().json()


def test_version_and_help(user):
    assert user.run("--version") == f"keepwarm {version('keepwarm')}\n"
    assert all(command in user.run("--help") for command in ("serve", "sessions"))
    assert "--max-disk SIZE" in user.run("serve", "--help")


def test_no_help_imports_anything_slow():
    """The general help imports every command's module, so it stands for them all."""
    script = """import contextlib, sys, keepwarm.server.cli
with contextlib.suppress(SystemExit):
    keepwarm.server.cli.main(["--help"])
print(*sys.modules, file=sys.stderr)"""
    shown = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    modules = set(shown.stderr.split())
    assert {f"keepwarm.server.cli.commands.{command}" for command in COMMANDS} <= modules
    slow = {"asyncio", "ctypes", "fastapi", "gguf", "httpx", "numpy", "pydantic", "subprocess"}
    assert modules & slow == set()
    loaded = {name.removeprefix("keepwarm.engine.") for name in modules if ".engine." in name}
    assert {name for name in loaded if not name.startswith("types")} <= {
        *("supervisor", "supervisor.cancellation", "supervisor.stream"),
        *("hardware", "hardware.host", "hardware.libraries"),
        *("models", "models.naming", "state", "state.files", "state.key"),
    }


def test_the_manual_names_every_command():
    manual = (ROOT / "docs/reference/commands.md").read_text()
    assert [command for command in COMMANDS if f"`keepwarm {command}" not in manual] == []


@pytest.mark.parametrize("words", ["frob", "serve --frob", "key frob", "sessions pin"])
def test_a_misspelt_command_line_gets_one_line(user, words):
    assert "--help`" in user.refusal(*words.split(), status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serve absent.gguf", "absent.gguf does not exist"),
        ("serve projector.gguf", "projector is a vision or audio projector"),
        ("serve absent", "There is no model 'absent'"),
        ("serve .", "goes after --models"),
        ("serve --models absent", "absent is not a folder"),
        ("serve --state projector.gguf", "--state"),
        ("serve --context lots", "--context must be a whole number"),
        ("serve --config absent.toml", "absent.toml: No such file"),
        ("pull llama3", "ORG/REPO"),
        ("sessions delete 0123", "0123"),
        ("sessions import absent.kw", "absent.kw: No such file"),
        ("sessions import projector.gguf", "session"),
    ],
)
def test_a_mistake_gets_one_line(user, words, message):
    write_gguf(user.home / "projector.gguf", "clip")
    assert message in user.refusal(*words.split())


def test_a_port_or_a_state_folder_in_use_gets_its_remedy(user):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in user.refusal("serve", "--port", taken.getsockname()[1])
    with user.serving():
        assert "--state" in user.refusal("serve")


def test_models_lists_every_file_with_and_without_a_server(user):
    assert "keepwarm pull" in user.run("models")
    user.add_model("tiny-dense")
    (user.models / "page.gguf").write_text("<html>")

    table = user.run("models").splitlines()
    assert table[2].split()[:5] == ["tiny-dense", "chat", "qwen2", "F16", "19.7M"]
    assert "page.gguf is a web page" in table[-1]

    with user.serving("--context", 256) as server:
        chat(server)
        listed = {m["id"]: (m["kind"], m["context"], m["state"]) for m in user.json("models")}
    assert listed == {"tiny-dense": ("chat", 256, "ready"), "page": ("invalid", None, "unloaded")}


@pytest.mark.parametrize(("key", "host"), [("", ""), ("sesame", ""), ("", "0.0.0.0")])
def test_the_greeting_has_a_curl_line_that_works(user, key, host):
    user.add_model("tiny-dense")
    (user.models / "zoe's parrot.gguf").symlink_to(standin("parrot-chat"))
    user.env |= {"KEEPWARM_API_KEY": key, "KEEPWARM_HOST": host, "no_proxy": "127.0.0.1"}
    with user.serving("ZOE'S parrot", "--backend", "cpu") as server:
        lines = takewhile(lambda line: not line.startswith("Try it"), server.stdout)
        greeting, curl = [" ".join(line.split()) for line in lines], server.stdout.readline()
        reply = json.loads(subprocess.check_output(curl, shell=True, env=user.env, timeout=60))
    assert greeting[0] == f"Page {server.address}/"
    assert greeting[2].startswith("Models zoe's parrot (chat, ")
    assert greeting[3].startswith("tiny-dense (chat, ")
    assert greeting[4] == "Backend cpu"
    assert (key or user.run("key").strip()) not in curl
    assert reply["choices"][0]["message"]["content"].endswith("story told.")
    assert "WARNING" not in server.log
    assert "tiny-dense" not in server.log


def test_serve_fetches_the_starter_once(user):
    with MockHub().running() as hub:
        user.env["HF_ENDPOINT"] = hub.address
        starter = {"Qwen3.5-0.8B-Q8_0.gguf": standin("tiny-hybrid").read_bytes()}
        hub.repositories["lmstudio-community/Qwen3.5-0.8B-GGUF"] = starter
        with user.serving("--starter", "--models", "new", "--context", 256) as server:
            assert chat(server)["model"] == "Qwen3.5-0.8B-Q8_0"
        assert user.run("pull", "--starter", "--models", "new") == ""
        path = user.run("pull", "lmstudio-community/Qwen3.5-0.8B-GGUF", "--models", "new")
    assert "no chat model yet" in server.log
    assert Path(path.strip()).is_relative_to(user.home / "new")
    assert len(hub.downloads) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_stream_with_an_error_and_keeps_the_session(user, number):
    endless = CHAT | {"stream": True, "max_tokens": 30000}
    with user.serving(standin("tiny-dense"), "--drain", "0") as server:
        url = f"{server.address}/v1/chat/completions"
        with httpx.stream("POST", url, json=endless, timeout=60) as response:
            events = (line for line in response.iter_lines() if line.startswith("data: {"))
            next(e for e in events if json.loads(e[6:])["choices"][0]["delta"].get("content"))
            server.send_signal(number)
            assert "error" in json.loads(list(events)[-1][6:])
        assert server.wait(60) == 0
    assert not (user.state / "address").exists()
    assert len(user.json("sessions")) == 1


def manage_sessions(user):
    (session,) = user.json("sessions")
    assert "Tell me about foxes." in user.run("sessions", "list")
    for action, pinned in ("pin", True), ("unpin", False):
        user.run("sessions", action, session["id"][:4])
        assert user.json("sessions", "list")[0]["pinned"] is pinned

    user.run("sessions", "export", session["id"], "chat.kw")
    assert "0123" in user.refusal("sessions", "export", "0123", "chat.kw")
    assert (user.home / "chat.kw").stat().st_mode & 0o777 == 0o600
    assert "session" in user.refusal("sessions", "delete", "")
    user.run("sessions", "delete", session["id"])
    assert user.json("sessions") == []

    imported = user.run("sessions", "import", "chat.kw").strip()
    assert [(s["id"], s["tokens"]) for s in user.json("sessions")] == [
        (imported, session["tokens"])
    ]
    assert "No session is of the model" in user.refusal("sessions", "delete", "--model", "")
    user.run("sessions", "delete", "--model", session["model"])
    assert user.json("sessions") == []
    user.run("sessions", "import", "chat.kw")
    user.run("sessions", "delete", "--all")
    assert "no sessions" in user.run("sessions")


def test_sessions_are_managed_after_a_server_is_killed(user):
    user.add_model("tiny-dense")
    with user.serving() as server:
        chat(server)
        server.kill()
    user.env["KEEPWARM_MAX_DISK"] = "1kB"  # only a server evicts
    manage_sessions(user)


def test_sessions_are_managed_through_a_running_server(user):
    user.add_model("tiny-dense")
    with user.serving("--api-key", "sesame") as server:
        chat(server, Authorization="Bearer sesame")
        assert "--api-key" in user.refusal("sessions")
        user.env["KEEPWARM_API_KEY"] = "sesame"
        manage_sessions(user)
