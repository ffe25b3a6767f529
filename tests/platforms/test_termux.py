"""scripts/termux.sh, with stand-ins for Termux's commands and for pip. The server is real."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.platforms.chatting import Chat, came_from_disk
from tests.serving import Server, wait_until
from tests.standins import ROOT, standin

RECORD = 'echo "${0##*/}" "$@" >>"$PREFIX/calls"'
SCRIPTS = {
    "bin/pkg": RECORD,
    "bin/termux-wake-lock": RECORD,
    "bin/termux-wake-unlock": RECORD,
    "bin/python": f'{RECORD}; [ "$1" = -m ] || exec "{sys.executable}" "$@"',
    "opt/keepwarm/bin/pip": f'{RECORD}; env >"$PREFIX/environment"; test -e pyproject.toml',
    "opt/keepwarm/bin/keepwarm": f'exec "{sys.executable}" -m keepwarm "$@"',
    "etc/profile.d/start-services.sh": "",
    "share/termux-services/svlogger": 'exec svlogd "$PREFIX/log"',
}


class Termux:
    def __init__(self, prefix):
        self.prefix, self.service = prefix, prefix / "var/service/keepwarm"
        for name, body in SCRIPTS.items():
            self.write(name, body)
        (prefix / "bin/sh").symlink_to(shutil.which("sh"))
        for folder in (self.service.parent, prefix / "log"):
            folder.mkdir(parents=True)
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("KEEPWARM_", "XDG_"))}
        path = f"{prefix / 'bin'}:{os.environ['PATH']}"
        self.env = kept | {"PREFIX": str(prefix), "HOME": str(prefix), "PATH": path}

    def write(self, name, body):
        (script := self.prefix / name).parent.mkdir(parents=True, exist_ok=True)
        script.write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)

    def run(self, *words):
        return subprocess.run(words, cwd=self.prefix, env=self.env, capture_output=True, text=True)

    def install(self, *flags):
        return self.run(ROOT / "scripts/termux.sh", *flags)

    def calls(self, start=""):
        (record := self.prefix / "calls").touch()
        return [call for call in record.read_text().splitlines() if call.startswith(start)]

    def holds_wake_lock(self):
        return self.calls("termux-wake")[-1] == "termux-wake-lock"

    def server_process(self):
        return psutil.Process(int((self.service / "supervise/pid").read_text()))


@pytest.fixture
def termux(tmp_path):
    return Termux(tmp_path)


def test_it_installs_a_command_and_can_be_run_again(termux):
    termux.env["CMAKE_ARGS"] = "-DGGML_RPC=OFF"
    for _ in range(2):
        assert "--service" in termux.install().stdout
        assert termux.run("keepwarm", "--version").stdout.startswith("keepwarm")
    order = ["termux-wake-lock", "pkg", "pkg", "python", "python", "pip", "termux-wake-unlock"]
    assert [call.split()[0] for call in termux.calls()] == order * 2
    assert "--system-site-packages" in termux.calls("python -m venv")[0]  # for Termux's numpy
    environment = set((termux.prefix / "environment").read_text().splitlines())
    assert {
        "ANDROID_API_LEVEL=24",
        "CMAKE_ARGS=-DKEEPWARM_PORTABLE=ON -DGGML_RPC=OFF",
    } < environment
    assert not termux.service.exists()


def test_a_failed_build_leaves_no_command_no_service_and_no_wake_lock(termux):
    termux.write("opt/keepwarm/bin/pip", "exit 3")
    assert termux.install("--service").returncode == 3
    assert not (termux.prefix / "bin/keepwarm").is_symlink()
    assert not termux.service.exists()
    assert not termux.holds_wake_lock()


def test_it_refuses_a_wrong_flag_or_device_before_it_changes_anything(termux):
    def refusal(*flags):
        done = termux.install(*flags)
        assert (done.returncode, termux.calls()) == (1, [])
        return done.stderr

    assert "Usage" in refusal("--services")
    termux.write("bin/uname", "echo armv8l")
    assert "64-bit" in refusal()
    (termux.prefix / "bin/termux-wake-lock").unlink()
    assert "make install" in refusal()


@pytest.fixture
def runit(termux):
    if not shutil.which("runsvdir"):
        pytest.skip("needs runit")
    daemon = psutil.Popen(["runsvdir", termux.service.parent], env=termux.env)
    yield
    for process in [daemon, *daemon.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    daemon.wait()


@pytest.mark.usefixtures("runit")
def test_the_service_outlives_a_kill_and_an_update_and_holds_the_wake_lock(termux, tmp_path):
    server, chat = Server([], tmp_path, tmp_path / "state"), Chat()  # for its port and client
    (models := tmp_path / ".local/share/keepwarm/models").mkdir(parents=True)
    (models / "tiny.gguf").symlink_to(standin("tiny-dense"))
    (config := tmp_path / ".config/keepwarm/config.toml").parent.mkdir(parents=True)
    config.write_text(f"port = {httpx.URL(server.url).port}\nthreads = 1")

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{server.url}/health", trust_env=False)

    assert termux.install("--service").returncode == 0
    wait_until(answers)
    chat.turn(server)
    for interrupt in (lambda process: process.kill(), lambda _: termux.install()):
        interrupt(process := termux.server_process())
        process.wait(60)
        wait_until(answers)
        assert came_from_disk(chat.turn(server))
    assert termux.calls("termux-wake-unlock") == []
    wait_until(lambda: "POST /v1/chat/completions 200" in (tmp_path / "log/current").read_text())

    assert termux.run("sv", "-w", "60", "down", termux.service).returncode == 0
    wait_until(lambda: not termux.holds_wake_lock())
    termux.run("sv", "up", termux.service)
    wait_until(termux.holds_wake_lock)
