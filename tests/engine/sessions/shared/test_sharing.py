"""A chat goes on wherever its next request lands."""

import copy
import os
import time

import pytest

from keepwarm import NotFoundError
from keepwarm.engine.sessions.cache.disclosure import BLOCK
from tests.engine.sessions.shared.replica import Chat, files_in
from tests.fake import SPECIAL, Rig, bytes_in

REPLY = 5  # tokens that a model with checkpoints computes again


def test_a_chat_goes_back_and_forth_and_each_object_is_written_once(kind, replica):
    one, other, chat = replica(kind), replica(kind), Chat("a", system=40)
    assert one.say(chat).cache_source == "none"
    for where in other, one, other, replica(kind):
        counts = where.say(chat)
        assert counts.cache_source == "shared"
        assert counts.cached_tokens >= chat.history - REPLY
    written = one.link.written + other.link.written
    assert len(written) == len(set(written))


def test_each_row_is_stored_once_though_chats_share_a_system_prompt(replica, store):
    chats = [Chat(name, system=100) for name in "abc"]
    for chat in chats * 2:
        replica().say(chat)
    ranges = [file.name.split("-")[:2] for file in files_in(store, "rows/")]
    opening = chats[0].tokens.index(202)
    assert sum(int(end) - int(start) for start, end in ranges) == opening + sum(
        len(chat.tokens) - 1 - opening for chat in chats
    )


def test_a_new_chat_gets_the_system_prompt_of_another(kind, replica):
    replica(kind).say(Chat("a", system=100))
    counts = replica(kind).say(Chat("b", system=100))
    assert (counts.cache_source, counts.cached_tokens) == ("shared", 104)


def test_a_chat_that_stays_reads_nothing_and_a_lookup_ignores_the_stores_size(replica):
    home, chat = replica(), Chat("a")
    home.say(chat)
    home.link.requests.clear()
    assert home.say(chat, sync=False).cache_source == "memory"
    assert not home.link.requests
    home.sync()

    def requests():
        (fresh := replica()).link.requests.clear()
        fresh.say(copy.deepcopy(chat), sync=False)
        return fresh.link.requests

    alone = requests()
    for number in range(16, 24):
        home.say(Chat(f"{number:x}"))
    assert requests() == alone
    assert alone["under"] == 2


def test_what_the_cap_evicted_here_comes_back_from_the_store(replica):
    small, chat = replica(cap=160_000, parallel=1), Chat("a")
    small.say(chat, 200)
    small.say(Chat("b"), 200)
    assert small.sessions.describe(chat.id).tokens < 150
    counts = small.say(chat)
    assert (counts.cache_source, counts.cached_tokens) == ("shared", chat.history - 1)


def test_branches_of_one_session_are_told_apart(kind, replica):
    home, chat = replica(kind), Chat("a")
    home.say(chat)
    branches = [copy.deepcopy(chat) for _ in range(3)]
    for number, branch in enumerate(branches):
        branch.seed += number
        home.say(branch, 60)
    for branch in branches:
        assert replica(kind).say(branch).cached_tokens >= branch.history - REPLY


def test_a_reply_that_tokenises_differently_keeps_its_rows(replica):
    chat = Chat("a")
    replica().say(chat)
    sampled = copy.deepcopy(chat).ask(20)
    chat.tokens[-3:-2] = [100 + chat.tokens[-3], 199]
    asked = (other := replica()).begin(chat.ask(20))
    other.drain()
    sampled.hear("dense", asked)
    assert other.tokens_decoded() == 1 + 20 + 3


def test_an_empty_thinking_block_that_the_template_has_dropped_keeps_its_rows(replica):
    chat, block = Chat("a"), [SPECIAL + 3, SPECIAL + 4]
    chat.tokens += block
    replica().say(chat)
    sampled = copy.deepcopy(chat).ask(20)
    chat.tokens = [token for token in chat.tokens if token not in block]
    asked = (other := replica()).begin(chat.ask(20), filler=block)
    other.drain()
    sampled.hear("dense", asked)
    assert other.tokens_decoded() == 1 + 20 + 3


def test_a_caller_without_the_key_cannot_see_how_far_a_guess_matches(replica):
    replica().say(chat := Chat("a"), 80)
    for right in 40, 50:
        guess = Chat("a").ask(80)
        assert guess.tokens == chat.tokens[:85]
        guess.tokens[right:] = [(token + 1) % 50 for token in guess.tokens[right:]]
        asked = (fresh := replica()).begin(guess, is_owner=False)
        fresh.drain()
        assert asked.statistics.cached_tokens == BLOCK


def test_old_checkpoints_are_thinned_in_the_store_too(replica, store):
    replicas, chat = [replica("hybrid"), replica("hybrid")], Chat("a")
    for turn in range(24):
        replicas[turn % 2].say(chat, 4)
    ranges = [file.name.split("-")[:2] for file in files_in(store, "rows/")]
    assert 6 < sum(start == end for start, end in ranges) < 18


def test_what_was_here_before_there_was_a_store_goes_up_with_its_pin(replica, tmp_path, store):
    alone, chat = Rig("dense", tmp_path / "old"), Chat("a").ask(50)
    chat.hear("dense", alone.chat(chat.tokens, session="a"))
    alone.sessions.pin(chat.id, True)
    replica(state=tmp_path / "old").sync()
    assert files_in(store, "pinned")
    assert replica().say(chat).cached_tokens == chat.history - 1


def age(store, chat, seconds):
    for file in files_in(store, chat.id):
        os.utime(file, (time.time() - seconds,) * 2)


def sessions_in(store):
    return [folder.name[-1] for folder in sorted((store / "v1/sessions").iterdir())]


def test_any_replica_applies_the_cap_and_the_expiry_and_pins_hold(replica, store):
    home, chats = replica(), [Chat(name, system=60) for name in "abcd"]
    for place, chat in enumerate(chats):
        home.say(chat, 100)
        age(store, chat, 1000 * (len(chats) - place))
    (other := replica()).sessions.pin(chats[0].id, True)
    other.sync()
    with pytest.raises(NotFoundError):
        other.sessions.pin("f" * 16, True)

    size = sum(file.stat().st_size for file in files_in(store))
    replica(most=size).tier.sweep()
    assert sessions_in(store) == list("abcd")
    replica(most=size - 1).tier.sweep()
    assert sessions_in(store) == list("acd")
    replica(expire_after=1500).tier.sweep()
    assert sessions_in(store) == list("ad")
    replica(most=0).tier.sweep()
    assert sessions_in(store) == list("a")
    assert replica().say(chats[0]).cached_tokens == chats[0].history - 1

    other.sessions.pin(chats[0].id, False)
    other.sync()
    replica(most=0).tier.sweep()
    assert not files_in(store)
    assert bytes_in(home.folder)  # An eviction is no deletion.
    home.sync()
    assert home.labels() == list("abcd")
