"""What the next step decodes: a token for each reply, and what time allows of the prompts."""

from collections.abc import Hashable, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from keepwarm.engine.worker.scheduler.policy import pacing
from keepwarm.engine.worker.scheduler.policy.admission import Rank

FEW_PROMPTS = 4  # share a step, unless more are needed to fill it


class Demand(NamedTuple):
    rank: Rank
    tokens: int  # that it could decode now
    kind: Hashable  # llama.cpp sets adapters and causality for a whole step, so kinds take turns.
    last_step: int  # of its kind
    is_divisible: bool
    is_awaited: bool
    is_followed: bool  # A waiting job will start from its beginning.


def next_batch(demands: Sequence[Demand], pace: pacing.Pace, may_take_long: bool) -> list[int]:
    """How many tokens each of them gets."""
    ready = (demand for demand in demands if demand.tokens)
    if not (first := min(ready, key=lambda d: (d.last_step, d.rank.place), default=None)):
        return [0] * len(demands)
    counts = [demand.tokens if demand.kind == first.kind else 0 for demand in demands]

    are_prompts = all(demand.tokens > 1 and demand.is_awaited for demand in demands)
    budget = pace.budget(pacing.ALONE if are_prompts else pacing.BESIDE_OTHERS)
    if are_prompts and may_take_long:
        budget = pace.long_budget(sum(counts))
    divisible = (i for i, count in enumerate(counts) if count > 1 and demands[i].is_divisible)
    prefilling = sorted(divisible, key=lambda i: demands[i].rank.place)
    for _, group in groupby(prefilling, key=lambda i: demands[i].rank.priority):
        equals = list(group)
        chosen = choose([demands[i] for i in equals], budget)
        wants = [counts[i] if demands[i].rank in chosen else 0 for i in equals]
        for i, share in zip(equals, pacing.share(budget, wants), strict=True):
            counts[i], budget = share, budget - share
    return counts


def choose(prompts: Sequence[Demand], budget: int) -> set[Rank]:
    """The oldest, the shortest, and any that are followed. If all shared, all would reply late."""
    by_age = sorted(prompts, key=lambda prompt: prompt.rank.arrival)
    by_length = sorted(prompts, key=lambda prompt: prompt.tokens)
    first = [by_age[0], by_length[0], *(prompt for prompt in by_age if prompt.is_followed)]
    chosen = {prompt.rank: prompt.tokens for prompt in first}
    for prompt in by_length:
        if len(chosen) < FEW_PROMPTS or sum(chosen.values()) < budget:
            chosen[prompt.rank] = prompt.tokens
    return set(islice(chosen, budget))  # so that each gets a token
