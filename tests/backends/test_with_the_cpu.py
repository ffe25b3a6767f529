"""Vulkan and OpenCL beside the CPU."""

import pytest

from keepwarm import Message, Request, Sampling
from tests.engine.supervisor.backends.checks import ON_CPU, check_a_chat, check_a_session_moves
from tests.real_models import smollm2
from tests.standins import standin

VULKAN = {"backend": "vulkan"}


@pytest.fixture(params=["tiny-dense", "tiny-swa", "narrow-hybrid"])
def tiny(request, monkeypatch):
    """With a state of 128, lavapipe gets batches of over a dozen tokens wrong, and is set aside."""
    for half_precision in "F16", "COOPMAT", "COOPMAT2":  # it would blur a faulty hand-over
        monkeypatch.setenv(f"GGML_VK_DISABLE_{half_precision}", "1")
    return standin(request.param)


def test_vulkan_reads_and_the_cpu_writes(start_engine, tiny):
    check_a_chat(start_engine, tiny, ON_CPU | {"prefill_backend": "vulkan"}, "vulkan+cpu")


def test_the_cpu_reads_and_vulkan_writes(start_engine, tiny):
    check_a_chat(start_engine, tiny, VULKAN | {"prefill_backend": "cpu"}, "cpu+vulkan")


def test_a_session_moves_between_vulkan_and_the_cpu(start_engine, tiny):
    check_a_session_moves(start_engine, tiny, (VULKAN, "vulkan"), (ON_CPU, "cpu"))


@pytest.mark.parametrize("own", [{}, {"vulkan_split_rows": 512}, {"gpu_layers": 0}])
def test_a_quantized_model_passes_the_probe_and_answers(start_engine, own):
    engine = start_engine(smollm2(), defaults=own | {"backend": None})
    question = [Message("user", "What is the capital of France?")]
    reply = engine.generate(
        Request(messages=question, max_tokens=10, sampling=Sampling(temperature=0))
    )
    assert "Paris" in reply.message.content
    assert engine.loaded()[0].backend == "vulkan"


def test_opencl_steps_aside_where_it_has_no_gpu(start_engine, caplog, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", "pocl.icd")
    engine = start_engine(standin("tiny-dense"), defaults={"backend": "opencl"})
    engine.load("tiny-dense")
    assert engine.loaded()[0].backend == "cpu"
    assert caplog.messages[0] == (
        "opencl is set aside for tiny-dense: It found no device that it supports."
    )
