"""The real llama.cpp, SeaweedFS and HAProxy."""

import os
from dataclasses import replace
from unittest import mock

import pytest

from bench.fleet import parts
from bench.fleet.churn import churn
from keepwarm import Media, Message, Request, StateError
from keepwarm.engine.sessions.shared.link import open_objects
from tests.companions import picture, seeing
from tests.engine.sessions.logits import assert_same_logits, prose, user
from tests.engine.sessions.shared.replica import Chat, Replica, files_in
from tests.remains import SECRET, files_with, traces_of_secret
from tests.serving import wait_until
from tests.standins import standin


def require(name):
    if not parts.program(name):
        pytest.skip(f"{name} is not installed, and `make fleet-parts` cannot install it here")


@pytest.fixture(scope="module")
def bucket():
    require("weed")
    with parts.seaweedfs():
        yield f"s3://{parts.BUCKET}"


@pytest.mark.parametrize("name", ["tiny-swa", "tiny-hybrid"])
def test_a_chat_with_an_image_moves_under_its_salt_and_is_deleted(
    name, start_engine, tmp_path, store
):
    def start(state):
        return start_engine(seeing(name), state=tmp_path / state, shared_store=str(store))

    system, question = Message("system", prose(80, 1)), Message("user", SECRET)
    chat = [system, replace(question, media=[Media(picture(1))])]
    request = Request(messages=chat, max_tokens=6, cache_salt="ours")
    chat += start("desktop").generate(request).message, user(3, 1)

    phone = start("phone")
    others = phone.generate(replace(request, messages=chat[:2], cache_salt="theirs", max_tokens=0))
    assert others.finished.statistics.cached_tokens < 8
    counts = assert_same_logits(phone, request).finished.statistics
    assert (counts.cache_source, counts.encoded_tokens) == ("shared", 0)
    assert counts.prompt_tokens - counts.cached_tokens < 45
    new = phone.generate(replace(request, messages=[system, user(5, 2)])).finished.statistics
    assert new.cached_tokens > 80

    traces = traces_of_secret(phone)
    assert files_with(store, *traces)
    phone.delete_sessions()
    assert [file.parent.name for file in files_in(store)] == ["deleted"]
    desktop = start("desktop")
    wait_until(lambda: not files_with(tmp_path, *traces))
    assert not desktop.sessions()


def test_a_loose_chat_keeps_the_turns_that_its_client_has_dropped(start_engine, tmp_path, store):
    def say(state, messages):
        engine = start_engine(
            standin("tiny-dense"), state=tmp_path / state, shared_store=str(store)
        )
        for _ in range(3 if state == "desktop" else 1):
            messages.append(user(60, len(chat)))
            reply = engine.generate(Request(messages=messages, max_tokens=6, reuse="loose"))
            messages.append(reply.message)
        return reply.finished.statistics

    before = say("desktop", chat := [])
    after = say("phone", chat[2:])
    assert (after.cache_source, after.session) == ("shared", before.session)
    assert after.cached_tokens > before.prompt_tokens


def test_a_bucket_lists_pages_and_deletes(bucket, tmp_path):
    objects, chat = open_objects(f"{bucket}/with space/"), Chat("a", system=40)
    Replica("hybrid", tmp_path / "one", objects).say(chat)
    other = Replica("hybrid", tmp_path / "two", objects)
    assert other.say(chat).cache_source == "shared"
    other.sessions.delete(chat.id)
    (tombstone,) = objects.under("")
    assert list(objects.under("deleted/", after="deleted/0")) == [tombstone]
    assert not list(objects.under("deleted/", after="deleted/9"))
    objects.put("long", [b"12", b"34"])
    assert [objects.get(key, 3) for key in ("long", "absent")] == [b"123", None]


@pytest.mark.parametrize(
    ("suffix", "variables", "cause"),
    [
        ("-missing", {}, "NoSuchBucket"),
        ("", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        ("", {"AWS_ACCESS_KEY_ID": "wrong"}, "InvalidAccessKeyId"),
        ("", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "locate credentials"),
        ("", {"AWS_PROFILE": "absent"}, "could not be found"),
        ("!", {}, "Invalid bucket name"),
    ],
)
def test_wrong_keys_or_a_missing_bucket_stop_the_start(suffix, variables, cause, bucket):
    with mock.patch.dict(os.environ, variables), pytest.raises(StateError, match=cause):
        open_objects(bucket + suffix).check()


def test_a_bucket_that_is_down_does_not_stop_the_start(start_engine):
    with parts.as_client_of(f"http://{parts.HOST}:{parts.free_ports(1)[0]}"):
        engine = start_engine(shared_store="s3://keepwarm")
        wait_until(lambda: not engine.shared_usage().is_up)


def test_chats_behind_the_router_outlive_a_replica(bucket):
    require("haproxy")
    outcome = churn(standin("tiny-dense"), f"{bucket}/churn", count=6, rounds=3, size=2)
    assert (outcome.turns, outcome.wrong) == (18, 0)
    assert outcome.sources["shared"]
