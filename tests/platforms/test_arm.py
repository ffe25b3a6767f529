"""The real server on emulated Arm CPUs. arm.sh builds it, and runs this."""

import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests import serving
from tests.engine.sessions.logits import TOLERANCE
from tests.platforms.chatting import Chat, came_from_disk
from tests.real_models import smollm2

PYTHON = os.environ.get("KEEPWARM_TEST_ARM_PYTHON")
CPUS = {"armv8": "cortex-a53", "dotprod": "cortex-a76", "i8mm": "max,sve=off,pauth-impdef=on"}

pytestmark = pytest.mark.skipif(not PYTHON, reason="run by tests/platforms/arm.sh")


@pytest.fixture(params=CPUS)
def variant(request, monkeypatch):
    monkeypatch.setenv("QEMU_CPU", CPUS[request.param])
    monkeypatch.setattr(serving, "wait_until", partial(serving.wait_until, seconds=900))
    return request.param


@contextmanager
def emulated(model, folder):
    server = serving.Server([model, "--threads", 1, "--context", 512], folder, folder / "state")
    server.command[0] = PYTHON
    server.start()
    try:
        yield server
    finally:
        server.kill()


def cpu_libraries(server):
    (worker,) = server.workers()
    names = (Path(area.path).stem for area in worker.memory_maps())
    return {name.removeprefix("libggml-cpu-") for name in names if "ggml-cpu" in name}


def likeliest(reply):
    return {top.token: top.logprob for top in reply.choices[0].logprobs.content[0].top_logprobs}


def test_a_chat_from_this_machine_resumes_there_and_again_after_a_kill(variant, tiny, tmp_path):
    chat, here, logprobs = Chat(), Chat(), {"logprobs": True, "top_logprobs": 5}
    with serving.serve(tiny, state=tmp_path / "state") as server:
        chat.turn(server)
        here.history = list(chat.history)
        expected = here.turn(server, extra_body={"cache_prompt": False}, **logprobs)
    with emulated(tiny, tmp_path) as server:
        moved = chat.turn(server, **logprobs)
        assert came_from_disk(moved)
        assert likeliest(moved) == pytest.approx(likeliest(expected), abs=TOLERANCE)
        assert cpu_libraries(server) == {variant}
        server.kill()
        server.start()
        resumed = chat.turn(server)
        assert came_from_disk(resumed)
        assert resumed.usage.prompt_tokens_details.cached_tokens > expected.usage.prompt_tokens - 12


def test_a_quantized_model_answers(variant, tmp_path):
    with emulated(smollm2(), tmp_path) as server:
        reply = server.client.with_options(timeout=1800).completions.create(
            model=smollm2().stem, prompt="The capital of France is", max_tokens=1, temperature=0
        )
        assert (reply.choices[0].text, cpu_libraries(server)) == (" Paris", {variant})
