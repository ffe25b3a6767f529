"""The search, against devices whose speeds are made up."""

import itertools
import random

import pytest

from keepwarm import ModelSettings, WorkerError
from keepwarm.engine.hardware import threads
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.supervisor.search import Search, Speed
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.tuning.choices import choose

FEW, MANY = Threads(2, (6, 7)), Threads(8)
CPU = Choice(backend="cpu")


@pytest.fixture(autouse=True)
def phone(monkeypatch):
    monkeypatch.setattr(threads, "usual", lambda: Threads(4))
    monkeypatch.setattr(threads, "alternatives", lambda: [FEW, MANY])


def tuned(measure, backends=("cpu",), lossy_kv=False, **own):
    return choose(Search(measure, lambda _: None), ModelSettings(**own), backends, lossy_kv)


def test_each_phase_gets_its_own_threads():
    speeds = {None: Speed(30, 10), FEW: Speed(20, 14), MANY: Speed(40, 7)}
    best = tuned(lambda c: Speed(speeds[c.prefill_threads][0], speeds[c.decode_threads][1]))
    assert best == Choice(backend="cpu", prefill_threads=MANY, decode_threads=FEW)


@pytest.mark.parametrize("fastest", [None, "0", "stock-matrices"])
def test_the_fastest_cpu_kernels_are_kept(fastest):
    best = tuned(lambda c: Speed(30, 10) if c.kernels == fastest else Speed(20, 7))
    assert best.kernels == fastest


def test_the_backend_is_chosen_by_a_whole_turn():
    speeds = {"vulkan": Speed(0.8, 2.3), "cpu": Speed(3.9, 1.7)}
    assert tuned(lambda c: speeds[c.backend], ["vulkan", "cpu"]) == CPU


@pytest.mark.parametrize(("together", "reader"), [(Speed(3.8, 2.3), "cpu"), (Speed(3, 2), None)])
def test_two_backends_share_a_turn_if_that_is_faster(together, reader):
    alone = {"vulkan": Speed(0.8, 2.3), "cpu": Speed(3.9, 1.7)}
    best = tuned(lambda c: together if c.prefill_backend else alone[c.backend], ["vulkan", "cpu"])
    assert best == Choice(backend="vulkan" if reader else "cpu", prefill_backend=reader)


def test_a_backend_that_crashes_after_it_has_won_is_ruled_out():
    lives = iter([True, True])

    def measure(choice):
        if choice.backend == "vulkan" and not next(lives, False):
            raise WorkerError("SIGSEGV")
        if choice.backend == "cpu":
            return Speed(9, 9)
        return Speed(90, 180 if choice.flash_attention is False else 90)

    assert tuned(measure, ["vulkan", "cpu"]) == CPU


def test_if_nothing_runs_the_reason_is_raised():
    def measure(_):
        raise WorkerError("SIGILL")

    with pytest.raises(WorkerError, match="SIGILL"):
        tuned(measure)


def test_a_machine_that_falls_quiet_changes_nothing():
    for busy_trials in range(12):
        rates = itertools.chain([500] * busy_trials, itertools.repeat(1000))
        assert tuned(lambda _, rates=rates: Speed(*[next(rates)] * 2)) == CPU


def test_noise_seldom_displaces_a_default_that_is_a_tenth_faster():
    rng = random.Random(0)

    def measure(choice):
        return Speed(*[(1000 if choice == CPU else 900) * rng.uniform(0.85, 1.15)] * 2)

    assert sum(tuned(measure) != CPU for _ in range(200)) <= 4


def test_a_lossy_cache_is_tried_only_on_request():
    def measure(choice):
        return Speed(30, 20 if choice.kv_type == "q8_0" else 10)

    assert tuned(measure).kv_type is None
    assert tuned(measure, lossy_kv=True).kv_type == "q8_0"


def test_the_users_settings_are_not_varied(monkeypatch):
    monkeypatch.setenv("KEEPWARM_KERNELS", "stock-matrices")
    tried = []
    own = {"backend": "CPU", "threads": 2, "batch": 64, "kv_type": "q8_0"}
    tuned(lambda c: tried.append(c) or Speed(999, 9), ["cuda", "cpu"], lossy_kv=True, **own)
    assert tried == [CPU]


@pytest.mark.parametrize(("prefill", "batches"), [(10, []), (30, [128]), (300, [128, 2048])])
def test_a_batch_is_tried_only_where_it_would_change_a_step(prefill, batches):
    tried = []
    tuned(lambda c: tried.append(c.batch) or Speed(prefill, 9))
    assert list(filter(None, tried)) == batches
