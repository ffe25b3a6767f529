"""A reply from the cache, against the same request read from its first token."""

import random
from dataclasses import replace

from keepwarm import Message, Sampling

# Other batching moves the F16 stand-ins' logits by thousandths, one wrong token by tenths.
TOLERANCE = 0.03
WORDS = ["river", "stone", "garden", "window", "market", "winter", "letter", "bridge", "engine"]


def prose(count, seed):
    return " ".join(random.Random(seed).choices(WORDS, k=count)) + "."


def user(count, seed):
    return Message("user", prose(count, seed))


def with_logits(request):
    return replace(request, logprobs=20, sampling=Sampling(temperature=0))


def distance(a, b):
    """Over the likeliest first tokens. One that only `a` has is at least as far as b's last."""
    theirs = {token.piece: token.logprob for token in b.logprobs[0].top}
    floor = min(theirs.values())
    return max(
        abs(t.logprob - theirs.get(t.piece, min(floor, t.logprob))) for t in a.logprobs[0].top
    )


def assert_same_logits(engine, request, tolerance=TOLERANCE):
    reply = engine.generate(with_logits(request))
    unbroken = engine.generate(replace(with_logits(request), cache=False, max_tokens=1))
    assert unbroken.finished.statistics.cached_tokens == 0
    assert distance(reply, unbroken) < tolerance
    return reply
