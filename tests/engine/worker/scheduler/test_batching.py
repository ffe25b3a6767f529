"""Who gets how much of a step, when many prompts run at once."""

from hypothesis import given
from hypothesis import strategies as st

from keepwarm.engine.worker.scheduler.policy.admission import Rank
from keepwarm.engine.worker.scheduler.policy.batching import Demand, next_batch
from keepwarm.engine.worker.scheduler.policy.pacing import Pace
from tests.fake import Rig, words


def demand(arrival, tokens, has_overtaken=False, is_followed=False, kind=None, last_step=0):
    rank = Rank(0, arrival, has_overtaken, 0)
    return Demand(rank, tokens, kind, last_step, True, True, is_followed)


def counts(demands, budget):
    pace = Pace(budget)
    pace.rate = 1e9
    return next_batch(demands, pace, may_take_long=False)


@given(
    st.integers(32, 600),
    st.lists(
        st.tuples(st.integers(2, 1000), st.booleans(), st.booleans()), min_size=1, max_size=32
    ),
)
def test_the_oldest_and_the_shortest_prompts_fill_a_step(budget, prompts):
    shares = counts([demand(i, *prompt) for i, prompt in enumerate(prompts)], budget)
    wants = [tokens for tokens, *_ in prompts]
    assert sum(shares) == min(budget, sum(wants))
    assert all(count <= want for count, want in zip(shares, wants, strict=True))
    assert shares[0]
    assert any(count for count, want in zip(shares, wants, strict=True) if want == min(wants))


def test_of_many_like_prompts_some_are_done_early():
    assert counts([demand(i, 700) for i in range(32)], 2048) == [512] * 4 + [0] * 28


def test_kinds_take_turns_though_some_prompts_have_had_no_step():
    prompts = [demand(i, 700, last_step=9 if i < 4 else 0) for i in range(8)]
    assert counts([*prompts, demand(8, 1, kind="adapter", last_step=8)], 512) == [0] * 8 + [1]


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
