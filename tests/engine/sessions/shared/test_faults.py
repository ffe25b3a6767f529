"""A store that is slow, down, full or damaged costs time, and little of that."""

import base64
import copy
import errno
import json
import logging
import os
import threading
import zlib

import pytest

from keepwarm import Engine, Settings, StateError
from keepwarm.engine.sessions.cache import shared
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.shared import deletions, link
from keepwarm.engine.sessions.shared.layout import Manifest
from keepwarm.engine.worker.preparing import AT_ONCE, PreparingThreads
from tests.engine.sessions.shared.replica import Chat, files_in
from tests.serving import wait_until


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("method", ["under", "get"])
def test_a_store_that_hangs_holds_up_no_reply(method, kind, replica, monkeypatch):
    replica(kind).say(chat := Chat("a"), 60)
    monkeypatch.setattr(shared, "PATIENCE", 0.01)
    release = (fresh := replica(kind)).link.hold(method, "")
    assert fresh.say(chat, sync=False).cache_source == "none"
    release.set()


def test_a_prefill_meets_a_slow_fetch_and_is_restored_from_there(kind, replica, monkeypatch):
    replica(kind).say(chat := Chat("a"), 200)
    fresh = replica(kind)
    release = fresh.link.hold("get", "/rows/0-" if kind != "snapshot" else "/rows/")
    asked = fresh.begin(chat.ask(10))
    (inquiry,) = fresh.store.inquiries._open.values()
    inquiry.patience = 0
    fresh.scheduler.turn()
    assert fresh.tokens_decoded()
    release.set()
    wait_until(lambda: not fresh.tier._readers._downloads)
    fresh.drain()
    chat.hear(kind, asked)
    assert asked.statistics.cache_source == "shared"
    assert fresh.tokens_decoded() < 50


def test_requests_in_a_queue_do_not_each_wait_for_a_store_that_hangs(replica):
    home, chats = replica(), [Chat(name) for name in "abc"]
    for chat in chats:
        home.say(chat, 60)
    release = (fresh := replica(parallel=1)).link.hold("get", "/rows/")
    asked = [fresh.begin(chat.ask(10)) for chat in chats]
    first, *behind = fresh.store.inquiries._open.values()
    while not fresh.link.requests["get"] > len(chats):
        fresh.scheduler.turn()
    first.patience = 0
    fresh.scheduler.turn()
    assert [each.patience for each in behind] == [0, 0]
    fresh.drain()
    release.set()
    for chat, own in zip(chats, asked, strict=True):
        chat.hear("dense", own)


def test_only_the_first_choice_of_a_request_waits_for_its_lookup(replica):
    fresh, chat = replica(), Chat("a").ask(10)
    fresh.begin(chat)
    release = fresh.link.hold("under", "")
    fresh.begin(chat)
    assert not fresh.store.inquiries._open[max(fresh.asked)].found
    release.set()


def test_threads_that_wait_for_lookups_leave_their_places_to_others():
    threads, together = PreparingThreads(), threading.Barrier(2 * AT_ONCE + 1, timeout=60)

    def look_up():
        with threads.aside():
            together.wait()

    for work in [object() for _ in range(2 * AT_ONCE)]:
        threads.start(work, look_up)
    together.wait()


def test_a_failed_read_is_forgotten_though_no_other_follows(replica, monkeypatch):
    (home := replica()).link.is_down = True
    assert home.records.get("1") is None
    home.link.is_down = False
    home.sync()
    assert not home.tier.usage().is_up
    monkeypatch.setattr(link, "READ_AGAIN", -1)
    home.sync()
    assert home.tier.usage().is_up


