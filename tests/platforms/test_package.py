"""The installed package, as a program in another folder imports it."""

import subprocess
import sys

import httpx
import pytest

import keepwarm
from tests.server.common import STORY
from tests.user import CHAT

RELEASED = """
    BusyError ContentDelta ContextLengthError Delta DiskUsage Embeddings Engine EngineError Event
    Finished InsufficientMemoryError InvalidRequestError Logprob Message ModelError ModelInfo
    ModelSettings ModelStatus NotFoundError Progress ReasoningDelta Reply Request Sampling Saved
    Session Settings Started StateError StateLockedError Statistics Stream Tool ToolCall
    ToolCallDelta WorkerError gather
"""
# A user's own `engine` and `server`, as the files that hold `MINE`.
LAYOUTS = {
    layout: [f"engine{ending}", f"server{ending}"]
    for layout, ending in [("module", ".py"), ("package", "/__init__.py"), ("namespace", "/a.py")]
}


def write(folder, names, text="MINE = True\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def run(folder, script):
    done = python(folder, "-c", script)
    assert done.returncode == 0, done.stderr


def imports_of_own(layout):
    names = (file.removesuffix(".py").removesuffix("/__init__") for file in LAYOUTS[layout])
    return "\n".join(f"from {name.replace('/', '.')} import MINE" for name in names)


@pytest.mark.parametrize("place", ["current folder", "end of the path"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_users_own_engine_and_server_are_not_hidden(tmp_path, layout, place):
    write(tmp_path if place == "current folder" else tmp_path / "later", LAYOUTS[layout])
    script = f"""
import sys
sys.path.append({str(tmp_path / "later")!r})
from keepwarm import Engine
import keepwarm.server.cli
{imports_of_own(layout)}
assert not hasattr(sys.modules["engine"], "Engine")
"""
    run(tmp_path, script)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_command_and_its_workers_import_nothing_of_the_users(user, layout):
    write(user.home, LAYOUTS[layout], "raise SystemExit('imported')\n")
    user.env["PYTHONPATH"] = str(user.home)  # workers leave out the current folder, but not this
    user.add_model("parrot-chat")
    with user.serving("--context", 512) as server:
        url, body = f"{server.address}/v1/chat/completions", CHAT | {"max_tokens": 100}
        reply = httpx.post(url, json=body, timeout=60, trust_env=False).json()
    assert reply["choices"][0]["message"]["content"] == STORY


def test_a_released_name_stays_exported():
    assert set(RELEASED.split()) <= set(keepwarm.__all__)
    assert all(getattr(keepwarm, name) for name in keepwarm.__all__)


def test_a_users_type_checker_sees_the_types(tmp_path):
    program = """import keepwarm
from keepwarm import Engine

reply: keepwarm.Reply = Engine().generate(keepwarm.Request())
Engine().generate("Hello")
"""
    write(tmp_path, ["program.py"], program)
    done = python(tmp_path, "-m", "mypy", "--strict", "--no-error-summary", "program.py")
    (error,) = done.stdout.splitlines()
    assert error.startswith("program.py:5:")
    assert 'expected "Request"' in error
