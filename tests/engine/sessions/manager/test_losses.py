"""Chats that hang on one opening: what befalls one of them, or the disk, costs no other."""

import errno
import logging
import shutil
import time
from unittest import mock

import pytest

from keepwarm import StateError
from keepwarm.engine.sessions.format import names
from keepwarm.engine.sessions.manager.archive import export_session
from tests.engine.sessions.faults import Disk
from tests.fake import OPENING, PART, Rig, id_of, opening, unbroken, words

PROMPTS = {name: opening(100, seed) for seed, name in enumerate("abcd", 1)}
WHOLE = dict.fromkeys(PROMPTS, 99)


@pytest.fixture(params=["dense", "window", "hybrid"])
def kind(request):
    return request.param


@pytest.fixture
def rig(kind, tmp_path):
    """Just started, on chats a to d. All hang on a's first segment, and b is pinned."""
    first = Rig(kind, tmp_path)
    for session, prompt in PROMPTS.items():
        first.chat(prompt, session=session)
    first.sessions.pin(id_of("b"), True)
    return Rig(kind, tmp_path)


def root_of(rig):
    return next(rig.folder.glob(f"*-{names.ROOT}-0-*.seg"))


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1
    file.write_bytes(data)


def cached(kind, tmp_path, sessions="abcd"):
    """Each after a restart, and on its own copy, so that none mends the store for the next."""
    found = {}
    for session in sessions:
        copy = tmp_path.with_name(f"{tmp_path.name}-copy")
        asked = Rig(kind, shutil.copytree(tmp_path, copy)).chat(PROMPTS[session], session=session)
        assert asked.reply == unbroken(kind, asked.prompt, 4)
        found[session] = asked.statistics.cached_tokens
        shutil.rmtree(copy)
    return found


def test_a_flipped_bit_costs_the_rest_of_its_file_and_is_logged(kind, rig, tmp_path, caplog):
    segment = names.parse((root := root_of(rig)).name)
    flip(root, -3 * 2 * PART)
    next_turn = [*PROMPTS["a"], *unbroken(kind, PROMPTS["a"], 4)]
    statistics = rig.chat(next_turn, session="a").statistics
    assert statistics.cache_reason.endswith("a damaged or missing file was skipped")
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert f"tokens {segment.end - 3} to {segment.end} of session {id_of('a')}" in record.message
    assert rig.labels() == list("abcd")
    assert cached(kind, tmp_path, "bcd") == dict.fromkeys("bcd", 99)
    # Recurrent state cannot be taken up at the gap, but only at the checkpoint after the reply.
    assert statistics.cached_tokens == (4 if kind == "hybrid" else 103 - 3)
    assert Rig(kind, tmp_path).chat(next_turn, session="a").statistics.cached_tokens == 103


def test_losing_the_opening_costs_every_chat_those_tokens_once(kind, rig, tmp_path):
    root_of(rig).unlink()
    assert cached(kind, tmp_path, "bcd") == dict.fromkeys("bcd", 99 - len(OPENING))
    rig = Rig(kind, tmp_path)
    reason = rig.chat(PROMPTS["c"], session="c").statistics.cache_reason
    assert reason.endswith("4 of those tokens had to be computed again")
    # c has stored the opening again, and the others have been hung on it.
    rig.sessions.delete(id_of("c"))
    assert cached(kind, tmp_path, "bd") == {"b": 99, "d": 99}


def test_a_session_with_a_gap_is_exported_once_it_has_been_continued(kind, rig, tmp_path):
    root_of(rig).unlink()
    rig = Rig(kind, tmp_path)
    with pytest.raises(StateError, match=r"lacks tokens before token 4\. Continue its chat once"):
        export_session(rig.storage, id_of("b"))
    rig.chat(PROMPTS["b"], session="b")
    assert len(b"".join(export_session(rig.storage, id_of("b")))) > 99 * 2 * PART


@pytest.mark.parametrize("code", [errno.EIO, errno.EMFILE])
def test_an_error_that_passes_is_a_miss_and_deletes_nothing(kind, rig, tmp_path, code):
    before, disk = set(rig.folder.iterdir()), Disk(tmp_path)
    disk.fail(code)
    with disk.in_use():
        asked = rig.chat(PROMPTS["b"], session="b")
    assert "a stored file could not be read" in asked.statistics.cache_reason
    assert asked.reply == unbroken(kind, asked.prompt, 4)
    assert before == set(rig.folder.iterdir())
    assert rig.chat(PROMPTS["a"], session="a").statistics.cached_tokens == 99
    assert cached(kind, tmp_path) == WHOLE


def test_a_file_of_a_newer_format_is_a_miss_and_stays(kind, rig, tmp_path):
    flip(root := root_of(rig), 0)
    before = set(rig.folder.iterdir())
    reason = rig.chat(PROMPTS["b"], session="b").statistics.cache_reason
    assert "it has format 3, and this keepwarm reads 2" in reason
    assert before <= set(rig.folder.iterdir())
    flip(root, 0)
    assert cached(kind, tmp_path) == WHOLE


def test_metadata_that_cannot_be_read_protects_its_session(rig, tmp_path):
    def unreadable(name, path):
        if name == "open" and path.endswith(f"{id_of('b')}.json"):
            raise OSError(errno.EIO, "Input/output error")

    (disk := Disk(tmp_path)).on_call = unreadable
    with disk.in_use(), mock.patch("time.time", return_value=time.time() + 100):
        rig.sessions.tidy(expire_after=50)
    assert [(s.label, s.pinned) for s in rig.sessions.page()] == [("chat b", True)]


