"""SmolVLM, whose tiles take long enough to watch."""

import time

import psutil
import pytest
from PIL import Image

from keepwarm import ContentDelta, Media, Message, Progress, Request, Sampling
from tests.companions import saved
from tests.real_models import smolvlm
from tests.serving import wait_until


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


def test_encoding_shows_progress_lets_others_on_and_can_be_cancelled(engine):
    with engine.stream(about("red", (512, 512))) as seeing:
        progress = (event.done for event in seeing if isinstance(event, Progress))
        first_tile = [next(progress) for _ in range(6)]
        assert first_tile == sorted(set(first_tile))
        assert first_tile[-1] < 64
        text = Request(messages=[Message("user", "Hello.")], max_tokens=3)
        assert engine.generate(text).message.content
        assert not any(isinstance(event, ContentDelta) for event in list(seeing._items))
    worker = psutil.Process(engine.model().pid)

    def is_idle():
        before = worker.cpu_times().user
        time.sleep(0.2)
        return worker.cpu_times().user - before < 0.05

    wait_until(is_idle)
    assert max(each.tokens for each in engine.sessions()) < 1000  # of 17 tiles of 64 rows
