"""How many checkpoints a hybrid writes, and what a kill, a regeneration and an edit then cost."""

import shutil
from unittest import mock

import pytest

from keepwarm.engine.state import files
from tests.fake import SPECIAL, Rig, opening, unbroken, words

GENERATION_PROMPT = [SPECIAL + 2, SPECIAL + 3]


class Chat:
    """A template that `rewrites` drops the last token of earlier turns' generation prompts."""

    def __init__(self, state, rewrites):
        self.state, self.rewrites = state, rewrites
        self.rig, self.history = Rig("hybrid", state, context=4000, batch=64), opening(10, 1)

    def as_sent_back(self, prompt, reply):
        return [*prompt[: -1 if self.rewrites else None], *reply]

    def ask(self, prompt, count):
        def next_turn_prefix(message):
            return self.as_sent_back(prompt, [int(word) for word in message.content.split()])

        points = [-len(GENERATION_PROMPT), len(self.history) - len(prompt)]
        asked = self.rig.ask(prompt, count, branch_points=points, next_turn_prefix=next_turn_prefix)
        while not asked.statistics:
            self.rig.scheduler.turn()
        assert asked.reply == unbroken("hybrid", prompt, count)
        return asked

    def turn(self, question, count):
        asked = self.ask([*self.history, *question, *GENERATION_PROMPT], count)
        self.history = self.as_sent_back(asked.prompt, asked.reply)
        return asked

    def prefilled_after_a_kill(self, prompt):
        copy = shutil.copytree(self.state, self.state.with_name("copy"))
        cached = Rig("hybrid", copy, context=4000).chat(prompt, 1).statistics.cached_tokens
        shutil.rmtree(copy)
        return len(prompt) - cached


@pytest.fixture(params=[False, True], ids=["kept", "rewritten"])
def chat(request, tmp_path):
    return Chat(tmp_path / "state", request.param)


@pytest.mark.parametrize("pause", [False, True], ids=["agent", "person"])
@pytest.mark.parametrize(("question", "reply"), [(20, 150), (100, 40), (200, 33)])
def test_a_turn_writes_one_and_so_does_its_read_ahead(chat, pause, question, reply):
    with mock.patch.object(files, "write_atomically", wraps=files.write_atomically) as write:
        for turn in range(6):
            statistics = chat.turn(words(question, turn), reply).statistics
            if pause:
                chat.rig.drain()
                assert (
                    turn == 0 or statistics.prompt_tokens - statistics.cached_tokens <= question + 3
                )
        chat.rig.drain()
    read_aheads = chat.rewrites * (6 if pause else 1)
    assert sum(call.args[0].suffix == ".ckpt" for call in write.call_args_list) == 6 + read_aheads


def test_a_regeneration_and_an_edit_are_cheap(chat):
    for turn in range(3):
        chat.rig.drain()
        earlier, asked = chat.history, chat.turn(words(60, turn), 100)
    chat.rig.drain()
    again = chat.ask(asked.prompt, 100).statistics
    assert (again.cache_source, again.prompt_tokens - again.cached_tokens) == (
        "memory",
        len(GENERATION_PROMPT),
    )
    assert chat.prefilled_after_a_kill(asked.prompt) <= 60 + len(GENERATION_PROMPT) + 1
    assert (
        chat.prefilled_after_a_kill([*earlier, *words(5, 9), *GENERATION_PROMPT])
        <= 5 + len(GENERATION_PROMPT) + 1
    )


@pytest.mark.parametrize(("question", "reply"), [(20, 10), (60, 100), (200, 60), (300, 100)])
def test_a_kill_costs_nothing_of_a_finished_turn(chat, question, reply):
    chat.turn(words(question, 1), reply)
    undone = reply + 1 if chat.rewrites else 1  # A reply's last token is never decoded.
    assert chat.prefilled_after_a_kill([*chat.history, 1]) == undone + 1
    chat.rig.drain()
    assert chat.prefilled_after_a_kill([*chat.history, 1]) == 2 - chat.rewrites


def test_the_checkpoints_of_an_opening_are_never_thinned(tmp_path):
    rig, points = Rig("hybrid", tmp_path, context=4000, batch=64), range(40, 400, 40)
    history = opening(400, 1)
    for turn in range(12):
        history = [*history, *words(120, turn)]
        history += rig.chat(history, 40, branch_points=[*points, -1]).reply
    for point in points:
        asked = rig.chat([*history[: point + 5], 49, 48], 1, session=str(point))
        assert asked.statistics.cached_tokens == point


@pytest.mark.parametrize("at", [5, 10, 40])
def test_an_edit_near_a_questions_start_gets_checkpoints_before_the_later_ones(tmp_path, at):
    rig = Rig("hybrid", tmp_path, context=4000, batch=64)
    questions = [words(200, seed) for seed in range(3)]

    def prefilled():
        prompt, points = opening(200, 9), [200, -len(GENERATION_PROMPT)]
        prompt += [token for question in questions for token in [SPECIAL, *question]]
        prompt += GENERATION_PROMPT
        points.append(points[1] - 1 - len(questions[-1]))
        return len(prompt) - rig.chat(prompt, 8, branch_points=points).statistics.cached_tokens

    prefilled()
    questions[0][at] = 99
    prefilled()
    questions[2] = words(200, 7)
    assert prefilled() == 1 + 200 + len(GENERATION_PROMPT)
