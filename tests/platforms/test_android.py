"""The whole server, with what Android lacks taken away."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.engine.models.mock_hub import MockHub
from tests.platforms.chatting import Chat, came_from_disk
from tests.serving import serve
from tests.standins import standin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Android is a kind of Linux")


@pytest.fixture
def phone(tmp_path, monkeypatch):
    (tmp_path / "storage").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("android")))
    for name in ("PHONE", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def python(*words):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)


def keepwarm(*words):
    done = python("-m", "keepwarm", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.usefixtures("phone")
@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import tempfile; tempfile.TemporaryFile(dir='/tmp')", "PermissionError"),
        ("open('/proc/stat')", "PermissionError"),
        (
            "import pathlib; pathlib.Path('/sys/devices/system/cpu/online').read_text()",
            "Permission",
        ),
        ("import os; os.link", "AttributeError"),
        ("import multiprocessing; multiprocessing.Lock()", "sem_open"),
    ],
)
def test_the_stand_in_for_android_does_take_things_away(code, error):
    assert error in python("-c", code).stderr


def test_a_model_on_shared_storage_chats_and_resumes_after_a_kill(phone, tiny):
    shutil.copy(tiny, phone / "storage")
    with serve(args=["--models", phone / "storage", "--threads", 1]) as server:
        chat = Chat()
        chat.turn(server)
        server.kill()
        server.start()
        assert came_from_disk(chat.turn(server))
        for page in ("/", "/health", "/metrics", "/v1/sessions"):
            assert server.as_owner().get(page).status_code == 200, page
        assert "Traceback" not in server.log()
    assert "keepwarm.engine.worker" in (phone / "processes").read_text()


def test_a_session_travels_by_shared_storage(phone):
    chat, state, archive = Chat(), phone / "old", phone / "storage/chat.kws"
    with serve(standin("tiny-dense"), state=state) as server:
        chat.turn(server)
    (session,) = json.loads(keepwarm("sessions", "--json", "--state", state))
    keepwarm("sessions", "export", session["id"], archive, "--state", state)
    keepwarm("sessions", "import", archive, "--state", phone / "new")
    with serve(standin("tiny-dense"), state=phone / "new") as server:
        assert came_from_disk(chat.turn(server))


def test_a_model_is_pulled_to_shared_storage_and_measured(phone, monkeypatch):
    models = ["--models", phone / "storage"]
    with MockHub().running() as hub:
        hub.repositories["org/tiny"] = {"tiny.gguf": standin("tiny-dense").read_bytes()}
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        keepwarm("pull", "org/tiny", *models)
    assert "tiny" in keepwarm("models", *models)
    assert json.loads(keepwarm("bench", "tiny", "--tokens", 64, "--json", *models))


def test_a_state_folder_on_shared_storage_is_refused_with_the_remedy(phone):
    done = python("-m", "keepwarm", "serve", "--port", 0, "--state", phone / "storage/state")
    assert done.returncode
    assert "shared storage has no locks; name a folder elsewhere with --state" in done.stderr
    assert "Traceback" not in done.stderr


def test_another_llama_cpp_on_the_library_path_is_not_loaded(tmp_path, monkeypatch):
    for name in ("ggml-base", "ggml", "llama"):
        empty = ["cc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / f"lib{name}.so"]
        subprocess.run(empty, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    with serve(standin("tiny-dense")) as server:
        Chat().turn(server)
        (worker,) = server.workers()
        assert not [area.path for area in worker.memory_maps() if str(tmp_path) in area.path]
