"""The cap, eviction, deletion and expiry, over every kind of memory."""

import errno
import os
import stat
import time
from unittest import mock

import pytest

from keepwarm import NotFoundError, StateError
from keepwarm.engine.sessions.format import disk, names
from keepwarm.engine.state import files
from tests.fake import OPENING, SPECS, Rig, bytes_in, id_of, opening, unbroken, words

CAP = 180_000  # three chats of 100 tokens, but not many more


@pytest.fixture(params=["dense", "window", "hybrid"])
def kind(request):
    return request.param


def stored_tokens(rig):
    """Every token in every file, as a stranger with the folder could read them."""
    for entry in map(names.parse, os.listdir(rig.folder)):  # noqa: PTH208
        if isinstance(entry, names.Segment):
            with disk.open_segment(rig.folder, entry) as file:
                yield from file.tokens()


@pytest.mark.parametrize("reply", [4, 40])
def test_twenty_turns_write_each_token_once_and_one_checkpoint_a_turn(kind, tmp_path, reply):
    rig, history, checkpoints = Rig(kind, tmp_path, context=1000), list(OPENING), set()
    for turn in range(20):
        history += words(8, turn)
        history += rig.chat(history, reply).reply
        checkpoints |= set(rig.folder.glob("*.ckpt"))
    assert len(list(stored_tokens(rig))) == len(history) - 1
    # A reply that was cut off at once has one before it too.
    assert len(checkpoints) == (kind == "hybrid") * (40 if reply == 4 else 20)
    assert len(list(rig.folder.glob("*.ckpt"))) <= (16 if kind == "hybrid" else 0)


def test_chats_that_were_never_reused_go_first(kind, tmp_path):
    rig = Rig(kind, tmp_path, 2 * CAP, parallel=1, batch=100)
    history = opening(100, 1) + rig.chat(opening(100, 1), session="a").reply
    history += rig.chat([*history, 1], session="a").prompt[-1:]
    for seed in range(2, 22):
        rig.chat(opening(100, seed), session=str(seed))
        assert bytes_in(tmp_path) <= 2 * CAP
    assert "2" not in rig.labels()
    assert {"a", "21"} <= set(rig.labels())
    assert rig.chat([*history, 2], session="a").statistics.cached_tokens >= (
        99 if kind == "hybrid" else 104
    )


def test_a_pinned_session_outlasts_the_cap_the_expiry_and_a_restart(kind, tmp_path):
    rig = Rig(kind, tmp_path, CAP, parallel=1, batch=100)
    rig.chat(opening(100, 1), session="a")
    rig.sessions.pin(rig.sessions.page()[0].id, True)
    rig = Rig(kind, tmp_path, CAP, parallel=1, batch=100)
    for seed in range(2, 10):
        rig.chat(opening(100, seed), session=str(seed))
    with mock.patch("time.time", return_value=time.time() + 100):
        rig.sessions.tidy(expire_after=50)
    assert rig.labels() == ["a"]
    assert rig.chat(opening(100, 1), session="a").statistics.cached_tokens == 99


def test_the_cap_holds_across_models_and_counts_leftovers(tmp_path):
    first = Rig("dense", tmp_path, CAP)
    for seed in range(8):
        first.chat(opening(100, seed), session=str(seed))
    (first.folder / "leftover.7.tmp").write_bytes(bytes(50_000))
    (tmp_path / "notes.txt").write_bytes(bytes(40_000))
    second = Rig("hybrid", tmp_path, CAP)
    asked = second.chat(opening(100, 9), session="b")
    assert "not saved" not in asked.statistics.cache_reason
    assert bytes_in(tmp_path) <= CAP
    assert not list(tmp_path.rglob("*.tmp"))
    assert (tmp_path / "notes.txt").exists()


def test_a_chat_larger_than_the_cap_keeps_its_beginning(kind, tmp_path):
    rig, prompt = Rig(kind, tmp_path, 100_000), opening(380, 1)
    reason = rig.chat(prompt, branch_points=[40, -1]).statistics.cache_reason
    assert "not saved: the disk cap" in reason
    assert bytes_in(tmp_path) <= 100_000
    again = Rig(kind, tmp_path, 100_000).chat(prompt)
    assert 40 <= again.statistics.cached_tokens < 379
    assert again.reply == unbroken(kind, prompt, 4)


def test_a_full_disk_evicts_and_tries_once_more_then_says_so(tmp_path):
    rig, publish = Rig("dense", tmp_path, parallel=1), files.write_atomically
    rig.chat(opening(150, 1), session="a")

    def full_until_a_is_gone(path, chunks, **options):
        if path.suffix == ".seg" and "a" in rig.labels():
            raise OSError(errno.ENOSPC, "No space left on device")
        return publish(path, chunks, **options)

    with mock.patch.object(files, "write_atomically", full_until_a_is_gone):
        assert "not saved" not in rig.chat(opening(100, 2), session="b").statistics.cache_reason
    assert rig.labels() == ["b"]
    with mock.patch.object(
        files, "write_atomically", side_effect=OSError(errno.ENOSPC, "No space")
    ):
        asked = rig.chat(opening(100, 3), session="c")
    assert asked.statistics.cache_reason.endswith("not saved: the disk is full")
    assert asked.reply == unbroken("dense", opening(100, 3), 4)


