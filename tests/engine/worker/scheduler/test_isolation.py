"""No request takes another with it, or holds it up."""

import math
import threading

import pytest

from keepwarm import Finished, InvalidRequestError, Message, Request
from keepwarm.engine.runtimes.llama.native import NativeError
from keepwarm.engine.runtimes.protocol import Parsed
from keepwarm.engine.worker.__main__ import Worker
from keepwarm.engine.worker.scheduler.request import RequestHandle
from tests.engine.runtimes.llama.in_process import InProcess
from tests.fake import Rig, unbroken, words
from tests.standins import standin

TALKER = Request(prompt="Go on.", max_tokens=40, ignore_eos=True)


def test_a_grammar_that_fails_in_the_middle_of_a_run(tiny, tmp_path):
    model = InProcess(tiny, tmp_path, drafts=False, saves=True)
    model.runtime.runner.slowest_step = math.inf
    failed, beside = model.run(Request(prompt="A", grammar=r'root ::= [0-9]{5} "\x00"'), TALKER)
    assert isinstance(failed.events[-1], InvalidRequestError)
    assert beside.statistics.completion_tokens == 40


def test_a_read_ahead_that_is_over_the_limit_of_characters(start_engine):
    engine = start_engine(standin("tiny-hybrid"), defaults={"context": 32768})
    spaces = Request(messages=[Message("user", "a" + " " * 491_300 + "b")], max_tokens=64)
    engine.load("tiny-hybrid")
    pid = engine.model().pid
    assert engine.generate(spaces).finished.statistics.completion_tokens == 64
    assert engine.generate(TALKER).finished.statistics.completion_tokens == 40
    assert engine.model().pid == pid


def test_a_next_turn_that_cannot_be_rendered_is_skipped(kind, tmp_path):
    def refuse(_):
        raise InvalidRequestError("too long")

    rig = Rig(kind, tmp_path, executor=None)
    first, other = rig.ask(words(40, 1), next_turn_prefix=refuse), rig.ask(words(5, 2), 30, "2")
    rig.drain()
    assert "not saved" not in first.statistics.cache_reason
    assert other.reply == unbroken(kind, other.prompt, 30)


def test_replies_go_on_while_a_next_turn_is_rendered(tmp_path):
    rendered = threading.Event()

    def render(_):
        assert threading.current_thread() is not threading.main_thread()
        rendered.wait()
        return []

    rig = Rig("hybrid", tmp_path, executor=None)
    first, other = rig.ask(words(40, 1), next_turn_prefix=render), rig.ask(words(5, 2), 60, "2")
    while len(other.reply) < 60:
        rig.scheduler.turn()
    assert not first.statistics
    rendered.set()
    rig.drain()
    assert isinstance(first.events[-1], Finished)


@pytest.mark.parametrize("runs", [False, True])
def test_any_error_in_a_reply_ends_only_that_request(kind, tmp_path, runs):
    class Failing:
        def parse(self, pieces, last):
            if pieces:
                raise NativeError("no reason")
            return Parsed()

    rig = Rig(kind, tmp_path, runs=runs)
    failed = rig.ask(words(5, 1), 30, parser=Failing())
    other = rig.ask(words(5, 2), 30, "2")
    rig.drain()
    assert str(failed.events[-1]) == "The request failed: no reason"
    assert other.reply == unbroken(kind, other.prompt, 30)


def test_a_native_error_in_preparing_fails_that_request():
    def prepare(handle, work):
        raise NativeError("no reason")

    worker, sent = Worker(None, None), []
    worker.send = sent.append
    worker._take(prepare, RequestHandle(7), None)
    ((number, error),) = sent[0].by_request
    assert (number, str(error)) == (7, "The request failed: no reason")
