"""The count of decoding threads, on made-up machines. `bench.race --run neighbour` times it."""

import random

import pytest

from keepwarm.engine.runtimes.llama.thread_count import ThreadCount


def machine(free, enough=64, step=0.2):
    """More threads than `free` cores wait for each other, and over `enough` gain nothing."""
    return lambda count, tokens: (
        (1 + tokens / 4) * step / min(count, enough) * (1 if count <= free else 4)
    )


def share_of_the_best(counter, most, seconds_of, steps=600, sizes=(1,), noise=0.0):
    rng, spent, least = random.Random(0), 0.0, 0.0
    for _ in range(steps):
        tokens, luck = rng.choice(sizes), 1 + noise * rng.random()
        seconds = luck * seconds_of(counter.for_step(tokens), tokens)
        counter.observe(tokens, seconds)
        spent += seconds
        least += luck * min(seconds_of(count, tokens) for count in range(1, most + 1))
    return least / spent


@pytest.mark.parametrize("most", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("enough", [4, 64])
def test_an_idle_machine_loses_next_to_nothing(most, enough):
    assert share_of_the_best(ThreadCount(most), most, machine(most, enough)) > 0.99


@pytest.mark.parametrize("most", [2, 8, 16])
def test_noise_does_not_lead_it_astray(most):
    assert share_of_the_best(ThreadCount(most), most, machine(most), noise=0.4) > 0.96


@pytest.mark.parametrize(("most", "free"), [(2, 1), (4, 3), (8, 7), (8, 4), (16, 14)])
@pytest.mark.parametrize("sizes", [(1,), (1, 1, 2, 5)])
def test_it_makes_way_for_a_neighbour_and_comes_back(most, free, sizes):
    counter = ThreadCount(most)
    for seconds_of in (machine(most), machine(free), machine(most)):
        assert share_of_the_best(counter, most, seconds_of, 2000, sizes) > 0.9


@pytest.mark.parametrize("most", [2, 4, 8])
@pytest.mark.parametrize("burst", [2, 3, 5, 8])
def test_threads_come_back_soon_after_a_short_disturbance(most, burst):
    counter = ThreadCount(most)
    for _ in range(10):
        share_of_the_best(counter, most, machine(most), steps=100)
        share_of_the_best(counter, most, machine(most // 2), steps=burst)
        share_of_the_best(counter, most, machine(most), steps=24)  # two surveys, and a pause
        assert share_of_the_best(counter, most, machine(most), steps=32) > 0.99


def test_a_short_reply_beside_a_neighbour_gains_too():
    assert share_of_the_best(ThreadCount(2), 2, machine(1), steps=48) > 0.85


def test_threads_that_only_slow_it_down_are_left_out():
    def seconds_of(count, _):
        return 0.1 / min(count, 8) + 0.001 * count

    assert share_of_the_best(ThreadCount(16), 16, seconds_of) > 0.95


def test_a_survey_whose_steps_stop_coming_gives_way():
    counter = ThreadCount(2)
    share_of_the_best(counter, 2, machine(2), steps=5, sizes=(7,))
    assert share_of_the_best(counter, 2, machine(1)) > 0.95
