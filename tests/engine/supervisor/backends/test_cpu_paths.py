"""CPU code that crashes or computes wrongly is set aside for the next best."""

import os
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from keepwarm import ModelError, ModelSettings, Request, Sampling, Settings, WorkerError
from keepwarm.engine.hardware import host
from keepwarm.engine.ipc.messages import CpuPath
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.tensor_types import TENSOR_TYPES
from keepwarm.engine.supervisor import cpu_check, cpu_paths, probe_cache
from keepwarm.engine.supervisor.backend_selection import Death, Placement
from keepwarm.engine.supervisor.cpu_paths import KERNELS, CpuPaths
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from tests.real_models import minilm, smollm2
from tests.standins import standin

SAY = Request(prompt="river stone", max_tokens=3, sampling=Sampling(temperature=0), cache=False)
MOCK = "libggml-cpu-mock.so"


def running(engine):
    """Whether the worker has mapped the mock, and its kernels."""
    worker = psutil.Process(engine.loaded()[0].pid)
    mapped = {Path(region.path).name for region in worker.memory_maps()}
    return MOCK in mapped, worker.environ()["KEEPWARM_KERNELS"]


@pytest.fixture
def chat(start_engine):
    def chat(model=None):
        engine = start_engine(model or standin("tiny-dense"))
        assert engine.generate(SAY).finished.statistics.completion_tokens == 3
        return running(engine)

    return chat


@pytest.fixture
def set_aside(tmp_path):
    return lambda: CpuPaths(tmp_path / "state").set_aside


@pytest.fixture
def native(mock_cpu, monkeypatch):
    """The mock is the only library."""
    for module in cpu_check, cpu_paths:
        monkeypatch.setattr(module, "backend_libraries", lambda: {"cpu": [mock_cpu]})


@pytest.mark.parametrize("kernels", KERNELS)
def test_this_builds_paths_pass_with_every_type_of_weights(kernels):
    for library in cpu_check.suitable_libraries():
        assert cpu_check.objection(CpuPath(library, kernels), TENSOR_TYPES, threads=2) is None


@pytest.mark.parametrize(
    "operation", ["MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT", "GLU", "q4_K", "iq2_xxs"]
)
def test_one_wrong_row_of_one_operation_is_noticed(set_cpu_fault, mock_cpu, operation):
    set_cpu_fault(f"any wrong-{operation}")
    assert "are wrong" in cpu_check.objection(CpuPath(mock_cpu), [12, 16], threads=1)


@pytest.mark.usefixtures("set_cpu_fault")
def test_a_later_start_checks_nothing(chat, monkeypatch):
    assert chat() == (True, "default")
    monkeypatch.setattr(cpu_check, "call", Mock(side_effect=AssertionError))
    monkeypatch.setattr(cpu_paths, "read_header", Mock(side_effect=AssertionError))
    assert chat() == (True, "default")


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("illegal", "SIGILL. It was computing"),
        ("wrong", "are wrong"),
        ("model-illegal", "tiny-dense ended with SIGILL"),
        ("model-segv", "tiny-dense ended with SIGSEGV"),
    ],
)
def test_bad_kernels_cost_no_request_and_are_remembered_and_logged_once(
    chat, set_cpu_fault, caplog, tmp_path, fault, reason
):
    set_cpu_fault(f"default {fault}")
    assert chat() == (True, "stock-matrices")
    set_cpu_fault("")
    assert chat() == chat(standin("tiny-swa")) == (True, "stock-matrices")
    (logged,) = caplog.messages
    assert logged.startswith(f"{MOCK} with KEEPWARM_KERNELS=default is set aside")
    assert reason in logged
    probe_cache.forget(tmp_path / "state")
    assert chat() == (True, "default")


@pytest.mark.parametrize("fault", ["start", "illegal", "wrong", "unsuited"])
def test_the_next_library_gives_the_right_reply(start_engine, set_cpu_fault, set_aside, fault):
    set_cpu_fault(f"any {fault}")
    engine = start_engine(standin("tiny-dense"))
    reply = engine.generate(SAY).message
    assert running(engine) == (False, "default")
    assert len(set_aside()) == (0 if fault == "unsuited" else len(KERNELS))
    del os.environ["GGML_BACKEND_PATH"]
    assert start_engine(standin("tiny-dense")).generate(SAY).message == reply


