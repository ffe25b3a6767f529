"""The scheduler's decisions, over the fake runtime."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm import InvalidRequestError, Progress
from keepwarm.engine.ipc.messages import Rest
from keepwarm.engine.worker.scheduler.policy import pacing
from tests.fake import SPECS, Rig, opening, unbroken, words


def test_a_reply_goes_on_in_every_step_of_a_long_prefill(tmp_path):
    rig = Rig("dense", tmp_path)
    talker, reader = rig.ask(words(5, 1), 40), rig.ask(words(300, 2))
    rig.drain()
    shared = [entries for entries in rig.runtime.steps if len(entries) == 2]
    assert len(shared) >= 300 // 16
    assert talker.reply == unbroken("dense", talker.prompt, 40)
    progress = [event.done for event in reader.events if isinstance(event, Progress)]
    assert progress == sorted(set(progress))


def test_a_short_prompt_overtakes_a_long_one(tmp_path):
    rig = Rig("dense", tmp_path)
    long, short = rig.ask(words(300, 1)), rig.ask(words(10, 2))
    while not short.statistics:
        rig.scheduler.turn()
    assert long.reply == []


@pytest.mark.parametrize("session", ["1", None])
def test_a_full_pool_delays_requests_and_fails_none(kind, tmp_path, session):
    rig = Rig(kind, tmp_path, context=200)
    asked = [rig.ask(words(40, seed), 120, session) for seed in range(4)]
    rig.drain()
    assert [one.reply for one in asked] == [unbroken(kind, one.prompt, 120) for one in asked]
    assert max(map(len, rig.runtime.steps)) == 3
    if session:
        assert rig.tokens_decoded() == 4 * 159, "a displaced request came back from disk"


def test_max_tokens_is_clamped_to_the_room_left(kind, tmp_path):
    assert len(Rig(kind, tmp_path, context=64).chat(words(60, 1), 1000).reply) == 4


def test_a_prompt_that_several_send_at_once_is_read_once(kind, tmp_path):
    rig = Rig(kind, tmp_path)
    asked = [rig.ask(words(100, 1)) for _ in range(3)]
    rig.drain()
    assert [one.reply for one in asked] == [unbroken(kind, words(100, 1), 4)] * 3
    assert rig.tokens_decoded() < 100 + 2 * 32 + 12


def test_a_cancelled_prefill_stops_at_once_and_keeps_its_work(kind, tmp_path):
    rig = Rig(kind, tmp_path)
    asked = rig.ask(words(300, 1))
    for _ in range(5):
        rig.scheduler.turn()
    asked.handle.cancelled = True
    rig.drain()
    assert (rig.tokens_decoded(), asked.statistics) == (80, None)
    assert Rig(kind, tmp_path).chat(words(300, 1)).statistics.cached_tokens == 80


def test_a_step_is_aborted_only_if_it_holds_nothing_wanted(kind, tmp_path):
    rig, aborted = Rig(kind, tmp_path), []
    asked = [rig.ask(words(100, seed)) for seed in range(2)]

    def hang_up():
        for one in asked:
            one.handle.cancelled = True
            rig.scheduler.abort_if_unwanted()
            aborted.append(rig.runtime.aborting)

    rig.runtime.during_step = hang_up
    rig.drain()
    assert aborted == [False, not SPECS[kind].checkpoints]


def test_a_request_interrupts_a_read_ahead_which_goes_on_afterwards(kind, tmp_path):
    rig, next_turn_prefix = Rig(kind, tmp_path), words(30, 1)[:29] + words(200, 2)
    first = rig.ask(words(30, 1), session="a", next_turn_prefix=lambda _: next_turn_prefix)
    while not first.statistics or rig.tokens_decoded() < 60:
        rig.scheduler.turn()
    other = rig.ask(words(10, 3), session="b")
    while not other.statistics:
        rig.scheduler.turn()
    assert rig.tokens_decoded() < 100
    rig.drain()
    assert rig.tokens_decoded() == 33 + 13 + 200
    assert [session.label for session in rig.sessions.page()] == ["chat b", "chat a"]
    assert (
        Rig(kind, tmp_path).chat([*next_turn_prefix, 1], session="a").statistics.cached_tokens
        == 229
    )


def test_a_resting_phone_answers_and_saves_but_reads_nothing_ahead(kind, tmp_path):
    rig, next_turn_prefix = Rig(kind, tmp_path), words(30, 1)[:29] + words(200, 2)
    rig.scheduler.submit(Rest(True))
    rig.chat(words(30, 1), session="a", next_turn_prefix=lambda _: next_turn_prefix)
    assert rig.tokens_decoded() == 33
    assert [session.label for session in rig.sessions.page()] == ["chat a"]
    rig.scheduler.submit(Rest(False))
    rig.drain()
    assert rig.tokens_decoded() == 33 + 200


def test_a_read_ahead_that_would_not_fit_is_left_out(kind, tmp_path):
    rig = Rig(kind, tmp_path, context=64)
    rig.chat(words(60, 1), next_turn_prefix=lambda _: words(70, 2))
    assert rig.tokens_decoded() == 63


def test_a_reply_that_comes_back_in_other_tokens_is_not_computed_again(kind, tmp_path):
    first = Rig(kind, tmp_path).chat(opening(20, 1), 130)
    split = [token for sampled in first.reply for token in (100 + sampled, 199)]
    second = Rig(kind, tmp_path).chat([*first.prompt, *split, 1], as_text=True)
    assert second.statistics.prompt_tokens - second.statistics.cached_tokens <= 3
    aligned = [*first.prompt, *first.reply[:-1], *split[-2:], 1]
    assert second.reply == unbroken(kind, aligned, 4)


def test_a_hybrid_learns_where_requests_branch(tmp_path):
    rig = Rig("hybrid", tmp_path)
    answers = [rig.chat(words(200, 1) + words(9, seed)).statistics for seed in (2, 3, 4)]
    assert [answer.cached_tokens for answer in answers] == [0, 0, 192]  # whole blocks of 32
    assert answers[1].cache_reason.endswith(
        "at token 200; the model's state was last kept at token 0"
    )


def test_a_sampler_that_fails_ends_only_its_own_request(kind, tmp_path):
    rig = Rig(kind, tmp_path)
    sample, failures = rig.runtime.sample, [InvalidRequestError("no way on")]

    def fail_once(row):
        if failures:
            raise failures.pop()
        return sample(row)

    rig.runtime.sample = fail_once
    failed, other = rig.ask(words(5, 1)), rig.ask(words(5, 2))
    rig.drain()
    assert str(failed.events[-1]) == "no way on"
    assert other.reply == unbroken(kind, other.prompt, 4)


@given(st.integers(0, 600), st.lists(st.integers(1, 1000), max_size=6))
def test_shares_use_the_budget_and_starve_nobody(budget, wants):
    shares = pacing.share(budget, wants)
    assert sum(shares) == min(budget, sum(wants))
    for share, want in zip(shares, wants, strict=True):
        assert min(want, budget // len(wants)) <= share <= want


@pytest.mark.parametrize(("rate", "step"), [(2, 8), (30, 24), (157, 96), (50_000, 512)])
def test_steps_are_sized_by_time(rate, step):
    pace = pacing.Pace(batch=512)
    for _ in range(5):
        tokens = pace.budget(pacing.ALONE)
        pace.observe(tokens, tokens / rate)
    assert abs(pace.budget(pacing.ALONE) - step) <= 1


@pytest.mark.parametrize(
    ("rate", "wanted", "step"), [(10, 2000, 32), (50, 2000, 288), (50, 330, 330), (500, 2000, 512)]
)
def test_a_lone_prompt_gets_large_batches_and_no_small_remainder(rate, wanted, step):
    pace = pacing.Pace(batch=512)
    pace.observe(64, 64 / rate)
    assert pace.long_budget(wanted) == step


def test_a_lost_first_step_is_followed_by_one_that_can_be_finished():
    pace = pacing.Pace(batch=512)
    assert pace.is_long(pace.budget(pacing.ALONE))
    pace.lose_step()
    tokens = pace.budget(pacing.ALONE)
    assert not pace.is_long(tokens)
    pace.observe(tokens, tokens / 3)
    assert pace.rate == pytest.approx(3)