def test_an_outage_is_logged_once_shown_and_caught_up_with(replica, caplog):
    home, chat = replica(), Chat("a")
    home.link.is_down = True
    for _ in range(3):
        home.say(chat)
    home.records.put("1", b"text", chat.id, "fake")
    home.sync()
    home.link.requests.clear()
    home.say(Chat("b"), sync=False)
    assert not home.link.requests
    assert len(warnings(caplog)) == 1
    assert "No route to host" in warnings(caplog)[0]
    assert (home.tier.usage().is_up, home.tier.usage().pending) == (False, 5)

    home.link.is_down = False
    home.sync()
    assert (home.tier.usage().is_up, home.tier.usage().pending) == (True, 0)
    assert (other := replica()).say(chat).cached_tokens == chat.history - 1
    assert other.records.get("1") == b"text"


def test_a_store_that_never_answers_counts_as_down(replica, monkeypatch):
    release = (home := replica()).link.hold("under", "")
    monkeypatch.setattr(deletions, "SILENT", 0)
    monkeypatch.setattr(deletions, "LONGEST_WAIT", 0)
    home.tier.start()
    wait_until(lambda: not home.tier.usage().is_up)
    home.sessions.delete_all()
    home.tier.close()
    release.set()


def test_a_full_store_is_still_read_and_a_kill_loses_no_upload(replica):
    def refuse(method, _):
        if method == "put":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    replica().say(first := Chat("a"))
    (home := replica()).link.before = refuse
    home.say(second := Chat("b"))
    assert not home.tier.usage().is_up
    assert home.say(first).cache_source == "shared"
    home.tier.sweep()
    replica(state=home.state).sync()
    for chat in first, second:
        assert replica().say(chat).cached_tokens == chat.history - 1


DAMAGE = {
    "missing": lambda file, other: file.unlink(),
    "half copied": lambda file, other: os.truncate(file, file.stat().st_size // 2),
    "a wrong bit": lambda file, other: file.write_bytes(flipped(file.read_bytes())),
    "another's bytes": lambda file, other: file.write_bytes(other.read_bytes()),
}


def flipped(data):
    return data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_damage_to_any_object_changes_no_reply_and_is_mended(damage, kind, replica, store):
    replica(kind).say(chat := Chat("a", system=32), 30)
    sound = {file: file.read_bytes() for file in files_in(store)}
    objects = [file for file, data in sound.items() if data]
    for file, other in zip(objects, objects[1:] + objects[:1], strict=True):
        DAMAGE[damage](file, other)
        replica(kind).say(longer := copy.deepcopy(chat))
        assert replica(kind).say(longer, sync=False).cached_tokens >= longer.history - 5
        for stored in files_in(store):
            stored.unlink()
        for stored, data in sound.items():
            stored.parent.mkdir(parents=True, exist_ok=True)
            stored.write_bytes(data)


@pytest.mark.parametrize(
    "fields",
    [
        {"tokens": "AAA="},
        {"tokens": base64.b64encode(b"\xff" * 4).decode()},
        {"tokens": 7},
        {"pieces": None},
        {"note": []},
        {"transcripts": {f"../key.{'a' * 16}": ""}},
        {"transcripts": {f"key.{'b' * 16}": ""}},
    ],
)
def test_a_manifest_is_checked_like_any_file_from_outside(fields):
    sound = Manifest(b"\1\0\0\0", [], SessionMetadata(), {f"key.{'a' * 16}": b"text"})
    assert Manifest.decode(sound.encode(), "a" * 16) == sound
    changed = json.loads(zlib.decompress(sound.encode())) | fields
    with pytest.raises(ValueError):  # noqa: PT011
        Manifest.decode(zlib.compress(json.dumps(changed).encode()), "a" * 16)


@pytest.mark.parametrize(
    ("place", "advice"), [("{}/not/mounted", "a folder that is mounted"), ("gs://b", "s3://BUCKET")]
)
def test_a_wrong_place_stops_the_start(place, advice, tmp_path):
    settings = Settings(state=tmp_path / "state", models=[], shared_store=place.format(tmp_path))
    with pytest.raises(StateError, match=advice):
        Engine(settings=settings)