def test_a_new_type_of_weights_is_checked(chat, set_cpu_fault):
    set_cpu_fault("default wrong-q5_0")
    assert chat() == (True, "default")
    set_cpu_fault("default wrong-q8_0")
    assert chat(smollm2()) == (True, "stock-matrices")


def test_another_build_or_processor_gets_its_own_trial(chat, set_cpu_fault, mock_cpu, monkeypatch):
    for change in mock_cpu.touch, lambda: monkeypatch.setattr(host, "instruction_sets", list):
        set_cpu_fault("default wrong")
        assert chat(standin("tiny-swa")) == (True, "stock-matrices")
        set_cpu_fault("")
        change()
        assert chat() == (True, "default")


def test_kernels_that_the_user_named_are_checked_too(chat, set_cpu_fault, monkeypatch):
    monkeypatch.setenv("KEEPWARM_KERNELS", "0")
    assert chat() == (True, "0")
    set_cpu_fault("0 illegal")
    assert chat() == (True, "default")


def test_an_embedding_model_is_checked_too(start_engine, set_cpu_fault):
    set_cpu_fault("default wrong")
    engine = start_engine(minilm())
    engine.embed(["a fox"])
    assert running(engine) == (True, "stock-matrices")


def test_after_a_crash_in_use_the_next_path_takes_over(start_engine, set_cpu_fault, set_aside):
    engine = start_engine(standin("tiny-dense"))
    engine.generate(SAY)
    set_cpu_fault("default illegal")
    with pytest.raises(WorkerError, match="SIGILL"):
        engine.generate(SAY)
    engine.generate(SAY)
    assert (running(engine), len(set_aside())) == ((True, "stock-matrices"), 1)


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("fault", ["killed", "model-killed"])
def test_a_kill_is_never_held_against_a_path(start_engine, set_cpu_fault, set_aside, fault):
    set_cpu_fault(f"default {fault}")
    engine = start_engine(standin("tiny-dense"))
    for _ in range(3):
        with pytest.raises(WorkerError, match="SIGKILL"):
            engine.generate(SAY)
    set_cpu_fault("")
    engine.generate(SAY)
    assert (running(engine), set_aside()) == ((True, "default"), {})


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("fault", ["wrong", "model-illegal"])
def test_if_no_path_works_the_model_is_refused_and_nothing_is_set_aside(
    start_engine, set_cpu_fault, set_aside, fault
):
    set_cpu_fault(f"any {fault}")
    with pytest.raises(WorkerError, match=r"None of this build's CPU code.*KEEPWARM_PORTABLE"):
        start_engine(standin("tiny-dense")).generate(SAY)
    assert set_aside() == {}


def test_a_load_that_died_twice_waits_for_a_change(start_engine, set_cpu_fault, tmp_path):
    set_cpu_fault("any model-abort")
    engine = start_engine(model := shutil.copy(standin("tiny-dense"), tmp_path))
    for words in "The log has its words", "not tried again":
        with pytest.raises(ModelError, match=words):
            engine.generate(SAY)
    set_cpu_fault("")
    with pytest.raises(ModelError, match=r"gave up.*twice.*Download it again"):
        engine.generate(SAY)
    shutil.copy(standin("tiny-dense"), model)
    assert engine.generate(SAY).finished.reason == "length"


def test_paths_that_crashed_with_one_load_are_tried_with_another(tmp_path):
    info = describe((standin("tiny-dense"),))
    placement = Placement(info, tmp_path)

    def attempts(context):
        settings = Settings(state=tmp_path, defaults=ModelSettings(backend="cpu", context=context))
        return placement.attempts(make_plan(info, settings, Choice()), lambda _: None)

    with pytest.raises(WorkerError, match="None of this build's CPU code"):
        [placement.died(load, Death(-signal.SIGSEGV, "warm-up")) for load in attempts(512)]
    assert next(attempts(256)).cpu.kernels == "default"