def test_deleting_a_session_removes_its_words_and_keeps_what_others_share(kind, tmp_path):
    rig, system, secret = Rig(kind, tmp_path), opening(40, 1), 99
    rig.chat([*system, *[secret] * 30], session="a", branch_points=[40, -1])
    rig.chat([*system, *words(30, 2)], session="b")
    rig.sessions.delete(id_of("a"))
    rig.drain()
    assert rig.labels() == ["b"]
    for path in rig.folder.iterdir():
        assert names.pack_tokens([secret]) * 2 not in path.read_bytes()
        assert b"chat a" not in path.read_bytes()
    assert not any(cells.full for cells in rig.runtime.cells)
    for restarted in (rig, Rig(kind, tmp_path)):
        again = restarted.chat([*system, *words(30, 2)], session="b")
        assert (again.statistics.cached_tokens, again.statistics.cache_source) == (69, "disk")
        assert again.reply == unbroken(kind, again.prompt, 4)


def test_a_deletion_during_a_jobs_last_step_does_not_trap_its_save(tmp_path):
    rig = Rig("dense", tmp_path)
    rig.chat(words(60, 1), session="a")
    rig.chat(words(30, 1) + words(9, 2), session="b")
    rig.runtime.during_step = lambda: rig.sessions.delete(id_of("a"))
    assert "not saved" in rig.chat([*words(60, 1), 7], 1, session="a").statistics.cache_reason


def test_a_windowed_chat_that_was_evicted_while_in_memory_is_stored_again(tmp_path):
    rig = Rig("window", tmp_path)
    history = opening(100, 1) + rig.chat(opening(100, 1)).reply
    with rig.storage.transaction():
        rig.storage.make_room(rig.storage.cap(), least=0)
    assert "not saved" not in rig.chat([*history, 1]).statistics.cache_reason
    assert Rig("window", tmp_path).chat([*history, 1]).statistics.cached_tokens == 104


def test_rows_whose_checkpoint_cannot_fit_evict_nothing(tmp_path):
    rig = Rig("hybrid", tmp_path, 110_000, parallel=1)
    rig.chat(opening(20, 1), session="a")
    assert "not saved" in rig.chat(opening(380, 2), session="b").statistics.cache_reason
    assert rig.labels() == ["a"]


def test_the_checkpoint_after_the_instructions_is_never_thinned(tmp_path):
    rig, history = Rig("hybrid", tmp_path), words(60, 1)
    with mock.patch("keepwarm.engine.worker.scheduler.kv.checkpointing.CHECKPOINT_EVERY", (0, 0)):
        for turn in range(20):
            history += words(8, turn)
            history += rig.chat(history, branch_points=[60, -1]).reply
    assert rig.chat(words(60, 1) + words(5, 30), session="2").statistics.cached_tokens == 60


def test_a_session_that_has_lost_its_metadata_still_expires(tmp_path):
    Rig("dense", tmp_path).chat(words(30, 1))
    next(tmp_path.rglob("*.json")).unlink()
    rig = Rig("dense", tmp_path)
    rig.sessions.tidy(expire_after=50)
    assert rig.labels() == [""]
    with mock.patch("time.time", return_value=time.time() + 100):
        rig.sessions.tidy(expire_after=50)
    assert rig.labels() == []


def test_deleting_everything_leaves_no_file(kind, tmp_path):
    rig = Rig(kind, tmp_path)
    rig.chat(words(30, 1))
    rig.sessions.delete_all()
    assert list(rig.folder.iterdir()) == []
    assert rig.chat(words(30, 1)).statistics.cached_tokens == 0
    with pytest.raises(NotFoundError, match="no session 'nope'"):
        rig.sessions.delete("nope")


def test_a_deleted_chat_is_not_brought_back_by_its_read_ahead(kind, tmp_path):
    rig = Rig(kind, tmp_path)
    asked = rig.ask(words(30, 1), next_turn_prefix=lambda _: words(30, 1) + opening(100, 2))
    while not asked.statistics:
        rig.scheduler.turn()
    rig.scheduler.turn()
    rig.sessions.delete_all()
    rig.drain()
    assert rig.labels() == []


def test_files_are_private_to_their_owner(tmp_path):
    rig = Rig("hybrid", tmp_path)
    rig.chat(words(30, 1))
    rig.storage.records.put("key", b"value")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("kind", SPECS)
def test_the_managers_count_is_what_a_fresh_scan_finds(kind, tmp_path):
    rig = Rig(kind, tmp_path, CAP)
    for seed in range(12):
        rig.chat(opening(20, 1) + words(60, seed), session=str(seed))
    rig.sessions.delete(rig.sessions.page()[-1].id)
    assert rig.storage.usage().used == Rig(kind, tmp_path, CAP).storage.usage().used


def test_records_outlive_eviction_and_keep_to_their_share(tmp_path):
    rig = Rig("dense", tmp_path, CAP)
    records = rig.storage.records
    for number in range(20):
        records.put(f"r{number}", b"%d" % number)
        rig.chat(opening(100, number), session=str(number))
        assert bytes_in(tmp_path) <= CAP
    records = Rig("dense", tmp_path, CAP).storage.records
    assert [records.get(key) for key in ("r0", "r12", "r19")] == [None, b"12", b"19"]
    assert (records.delete("r19"), records.delete("r19")) == (True, False)
    with pytest.raises(StateError, match="max_disk"):
        records.put("large", os.urandom(CAP))
    assert records.get("r12") == b"12"
