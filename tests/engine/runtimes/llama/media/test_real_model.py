"""SmolVLM: a real model, which cuts a picture into tiles."""

from itertools import takewhile

import pytest
from PIL import Image

from keepwarm import Media, Message, Progress, Request, Sampling
from tests.companions import saved
from tests.real_models import smolvlm
from tests.serving import wait_until
from tests.workers import patched_workers


@pytest.fixture
def engine(start_engine):
    return start_engine(smolvlm(), defaults={"threads": 2})


def about(colour, size=(512, 128)):
    image = Media(saved(Image.new("RGB", size, colour)))
    question = Message("user", "What colour is this?", media=[image])
    return Request(messages=[question], max_tokens=10, sampling=Sampling(temperature=0))


def test_it_tells_red_from_blue(engine):
    for colour in "red", "blue":
        assert colour in engine.generate(about(colour)).message.content.lower()


# The first tile is encoded, but not handed over until it has been cancelled.
HELD_ENCODING = """
import pathlib, time
from keepwarm.engine.runtimes.llama.media.projector import Encoding

run = Encoding._run

def held(encoding, encode):
    def until_cancelled():
        embeddings, has_hung = encode(), time.monotonic() + 120
        while not encoding._is_cancelled and time.monotonic() < has_hung:
            time.sleep(0.01)
        pathlib.Path({cancelled!r}).touch()
        return embeddings

    return run(encoding, until_cancelled)

Encoding._run = held
"""


def test_encoding_shows_progress_lets_others_on_and_can_be_cancelled(engine, tmp_path):
    held = HELD_ENCODING.format(cancelled=str(cancelled := tmp_path / "cancelled"))
    with patched_workers(held), engine.stream(about("red", (512, 512))) as seeing:
        progress = (event.done for event in seeing if isinstance(event, Progress))
        # Its encoding counts for half of its 64 rows.
        first_tile = list(takewhile(lambda done: done < 30, progress))
        assert first_tile == sorted(set(first_tile))
        text = Request(messages=[Message("user", "Hello.")], max_tokens=3)
        assert engine.generate(text).message.content
        assert not cancelled.exists()
    wait_until(cancelled.exists)
    assert max(each.tokens for each in engine.sessions()) < 64
