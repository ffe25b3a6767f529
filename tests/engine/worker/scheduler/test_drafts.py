"""When the scheduler drafts, over the fake runtime and a clock that charges for each step."""

import random

import pytest

from keepwarm.engine.worker.scheduler.speculation.drafts import DraftCost, best_length
from tests.fake import Rig, unbroken, words

PASSAGE = words(40, 1)
STEP = 0.01  # seconds


def mostly_copy(seen, position):
    return seen[0] % 50 if position % 25 == 0 else PASSAGE[(position + 1) % 40]


class Oracle:
    """A draft model that knows the reply, and is right as often as it is told to be."""

    def __init__(self, text, clock, right, cost):
        self.text, self.clock, self.right, self.cost = text, clock, right, cost
        self.random = random.Random(0)

    def draft(self, sequences, length):
        self.clock.now += STEP * self.cost * length
        return {
            sequence: [
                token + (self.random.random() > self.right)
                for token in self.text[len(tokens) : len(tokens) + length]
            ]
            for sequence, tokens in sequences.items()
        }

    def follow(self, entries):
        pass


@pytest.fixture
def make_rig(tmp_path, clock):
    def make(kind, per_token=0.1, **options):
        rig = Rig(kind, tmp_path / str(clock.now), context=1500, **options)
        clock.charge_steps(rig.runtime, lambda tokens: STEP * (1 + per_token * (tokens - 1)))
        return rig

    return make


@pytest.mark.parametrize("clients", [1, 3])
def test_drafts_change_the_number_of_steps_and_not_the_replies(kind, clients, make_rig):
    def run(drafts):
        rig = make_rig(kind, per_token=0.02, drafts=drafts, choose=mostly_copy)
        asked = [rig.ask([n, *PASSAGE[1:]], 120, session=str(n + 1)) for n in range(clients)]
        rig.drain()
        return [one.reply for one in asked], len(rig.runtime.steps), asked[0].statistics

    (plain, many, _), (drafted, few, statistics) = run(0), run(15)
    assert drafted == plain
    assert few < many / 2
    assert 60 < statistics.accepted_tokens < statistics.drafted_tokens


def test_drafts_displace_nobody(kind, tmp_path):
    rig = Rig(kind, tmp_path, context=2 * 99, drafts=15, choose=lambda _, at: PASSAGE[at % 8])
    asked = [rig.ask([n, *PASSAGE[1:]], 40, session=None) for n in range(2)]
    rig.drain()
    assert [entry.start for step in rig.runtime.steps for entry in step].count(0) == 2
    assert all(one.statistics.accepted_tokens for one in asked)


def test_a_chat_goes_on_after_a_reply_that_ended_inside_a_draft(kind, make_rig):
    rig = make_rig(kind, drafts=15, choose=mostly_copy)
    first = rig.chat(PASSAGE, 200, stops=[f"{PASSAGE[20]} {PASSAGE[21]} "])
    assert first.statistics.drafted_tokens > first.statistics.accepted_tokens
    history = [*PASSAGE, *first.reply, *PASSAGE[20:22], 7]
    second = rig.chat(history, 30)
    assert second.reply == make_rig(kind, choose=mostly_copy).chat(history, 30).reply
    assert second.statistics.cached_tokens >= len(history) - 3 - 15


def test_drafts_turn_themselves_off_when_they_do_not_pay(tmp_path, monkeypatch):
    monkeypatch.setattr(DraftCost, "observe", lambda *_: None)
    rig = Rig("dense", tmp_path, drafts=8, choose=lambda seen, _: seen[0] % 8)
    rig.chat(words(20, 1), 300)
    assert rig.tokens_decoded() < 1.2 * 320
    assert best_length(acceptance=0.95, cost=1.0, most=8) == 0
    assert best_length(acceptance=0.95, cost=0.05, most=8) == 8


def test_a_draft_is_shorter_where_a_failed_one_is_decoded_again():
    assert 0 < best_length(0.8, 0.1, 15, replays=True) < best_length(0.8, 0.1, 15)


@pytest.mark.parametrize(("afterwards", "expected"), [(1.0, 0.1), (4.0, 1.6)])
def test_a_drafts_cost_includes_the_steps_that_it_slows_down(afterwards, expected):
    cost = DraftCost()
    for _ in range(80):
        for drafted, seconds in [(0, 1.0), (4, 1.4), (0, afterwards), (0, afterwards)]:
            cost.observe(drafted, seconds)
    assert cost.relative == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
@pytest.mark.parametrize(
    ("right", "cost", "slowest"),
    [(0.9, 0.05, 0.6), (0.1, 0.3, 1.06), (0.9, 1.2, 1.06)],
    ids=["good", "wrong", "dear"],
)
def test_a_draft_model_is_used_while_it_pays(kind, right, cost, slowest, make_rig, clock):
    reply, rig = unbroken(kind, PASSAGE, 1000), make_rig(kind, drafts=15)
    rig.runtime.draft_model = Oracle(PASSAGE + reply, clock, right, cost)
    asked = rig.chat(PASSAGE, 1000)
    assert asked.reply == reply
    assert asked.statistics.drafted_tokens
    assert asked.statistics.decode_seconds < slowest * 1000 * STEP
