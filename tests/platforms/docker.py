"""Checks of the image, which `make test` leaves out. DOCKER=podman names another engine.

docker build --tag keepwarm . && .venv/bin/pytest tests/platforms/docker.py
"""

import json
import os
import platform
import shutil
import subprocess
from uuid import uuid4

import pytest

from tests.serving import wait_until
from tests.standins import standin

DOCKER = os.environ.get("DOCKER", "docker")
IMAGE, KEY = "keepwarm", "open-sesame"
CHAT = {"messages": [{"role": "user", "content": "Tell me of foxes. " * 10}], "max_tokens": 32}
# Python takes this script for itself, and so starts the workers through it too.
EMULATED_PYTHON = '#!/bin/sh\nexec /qemu -0 "$0" /usr/bin/python3 "$@"\n'


def docker(*arguments):
    return subprocess.check_output([DOCKER, *map(str, arguments)], text=True).strip()


class Container:
    """Has no network, so its clients run inside it. Each one has the same state volume."""

    def __init__(self, name, model):
        self.name, self.model = name, model

    def start(self, *options, command=()):
        docker(
            *("run", "--detach", "--name", self.name, "--network", "none"),
            *("--read-only", "--cap-drop", "all", "--env", f"KEEPWARM_API_KEY={KEY}"),
            *("--volume", f"{self.name}:/state"),
            *("--volume", f"{self.model}:/models/{self.model.name}:ro"),
            *(*options, IMAGE, *command, "serve", "--threads", 1, "--context", 512),
        )
        wait_until(self.healthy, seconds=600)

    def inspect(self):
        return json.loads(docker("container", "inspect", self.name))[0]

    def healthy(self, *options):
        details = self.inspect()
        assert details["State"]["Running"], docker("logs", self.name)
        _, *check = details["Config"]["Healthcheck"]["Test"]
        command = [DOCKER, "exec", *options, self.name, *check]
        return subprocess.run(command, capture_output=True).returncode == 0

    def run(self, *command):
        return docker("exec", self.name, *command)

    def ask(self, route, *options):
        curl = ["curl", "--silent", "--fail-with-body", "--oauth2-bearer", KEY, *options]
        return json.loads(self.run(*curl, f"http://127.0.0.1:8080/v1/{route}"))

    def chat(self):
        return self.ask("chat/completions", "--data", json.dumps(CHAT | {"model": self.model.stem}))

    def remove(self):
        docker("rm", "--force", "--volumes", self.name)


@pytest.fixture
def container():
    made = Container(f"keepwarm-test-{uuid4().hex}", standin("parrot-chat"))
    yield made
    made.remove()
    docker("volume", "rm", made.name)


def check_kill_resume_and_stop(container, start):
    start()
    cold = container.chat()
    assert cold["choices"][0]["message"]["content"].startswith("A fox")
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    docker("kill", container.name)
    container.remove()

    start()
    warm = container.chat()
    assert warm["choices"] == cold["choices"]
    cached = warm["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached == cold["usage"]["prompt_tokens"] - 1
    worker = container.ask(f"models/{container.model.stem}")["pid"]
    mapped = container.run("cat", f"/proc/{worker}/maps")
    docker("stop", "-t", 60, container.name)
    assert container.inspect()["State"]["ExitCode"] == 0
    return mapped


def test_a_chat_outlives_its_container(container):
    check_kill_resume_and_stop(container, container.start)


def test_the_server_is_pid_1_is_not_root_and_can_store_models(container):
    container.start()
    assert "keepwarm" in container.run("cat", "/proc/1/comm")
    assert container.run("stat", "--format", "%u", "/proc/1", "/models").split() == ["1000"] * 2


def test_it_can_decode_images(container):
    container.start()
    check = "from PIL import features; print(features.check('jpg'))"
    assert container.run("python", "-c", check) == "True"


def test_the_health_check_follows_the_port(container):
    container.start("--env", "KEEPWARM_PORT=9000")
    assert not container.healthy("--env", "KEEPWARM_PORT=8080")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
@pytest.mark.parametrize(("processor", "variant"), [("Nehalem", "sse42"), ("Haswell", "haswell")])
def test_an_older_processor_gets_its_own_variant(container, tmp_path, processor, variant):
    qemu = shutil.which("qemu-x86_64-static")
    assert qemu, "Install qemu-user-static."
    script, python = tmp_path / "python", "/opt/keepwarm/bin/emulated"
    script.write_text(EMULATED_PYTHON)
    script.chmod(0o755)
    options = (
        *("--volume", f"{qemu}:/qemu:ro", "--volume", f"{script}:{python}:ro"),
        *("--env", f"QEMU_CPU={processor}", "--entrypoint", python),
    )
    mapped = check_kill_resume_and_stop(
        container, lambda: container.start(*options, command=["-m", "keepwarm"])
    )
    assert "/qemu" in mapped
    assert f"libggml-cpu-{variant}.so" in mapped
