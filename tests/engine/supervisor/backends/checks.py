"""What must hold for any pair of backends. tests/backends runs these on real ones."""

from dataclasses import replace

from keepwarm import Message, Request, gather
from tests.engine.sessions.logits import TOLERANCE, distance, prose, user, with_logits

ON_CPU = {"backend": "cpu"}


def request(messages, **options):
    return with_logits(Request(messages=messages, max_tokens=4, thinking=False, **options))


def assert_like_the_cpu(start_engine, model, replies, tolerance):
    engine = start_engine(model, defaults=ON_CPU)
    for asked, reply in replies:
        expected = engine.generate(replace(asked, cache=False, max_tokens=1))
        assert distance(reply, expected) < tolerance


def check_a_chat(start_engine, model, own, name, tolerance=TOLERANCE):
    """Long and short turns, an edit, a restore, and two chats at once."""
    engine, replies = start_engine(model, defaults=own | {"batch": 96}), []

    def say(messages):
        replies.append((asked := request(messages), reply := engine.generate(asked)))
        return [*messages, reply.message], reply.finished.statistics

    first, _ = say([Message("system", prose(150, 0)), user(80, 1)])
    assert engine.loaded()[0].backend == name
    second, _ = say([*first, user(3, 2)])
    third, statistics = say([*second, user(90, 3)])
    assert statistics.cached_tokens > 230
    say([*second, user(60, 4)])
    engine.reset()
    _, statistics = say([*third, user(70, 5)])
    assert (statistics.cache_source, statistics.cached_tokens > 320) == ("disk", True)

    together = [request([user(130, seed)]) for seed in (6, 7)]
    streams = [engine.stream(asked) for asked in together]
    replies += zip(together, map(gather, streams), strict=True)
    assert engine.loaded()[0].backend == name
    assert_like_the_cpu(start_engine, model, replies, tolerance)


def check_a_session_moves(start_engine, model, one, other, tolerance=TOLERANCE):
    """Each turn is on the other backend."""
    history, replies, known = [Message("system", prose(150, 0))], [], 0
    for turn, (own, name) in enumerate([one, other, one]):
        engine = start_engine(model, defaults=own)
        history = [*history, user(40, turn + 1)]
        replies.append((asked := request(history), reply := engine.generate(asked)))
        statistics = reply.finished.statistics
        assert engine.loaded()[0].backend == name
        assert statistics.cached_tokens >= known - 10  # a template may rewrite its reply's opening
        history, known = [*history, reply.message], statistics.prompt_tokens
    assert_like_the_cpu(start_engine, model, replies, tolerance)
