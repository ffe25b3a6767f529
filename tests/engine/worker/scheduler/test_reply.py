from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm import ContentDelta, ReasoningDelta
from keepwarm.engine.runtimes.protocol import Parsed
from keepwarm.engine.worker.scheduler.output import reply
from keepwarm.engine.worker.scheduler.output.reply import ReplyWriter

letters = st.text("ab\N{FOX FACE}", max_size=12)


def write(writer, pieces):
    deltas = []
    for token, piece in enumerate(pieces):
        deltas += writer.push(piece, token) + writer.catch_up()
    return deltas + writer.finish()


@given(letters, st.lists(letters.map(lambda s: s[:3]), max_size=3), st.sets(st.integers(0, 40)))
def test_however_the_bytes_are_cut_the_text_ends_at_the_first_stop(text, stops, cuts):
    data = text.encode()
    edges = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    deltas = write(ReplyWriter(None, stops), [data[a:b] for a, b in pairwise(edges)])
    ends = ((end, stop) for end in range(len(text) + 1) for stop in stops if stop)
    hits = [(end, end - len(stop)) for end, stop in ends if text[:end].endswith(stop)]
    assert "".join(delta.text for delta in deltas) == (text[: min(hits)[1]] if hits else text)


def test_a_reply_that_ends_inside_a_character_leaves_it_out():
    assert write(ReplyWriter(None, []), [b"a\xf0\x9f"]) == [ContentDelta("a")]


class FailingParser:
    """Knows thoughts, and is at a loss from the first exclamation mark on."""

    text = ""

    def parse(self, pieces, last):
        self.text += "".join(text for text, _ in pieces)
        thought, _, answer = self.text.removeprefix("(").partition(")")
        return None if "!" in self.text else Parsed(thought, answer)


def test_when_the_parser_fails_the_rest_arrives_as_content(monkeypatch):
    monkeypatch.setattr(reply, "PARSER_REST", 0)
    deltas = write(ReplyWriter(FailingParser(), []), [b"(hm", b")", b"one", b" two!", b" three"])
    assert deltas == [ReasoningDelta("hm"), *map(ContentDelta, ["one", " two!", " three"])]


def test_a_stop_string_in_the_reasoning_does_not_end_the_reply():
    writer = ReplyWriter(FailingParser(), ["END"])
    write(writer, [b"(the END", b")", b"so E", b"ND."])
    assert (writer.message.reasoning, writer.message.content, writer.stop) == (
        "the END",
        "so ",
        "END",
    )


@pytest.mark.parametrize("thought", [b" word", b" END"])
def test_looking_for_a_stop_string_takes_linear_time(thought):
    class Counting(FailingParser):
        read = 0

        def parse(self, pieces, last):
            self.read += len(self.text) // 4
            return super().parse(pieces, last)

    parser = Counting()
    writer = ReplyWriter(parser, ["END"])
    for token, piece in enumerate([b"(", *[thought] * 5000, b")", b"so E", b"ND.", b" more"]):
        writer.push(piece, token)
    writer.finish()
    assert (writer.message.content, writer.stop) == ("so ", "END")
    assert parser.read < 40 * 5000
