"""Who starts when, over the fake runtime."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm.engine.worker.scheduler import line
from keepwarm.engine.worker.scheduler.policy import admission
from tests.engine.worker.scheduler.checks import assert_right, turns_until
from tests.fake import SPECS, Rig, words

FEW = 4  # steps
LONG = 600  # tokens of a reply


def busy(kind, tmp_path, seeds, **options):
    rig = Rig(kind, tmp_path, **{"context": 4000} | options)
    long = [rig.ask(words(10, seed), LONG, str(seed)) for seed in seeds]
    turns_until(rig, lambda: sum(bool(one.reply) for one in long) >= rig.runtime.parallel)
    return rig, long


@pytest.mark.parametrize("seeds", [(1, 2, 3), (1,) * 6], ids=["long replies", "choices"])
@pytest.mark.parametrize("count", [4, 200])
def test_a_short_request_starts_at_once_though_every_sequence_is_taken(
    kind, tmp_path, seeds, count
):
    rig, long = busy(kind, tmp_path, seeds)
    short = rig.ask(words(10, 9), count, "9")
    assert turns_until(rig, lambda: short.reply) <= FEW
    rig.drain()
    assert_right(kind, [*long, short])


@pytest.mark.parametrize(("length", "is_displaced"), [(10, True), (500, False)])
def test_a_prefill_makes_way_only_for_a_much_shorter_one(tmp_path, length, is_displaced):
    rig = Rig("dense", tmp_path, context=4000, parallel=1)
    first = rig.ask(words(400, 1), 1, "1")
    rig.scheduler.turn()
    second = rig.ask(words(length, 2), 1, "2")
    turns_until(rig, lambda: second.reply)
    assert bool(first.reply) != is_displaced


@pytest.mark.parametrize("length", [480, 520])
def test_what_is_stored_does_not_count_against_a_newcomer(tmp_path, length):
    rig = Rig("dense", tmp_path, context=4000, parallel=1, batch=16)
    chat = rig.chat(words(length, 1), 4, "1")
    reader = rig.ask(words(540, 2), 1, "2")
    rig.scheduler.turn()
    again = rig.ask([*chat.prompt, *chat.reply, 7], 1, "1")
    turns_until(rig, lambda: again.reply)
    assert not reader.reply


def test_one_that_overtook_gives_the_place_back_once_it_is_long(tmp_path):
    rig, (first,) = busy("dense", tmp_path, [1], parallel=1)
    second = rig.ask(words(10, 2), LONG, "2")
    turns_until(rig, lambda: first.statistics)
    assert len(second.reply) == admission.SHORT_REPLY


def test_short_requests_without_end_starve_nobody(tmp_path, clock):
    rig = Rig("dense", tmp_path, context=4000, parallel=1)
    clock.charge_steps(rig.runtime, lambda _: 0.01)
    long = rig.ask(words(10, 1), LONG)
    short, served = None, 0
    for _ in range(3 * LONG):
        if not short or short.statistics:
            short, served = rig.ask(words(5, 2), 20, None), served + 1
        rig.scheduler.turn()
    assert long.statistics
    assert served > 20


def test_a_short_request_passes_a_long_prompt_that_waits_for_cells(tmp_path, clock):
    rig = Rig("dense", tmp_path, context=1000, batch=64)
    clock.charge_steps(rig.runtime, lambda _: 0.01)
    talker = rig.ask(words(500, 1), 200, "1")
    turns_until(rig, lambda: talker.reply)
    reader, short = rig.ask(words(900, 2), 4, "2"), rig.ask(words(10, 3), 4, "3")
    assert turns_until(rig, lambda: short.reply) <= FEW
    others = [rig.ask(words(150, 4), 30, None)]
    for _ in range(3 * talker.count):  # it runs for at least half of the time
        if others[-1].reply:
            others.append(rig.ask(words(150, 4 + len(others) % 90), 30, None))
        rig.scheduler.turn()
    assert reader.statistics, "those that pass it keep it waiting"


def test_priority_orders_the_line_and_displaces(kind, tmp_path):
    rig, (batch,) = busy(kind, tmp_path, [1], parallel=1)
    title = rig.ask(words(10, 2), 4, "2", asking={"priority": 1})
    person = rig.ask(words(600, 3), 200, "3", asking={"priority": -1})
    said = len(batch.reply)
    turns_until(rig, lambda: person.statistics)
    assert len(batch.reply) <= said + 1
    turns_until(rig, lambda: title.reply)
    assert batch.statistics
    rig.drain()
    assert_right(kind, [batch, title, person])


def test_the_more_urgent_prompt_gets_the_whole_step(tmp_path):
    rig = Rig("dense", tmp_path)
    rig.ask(words(100, 1), 1, "1")
    urgent = rig.ask(words(100, 2), 1, "2", asking={"priority": -1})
    turns_until(rig, lambda: urgent.reply)
    assert rig.tokens_decoded() < 100 + 16


def test_a_blocked_request_is_not_matched_again_in_every_step(tmp_path, monkeypatch):
    rig = Rig("dense", tmp_path, context=1000)
    talker, calls = rig.ask(words(500, 1), 100, "1"), []
    turns_until(rig, lambda: talker.reply)
    for owner, name in (line, "common_length"), (rig.store.catalog, "align_tokens"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: calls.append(a) or real(*a))
    rig.ask(words(900, 2), 4, "2", as_text=True)
    for _ in range(50):
        rig.scheduler.turn()
    assert len(calls) == 2


@settings(max_examples=40)
@given(
    kind=st.sampled_from(list(SPECS)),
    runs=st.booleans(),
    plans=st.lists(
        st.tuples(
            st.sampled_from([0, 0, 40, 90]),  # of an opening that all have
            st.integers(1, 60),
            st.sampled_from([1, 5, 40, 300]),
            st.integers(-1, 1),
            st.integers(0, 20),
        ),
        min_size=1,
        max_size=7,
    ),
)
def test_any_crowd_gets_the_replies_that_each_would_get_alone(tmp_path_factory, kind, runs, plans):
    rig, asked = Rig(kind, tmp_path_factory.mktemp("state"), context=480, runs=runs), []
    for seed, (common, own, count, priority, pause) in enumerate(plans, 1):
        prompt = words(90, 0)[:common] + words(own, seed % 4)
        asked.append(rig.ask(prompt, count, str(seed % 4), asking={"priority": priority}))
        for _ in range(pause):
            rig.scheduler.turn()
    rig.drain()
    assert_right(kind, asked)


def test_an_urgent_request_does_not_wait_for_a_title_under_the_same_system_prompt(tmp_path):
    rig, system = Rig("dense", tmp_path, context=4000), words(100, 0)
    rig.ask(words(3000, 1), 1, "1")
    rig.ask(system + words(10, 2), 4, "2", asking={"priority": 1})
    rig.scheduler.turn()
    urgent = rig.ask(system + words(10, 3), 4, "3", asking={"priority": -1})
    assert turns_until(rig, lambda: urgent.reply) < 110 / 16 + FEW


def test_the_one_that_is_displaced_is_one_that_makes_enough_room(tmp_path):
    rig = Rig("dense", tmp_path, context=3000, batch=512)
    talkers = [rig.ask(words(size, seed), 400, str(seed)) for size, seed in ((2550, 1), (20, 2))]
    turns_until(rig, lambda: all(talker.reply for talker in talkers))
    short = rig.ask(words(480, 3), 4, "3")
    assert turns_until(rig, lambda: short.reply) <= FEW


@pytest.mark.parametrize("length", [60, 600])
def test_only_the_head_of_a_blocked_line_is_compared_with_others(tmp_path, monkeypatch, length):
    rig, calls = Rig("dense", tmp_path, context=4000), []
    running = [rig.ask(words(5, seed), 100, str(seed)) for seed in range(3)]
    turns_until(rig, lambda: all(one.reply for one in running))
    monkeypatch.setattr(line, "common_length", lambda *_: calls.append(None) or 0)
    for seed in range(3, 40):
        rig.ask(words(length, seed), 100, str(seed))
    rig.scheduler.turn()
    assert len(calls) == 3