@pytest.mark.parametrize("how", ["deleted", "expired"])
def test_on_a_full_disk_only_that_session_goes(kind, rig, tmp_path, how):
    with rig.storage.transaction():
        rig.lease.folder.touch(id_of("a"), time.time() - 100)
    rig, disk = Rig(kind, tmp_path), Disk(tmp_path)
    disk.fill()
    with disk.in_use(), mock.patch("shutil.disk_usage", return_value=mock.Mock(free=0)):
        if how == "deleted":
            rig.sessions.delete(id_of("a"))
        rig.sessions.tidy(expire_after=50)
    assert rig.labels() == list("bcd")
    assert cached(kind, tmp_path, "bcd") == dict.fromkeys("bcd", 99)


def test_the_oldest_chat_is_evicted_though_all_others_hang_on_it(kind, tmp_path):
    rig, prompts = Rig(kind, tmp_path, 1_000_000, context=1500, batch=400), {}
    rig.chat(opening(1300, 9), session="e")
    for seed, session in enumerate("123456"):
        first = rig.chat(opening(350, seed), session=session)
        prompts[session] = rig.chat([*first.prompt, *first.reply, 1, 2], session=session).prompt
    rig = Rig(kind, tmp_path, 1_000_000, context=1500)
    assert all(session.tokens < 1200 for session in rig.sessions.page())
    for session, prompt in prompts.items():
        assert rig.chat(prompt, session=session).statistics.cached_tokens == len(prompt) - 1


def test_neither_sharing_an_opening_nor_pinning_is_a_use(kind, rig, tmp_path):
    used_at = rig.sessions.describe(id_of("a")).last_used
    with mock.patch("time.time", return_value=used_at + 30):
        rig.chat(opening(6, 9), session="e")
        for pinned in True, False:
            assert rig.sessions.pin(id_of("a"), pinned).last_used == used_at
    rig = Rig(kind, tmp_path)
    assert rig.sessions.describe(id_of("a")).last_used == pytest.approx(used_at, abs=1e-3)
    with mock.patch("time.time", return_value=used_at + 50):
        rig.sessions.tidy(expire_after=40)
    assert rig.labels() == ["b", "e"]


def test_a_size_is_what_deleting_frees(rig):
    for session in "cadb":
        before, size = rig.storage.usage().used, rig.sessions.describe(id_of(session)).size
        rig.sessions.delete(id_of(session))
        assert before - rig.storage.usage().used == size > 0


def test_a_running_request_neither_expires_nor_brings_a_deleted_session_back(kind, rig):
    asked = rig.ask([*PROMPTS["a"], *words(50, 5)], 50, session="a")
    while not asked.reply:
        rig.scheduler.turn()
    with mock.patch("time.time", return_value=time.time() + 100):
        rig.sessions.tidy(expire_after=50)
    assert rig.labels() == ["a", "b"]
    rig.sessions.delete(id_of("a"))
    rig.drain()
    assert asked.statistics.cache_reason.endswith("not saved: its session has been deleted")
    assert rig.labels() == ["b"]
    assert "not saved" not in rig.chat(PROMPTS["a"], session="a").statistics.cache_reason


def test_a_full_disk_evicts_nothing_for_a_write_that_cannot_fit(kind, rig, tmp_path):
    (disk := Disk(tmp_path)).fill()
    rig = Rig(kind, tmp_path, context=1000, batch=900)
    rig.scheduler._pace.rate = 10**6  # so that one step, and one file, has the whole prompt
    with disk.in_use():
        reason = rig.chat(opening(900, 9), session="e").statistics.cache_reason
    assert reason.endswith("not saved: the disk is full")
    assert cached(kind, tmp_path) == WHOLE


def test_a_chat_with_the_same_tokens_as_another_is_a_session_too(kind, rig, tmp_path):
    rig.chat(PROMPTS["c"], session="e")
    assert rig.sessions.describe(id_of("e")).tokens == rig.sessions.describe(id_of("c")).tokens
    rig.chat(PROMPTS["c"], session="f")
    rig = Rig(kind, tmp_path)
    for session in "fc":
        rig.sessions.delete(id_of(session))
    assert rig.labels() == list("abde")
    assert rig.chat(PROMPTS["c"], session="e").statistics.cached_tokens == 99


def test_the_branch_used_last_counts_though_nothing_was_written_for_it(rig):
    whole = rig.sessions.describe(id_of("c")).tokens
    for prompt, is_whole in ([*opening(10, 3), 77, 78], False), (PROMPTS["c"], True):
        rig.chat(prompt, session="c")
        assert (rig.sessions.describe(id_of("c")).tokens == whole) == is_whole


def test_a_waiting_request_brings_no_deleted_session_back(rig):
    asked = rig.ask([*PROMPTS["a"], 1], session="a")
    rig.sessions.delete_all()
    rig.drain()
    assert asked.statistics.cache_reason.endswith("not saved: its session has been deleted")
    assert list(rig.folder.iterdir()) == []


def test_one_file_that_always_fails_does_not_stop_the_store(kind, rig, tmp_path):
    (file := next(rig.folder.glob(f"*-{id_of('d')}-*.seg"))).unlink()
    file.symlink_to(file)
    rig = Rig(kind, tmp_path)
    with pytest.raises(StateError, match="symbolic links"):
        rig.sessions.page()
    assert "not saved" not in rig.chat(opening(50, 9), session="e").statistics.cache_reason
    rig.sessions.delete_all()
    assert list(rig.folder.iterdir()) == []
