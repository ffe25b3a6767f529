"""A backend that cannot be trusted is set aside, and the model runs on the CPU."""

import os
import signal
from functools import partial

import pytest

from keepwarm import Request, Sampling, WorkerError
from keepwarm.engine.hardware import host
from keepwarm.engine.supervisor import probe_cache
from tests.real_models import minilm
from tests.serving import wait_until
from tests.standins import standin

SAY = Request(prompt="river stone", max_tokens=3, sampling=Sampling(temperature=0), cache=False)
MOCK, UNNAMED = {"backend": "mock"}, {"backend": None}


def backend_of(engine):
    assert engine.generate(SAY).finished.statistics.completion_tokens == 3
    return engine.loaded()[0].backend


def test_a_working_gpu_is_the_default_and_is_probed_once(start_engine, set_fault):
    assert backend_of(start_engine(standin("tiny-dense"), defaults=UNNAMED)) == "mock"
    set_fault("wrong")  # which only another probe could notice
    assert backend_of(start_engine(standin("tiny-dense"), defaults=UNNAMED)) == "mock"


@pytest.mark.parametrize("file", ["class/drm/card0/device/device", "module/nvidia/version"])
def test_another_card_or_driver_is_probed_anew(
    start_engine, set_fault, monkeypatch, tmp_path, file
):
    monkeypatch.setattr(host, "graphics", partial(host.graphics, tmp_path))
    (file := tmp_path / "sys" / file).parent.mkdir(parents=True)
    file.write_text("1")
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "mock"
    file.write_text("2")
    set_fault("wrong")
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "cpu"


@pytest.mark.usefixtures("set_fault")
def test_a_phone_stays_on_its_cpu_unless_told(start_engine, monkeypatch):
    monkeypatch.setattr(host, "is_android", lambda *_: True)
    assert backend_of(start_engine(standin("tiny-dense"), defaults=UNNAMED)) == "cpu"
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "mock"


@pytest.mark.parametrize(
    ("fault", "reason", "remembered"),
    [
        ("absent", "no device", False),
        ("full", "failed to initialize", False),
        ("driver", "SIGABRT", True),
        ("crash", "SIGABRT", True),
        ("wrong", "differ from the CPU's", True),
    ],
)
def test_a_bad_gpu_is_set_aside(
    start_engine, set_fault, caplog, tmp_path, fault, reason, remembered
):
    set_fault(fault)
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "cpu"
    assert caplog.messages[0].startswith("mock is set aside for tiny-dense: ")
    assert reason in caplog.messages[0]

    set_fault("")
    if remembered:
        assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "cpu"
        probe_cache.forget(tmp_path / "state")
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "mock"


def test_a_library_that_does_not_load_is_set_aside(start_engine, tmp_path, monkeypatch, caplog):
    (library := tmp_path / "libggml-mock.so").write_text("not a library")
    monkeypatch.setenv("GGML_BACKEND_PATH", str(library))
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "cpu"
    assert "cannot be loaded" in caplog.text


def test_an_embedding_model_is_probed_too(start_engine, set_fault, caplog):
    set_fault("wrong")
    engine = start_engine(minilm(), defaults=MOCK)
    engine.embed(["a fox"])
    assert engine.loaded()[0].backend == "cpu"
    assert "differ from the CPU's" in caplog.text


@pytest.mark.parametrize("own", [MOCK, {"backend": "cpu", "prefill_backend": "mock"}])
@pytest.mark.parametrize("fault", ["crash", "full"])
def test_a_failure_to_load_costs_no_request(start_engine, set_fault, own, fault):
    assert "mock" in backend_of(start_engine(standin("tiny-dense"), defaults=own))
    set_fault(fault)
    assert backend_of(start_engine(standin("tiny-dense"), defaults=own)) == "cpu"


@pytest.mark.parametrize("fault", ["crash", "lost"])
def test_after_a_failure_in_use_the_cpu_takes_over(start_engine, set_fault, fault):
    engine = start_engine(standin("tiny-dense"), defaults=MOCK)
    assert backend_of(engine) == "mock"
    set_fault(fault)
    with pytest.raises(WorkerError):
        engine.generate(SAY)
    set_fault("")
    assert backend_of(engine) == "cpu"
    assert backend_of(start_engine(standin("tiny-dense"), defaults=MOCK)) == "mock"


@pytest.mark.usefixtures("set_fault")
def test_a_kill_is_not_the_backends_fault(start_engine):
    engine = start_engine(standin("tiny-dense"), defaults=MOCK)
    assert backend_of(engine) == "mock"
    os.kill(engine.loaded()[0].pid, signal.SIGKILL)
    wait_until(lambda: not engine.loaded())
    assert backend_of(engine) == "mock"
