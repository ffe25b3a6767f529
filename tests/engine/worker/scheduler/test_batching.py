"""Who gets how much of a step, when many prompts run at once."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keepwarm.engine.worker.scheduler.policy.admission import Rank
from keepwarm.engine.worker.scheduler.policy.batching import Demand, next_batch
from keepwarm.engine.worker.scheduler.policy.pacing import SMALLEST_STEP, Pace
from tests.fake import Rig, words


def demand(arrival, tokens, has_overtaken=False, is_followed=False):
    rank = Rank(0, arrival, has_overtaken, 0)
    return Demand(rank, tokens, None, 0, True, True, is_followed)


def counts(demands, budget):
    pace = Pace(budget)
    pace.rate = 1e9
    return next_batch(demands, pace, may_take_long=False)


@given(
    st.integers(SMALLEST_STEP, 600),
    st.lists(
        st.tuples(st.integers(2, 1000), st.booleans(), st.booleans()), min_size=1, max_size=32
    ),
)
@example(SMALLEST_STEP, [(60, False, False), (10, False, False)] + [(200, False, True)] * 12)
def test_the_oldest_and_the_shortest_prompts_fill_a_step(budget, prompts):
    shares = counts([demand(i, *prompt) for i, prompt in enumerate(prompts)], budget)
    wants = [tokens for tokens, *_ in prompts]
    assert sum(shares) == min(budget, sum(wants))
    assert all(count <= want for count, want in zip(shares, wants, strict=True))
    assert shares[0]
    assert any(count for count, want in zip(shares, wants, strict=True) if want == min(wants))


def test_of_many_like_prompts_some_are_done_early():
    assert counts([demand(i, 700) for i in range(32)], 2048) == [512] * 4 + [0] * 28


@pytest.mark.parametrize("length", [10, 700])
def test_a_reply_with_an_adapter_takes_turns_with_a_stream_of_new_prompts(tmp_path, length):
    rig = Rig("dense", tmp_path, context=32768, parallel=10, batch=72)
    adapted = rig.ask(words(10, 99), 20, None, adapters=((0, 1.0),))
    for seed in range(60):
        rig.ask(words(length, seed), 1, None)
        rig.scheduler.turn()
    assert len(adapted.reply) == 20


def test_a_prompt_is_prefilled_as_soon_as_another_waits_for_its_beginning(tmp_path):
    rig = Rig("dense", tmp_path, context=32768, parallel=8, batch=72)
    for seed in range(1, 5):
        rig.ask(words(3000, seed), 1, str(seed))
    rig.ask(words(200, 9) + words(3500, 10), 1, "5")
    rig.scheduler.turn()
    short = rig.ask(words(200, 9) + words(10, 11), 1, "6")
    while not short.statistics:
        rig.scheduler.turn()
    assert rig.tokens_decoded() < 1500


def test_a_stored_beginning_makes_nobody_followed(tmp_path):
    rig, system = Rig("dense", tmp_path, context=32768, parallel=10, batch=72), words(200, 9)
    rig.chat(system + words(10, 10), 1, "9")
    for seed in [*range(1, 9), 8]:
        rig.ask(system + words(1000, seed), 1, str(seed))
    for _ in range(3):
        rig.scheduler.turn()
    assert len(rig.scheduler._line.followed) == 1


def test_an_urgent_newcomer_goes_before_the_kinds_that_wait(tmp_path):
    rig = Rig("dense", tmp_path, context=32768, parallel=8, batch=72)
    for seed in range(7):
        rig.ask(words(700, seed), 1, None, asking={"priority": 5}, adapters=((0, seed + 1.0),))
    for _ in range(10):
        rig.scheduler.turn()
    urgent = rig.ask(words(10, 9), 1, None)
    rig.scheduler.turn()
    assert urgent.reply
