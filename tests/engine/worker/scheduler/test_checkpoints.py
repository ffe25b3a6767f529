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
@pytest.mark.parametrize(("question", "reply"), [(20, 10), (20, 150), (100, 40), (200, 20)])
def test_an_ordinary_turn_writes_one(chat, pause, question, reply):
    with mock.patch.object(files, "write_atomically", wraps=files.write_atomically) as write:
        for turn in range(6):
            statistics = chat.turn(words(question, turn), reply).statistics
            if pause:
                chat.rig.drain()
                assert (
                    turn == 0 or statistics.prompt_tokens - statistics.cached_tokens <= question + 3
                )
        chat.rig.drain()
    assert sum(call.args[0].suffix == ".ckpt" for call in write.call_args_list) == 6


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


@pytest.mark.parametrize(
    ("question", "reply", "at_once", "later"),
    [
        (20, 10, 10, 10),
        (60, 100, 170, 0),
        (200, 60, 60, 60),
        (300, 100, 100, 100),
        (300, 150, 150, 0),
    ],
)
def test_what_a_kill_costs_where_the_reply_is_rewritten(tmp_path, question, reply, at_once, later):
    chat = Chat(tmp_path / "state", rewrites=True)
    chat.turn(words(question, 1), reply)
    assert at_once <= chat.prefilled_after_a_kill([*chat.history, 1]) <= at_once + 2
    chat.rig.drain()
    assert later <= chat.prefilled_after_a_kill([*chat.history, 1]) <= later + 2


@pytest.mark.parametrize("interruption", ["request", "stop", "reset"])
def test_a_turn_is_written_when_its_read_ahead_is_interrupted(tmp_path, interruption):
    chat = Chat(tmp_path / "state", rewrites=True)
    asked = chat.turn(words(60, 1), 100)
    chat.rig.scheduler.turn()
    if interruption == "request":
        chat.rig.ask(words(300, 2), session="2")
        chat.rig.scheduler.turn()
    elif interruption == "stop":
        chat.rig.scheduler.stop()
        chat.rig.scheduler.run()
    else:
        chat.rig.forget_memory()
    assert chat.prefilled_after_a_kill(asked.prompt) == len(GENERATION_PROMPT)
