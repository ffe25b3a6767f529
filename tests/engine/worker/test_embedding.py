"""The order in which an embedding model takes texts."""

from keepwarm.engine.worker.embedding import EmbeddingLoop, Texts
from keepwarm.engine.worker.scheduler.request import RequestHandle


class Rig:
    def __init__(self):
        self.loop, self.steps, self.answers = EmbeddingLoop(self), [], {}

    def fits(self, texts, tokens):
        return texts <= 4

    def run(self, texts):
        self.steps.append(texts)
        return [[float(text[0])] for text in texts]

    def ask(self, number, count):
        texts = [[1000 * number + index] for index in range(count)]
        handle = RequestHandle(number)
        self.loop.submit(Texts(handle, texts, lambda found: self.answers.update({number: found})))
        return handle


def test_requests_share_a_step():
    rig = Rig()
    rig.ask(1, 2), rig.ask(2, 1), rig.ask(3, 1)
    rig.loop.turn()
    assert rig.answers == {1: [[1000], [1001]], 2: [[2000]], 3: [[3000]]}


def test_small_requests_overtake_a_large_one_without_starving_it():
    rig = Rig()
    rig.ask(0, 40)
    for number in range(1, 21, 2):
        rig.ask(number, 2), rig.ask(number + 1, 2)
        rig.loop.turn(), rig.loop.turn()
        assert number in rig.answers
    assert rig.answers[0] == [[index] for index in range(40)]


def test_a_cancelled_request_gets_no_more_steps():
    rig = Rig()
    large = rig.ask(0, 400)
    rig.loop.turn()
    large.cancelled = True
    rig.ask(1, 1)
    rig.loop.turn()
    assert (list(rig.answers), rig.steps[1:]) == ([1], [[[1000]]])
