"""The store on its real threads, with a disk that is slow."""

import itertools
import random
import threading
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from keepwarm.engine.sessions.cache import restore
from keepwarm.engine.state import files
from tests.fake import SPECS, Rig, opening, unbroken, words

PATIENCE = 120  # seconds, after which a test has hung
SMALL_FILES = mock.patch("keepwarm.engine.sessions.format.segment_file.FILE_SIZE", 4096)
STREAMING = mock.patch("keepwarm.engine.worker.scheduler.kv.saving.STREAM_SIZE", 4096)


@pytest.fixture(params=["dense", "window", "hybrid"])
def kind(request):
    return request.param


def turn_until(rig, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        rig.scheduler.turn()
        assert time.monotonic() < deadline


def test_a_write_that_hangs_holds_up_only_its_own_last_event(kind, tmp_path):
    rig, write, may_write = (
        Rig(kind, tmp_path, executor=None, parallel=1),
        files.write_atomically,
        threading.Event(),
    )

    def hanging(path, chunks, **options):
        assert "00000a-" not in path.name or may_write.wait(PATIENCE)
        return write(path, chunks, **options)

    with mock.patch.object(files, "write_atomically", hanging):
        stuck, other = rig.ask(words(5, 1), session="a"), rig.ask(words(50, 2), 60, session="b")
        turn_until(rig, lambda: other.statistics)
        assert (len(stuck.reply), stuck.statistics) == (4, None)
        may_write.set()
        turn_until(rig, lambda: stuck.statistics)
    assert Rig(kind, tmp_path).chat(words(5, 1), session="a").statistics.cached_tokens == 4


@SMALL_FILES
@STREAMING
def test_rows_go_to_disk_while_the_prompt_and_the_reply_are_under_way(tmp_path):
    rig = Rig("dense", tmp_path)
    asked = rig.ask(opening(200, 1), 100)
    while not asked.statistics:
        stored = sum(session.tokens for session in rig.sessions.page())
        assert rig.tokens_decoded() - stored <= 2 * 16
        rig.scheduler.turn()


@pytest.fixture
def hurried(monkeypatch):
    """Each time that a restore looks at the clock, a second has passed."""
    monkeypatch.setattr(restore, "time", SimpleNamespace(monotonic=itertools.count().__next__))


def test_a_disk_slower_than_prefill_is_met_half_way(kind, tmp_path, hurried):
    prompt, read = opening(390, 1), restore.read_chunk
    Rig(kind, tmp_path).chat(prompt)
    has_stepped, is_half_read, has_ended = (threading.Event() for _ in range(3))

    def slow_in_its_first_half(folder, chunk, *rest):
        if chunk.start < 200 <= chunk.end:
            is_half_read.set()
            has_ended.wait(PATIENCE)
        elif chunk.end < 200:
            has_stepped.wait(PATIENCE)
        return read(folder, chunk, *rest)

    def during_step():
        has_stepped.set()
        assert is_half_read.wait(PATIENCE)

    rig = Rig(kind, tmp_path, executor=None, prefill_rate=2000)
    rig.runtime.during_step = during_step
    with mock.patch.object(restore, "read_chunk", slow_in_its_first_half):
        asked = rig.chat(prompt)
        has_ended.set()
    assert asked.reply == unbroken(kind, prompt, 4)
    assert "the disk was slower" in asked.statistics.cache_reason
    assert 389 - 200 - 2 * 16 < asked.statistics.cached_tokens <= 389 - 200


def test_a_slow_disk_is_waited_for_until_the_rate_of_prefill_is_known(kind, tmp_path, hurried):
    prompt, read, may_read = opening(390, 1), restore.read_chunk, threading.Event()
    Rig(kind, tmp_path).chat(prompt)
    rig = Rig(kind, tmp_path, executor=None)
    with mock.patch.object(restore, "read_chunk", lambda *a: may_read.wait(PATIENCE) and read(*a)):
        asked = rig.ask(prompt)
        for _ in range(5):
            rig.scheduler.turn()
        may_read.set()
        rig.drain()
    assert (asked.statistics.cached_tokens, asked.reply) == (389, unbroken(kind, prompt, 4))
    assert "the disk was slower" not in asked.statistics.cache_reason


def test_replies_go_on_during_a_slow_restore_which_can_be_cancelled(kind, tmp_path):
    Rig(kind, tmp_path).chat(opening(200, 1), session="a")
    rig, read, may_read = Rig(kind, tmp_path, executor=None), restore.read_chunk, threading.Event()

    def hanging(folder, chunk, *rest):
        assert chunk.start < 100 or may_read.wait(PATIENCE)
        return read(folder, chunk, *rest)

    with mock.patch.object(restore, "read_chunk", hanging):
        stuck, other = (
            rig.ask(opening(200, 1), session="a"),
            rig.ask([*opening(40, 1), 77], session="b"),
        )
        turn_until(rig, lambda: other.statistics)
        stuck.handle.cancelled = True
        rig.drain()
        may_read.set()
    assert other.reply == unbroken(kind, other.prompt, 4)
    again = rig.chat(stuck.prompt, session="a")
    assert (again.statistics.cached_tokens, again.reply) == (199, unbroken(kind, again.prompt, 4))


@SMALL_FILES
@STREAMING
@pytest.mark.parametrize("cap", [None, 300_000])
@pytest.mark.parametrize("kind", SPECS)
def test_many_chats_at_once_with_deletions(kind, tmp_path, cap):
    rig, luck = Rig(kind, tmp_path, cap, executor=None), random.Random(0)
    histories = {session: opening(50, 1) + words(5, int(session)) for session in "123456"}
    for _ in range(6):
        asked = {s: rig.ask(h + words(9, luck.randrange(9)), 12, s) for s, h in histories.items()}
        turn_until(rig, lambda: any(one.statistics for one in asked.values()))  # noqa: B023
        rig.sessions.delete(luck.choice(rig.sessions.page()).id)
        rig.drain()
        for session, one in asked.items():
            assert one.reply == unbroken(kind, one.prompt, 12)
            histories[session] = one.prompt + one.reply
    assert rig.storage.usage().used == Rig(kind, tmp_path, cap).storage.usage().used
