"""A model's first load times the processor. Most of these machines are made up."""

import itertools
from types import SimpleNamespace

import psutil
import pytest

from keepwarm import ModelSettings, Request, Settings
from keepwarm.engine.hardware import threads
from keepwarm.engine.hardware.battery import Battery
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc.messages import CpuPath
from keepwarm.engine.models.describe import describe
from keepwarm.engine.supervisor import cpu_check, timings, tuned
from keepwarm.engine.supervisor.backend_selection import Placement
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.types.errors import WorkerError
from tests.real_models import smollm2
from tests.standins import standin

FEW, USUAL, MANY = Threads(2), Threads(4), Threads(8)
STOCK = "stock-matrices"


def phone(kernels, count):
    """llama.cpp prefills faster there. Its little cores help prefill, and hold decode up."""
    prefill = {2: 20, 4: 35, 8: 45}[count] * (1.6 if kernels == STOCK else 1)
    return [prefill, {2: 15, 4: 13, 8: 8}[count], count]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """`load` gives the kernels and the threads of a load, and `timed` lists the timings so far."""
    machine, ticks = SimpleNamespace(speeds=phone, timed=[], now=1e9), itertools.count()

    def timing(path, _, threads, __):
        machine.timed.append((path.kernels, threads.count))
        return machine.speeds(path.kernels, threads.count)

    def load(**own):
        settings = Settings(state=tmp_path, defaults=ModelSettings(backend="cpu", **own))
        plan = make_plan(machine.info, settings, tuned.recall(tmp_path, machine.info))
        load = next(Placement(machine.info, tmp_path).attempts(plan, lambda _: None))
        return load.cpu.kernels, load.prefill_threads.count, load.decode_threads.count

    clock = SimpleNamespace(time=lambda: machine.now, monotonic=lambda: 0.2 * next(ticks))
    monkeypatch.setattr(timings, "time", clock)
    monkeypatch.setattr(timings, "SMALLEST", 0)
    monkeypatch.setattr(cpu_check, "timing", timing)
    monkeypatch.setattr(cpu_check, "objection", lambda *_: None)
    monkeypatch.setattr(threads, "usual", lambda count=None: Threads(count or USUAL.count))
    monkeypatch.setattr(threads, "alternatives", lambda: [FEW, MANY])
    monkeypatch.setattr(threads, "still_possible", lambda chosen: chosen)
    machine.info, machine.load = describe((standin("tiny-dense"),)), load
    return machine


def test_the_first_load_runs_the_fastest_and_later_ones_time_nothing(machine):
    assert machine.load() == (STOCK, 8, 2)
    machine.timed.clear()
    assert (machine.load(), machine.timed) == ((STOCK, 8, 2), [])


def test_what_the_user_set_is_neither_timed_nor_changed(machine, monkeypatch):
    assert machine.load(threads=8) == (STOCK, 8, 8)
    assert {count for _, count in machine.timed} == {8}
    monkeypatch.setenv("KEEPWARM_KERNELS", "0")
    machine.timed.clear()
    assert machine.load() == ("0", 8, 2)
    assert {kernels for kernels, _ in machine.timed} == {"0"}


def test_a_tuning_wins(machine, tmp_path):
    machine.load()
    tuned.remember(tmp_path, machine.info, Choice(backend="cpu"))
    assert machine.load() == ("default", 4, 4)


@pytest.mark.parametrize("trouble", ["busy", "hot"])
def test_a_spoilt_timing_is_not_kept_and_not_repeated_at_every_start(machine, monkeypatch, trouble):
    with monkeypatch.context() as meanwhile:
        if trouble == "hot":
            meanwhile.setattr(timings, "read_battery", lambda: Battery(90, 45, True))
        else:
            meanwhile.setattr(machine, "speeds", lambda k, n: [*phone(k, n)[:2], n - 0.5])
        assert machine.load() == ("default", 4, 4)
    machine.timed.clear()
    assert (machine.load(), machine.timed) == (("default", 4, 4), [])
    machine.now += timings.RETRY_AFTER
    assert machine.load() == (STOCK, 8, 2)


def test_a_moment_of_other_work_is_waited_out(machine):
    machine.speeds = lambda k, n: phone(k, n) if len(machine.timed) > 3 else [1, 1, 1]
    assert machine.load() == (STOCK, 8, 2)


def test_one_lucky_timing_changes_nothing(machine):
    machine.speeds = lambda _, n: [2, 2, n] if len(machine.timed) == 2 else [1, 1, n]
    assert machine.load() == ("default", 4, 4)


def test_kernels_that_crash_are_passed_over(machine):
    def speeds(kernels, count):
        if kernels == STOCK:
            raise WorkerError("The trial ended with SIGILL.")
        return phone(kernels, count)

    machine.speeds = speeds
    assert machine.load() == ("default", 8, 2)


@pytest.mark.parametrize("kernels", ["default", STOCK])
def test_the_real_library_times_a_real_file(kernels, tmp_path):
    path = CpuPath(cpu_check.suitable_libraries()[0], kernels)
    prefill, decode, cores = cpu_check.timing(path, smollm2(), Threads(1), lambda _: None)
    assert min(prefill, decode) > 0
    assert 0 < cores < 1.5
    (tmp_path / "junk.gguf").write_bytes(b"GGUF" + bytes(99))
    assert cpu_check.timing(path, tmp_path / "junk.gguf", Threads(1), lambda _: None) == []


def test_the_worker_runs_what_was_chosen(start_engine, monkeypatch):
    def timing(path, _, threads, __):
        return [*[2 if path.kernels == STOCK else 1] * 2, threads.count]

    monkeypatch.setattr(timings, "SMALLEST", 0)
    monkeypatch.setattr(cpu_check, "timing", timing)
    engine = start_engine(standin("tiny-dense"))
    assert engine.generate(Request(prompt="Hi", max_tokens=2)).finished.reason == "length"
    worker = psutil.Process(engine.loaded()[0].pid)
    assert worker.environ()["KEEPWARM_KERNELS"] == STOCK
