"""A deletion reaches the store and every replica, and nobody puts the chat back."""

import copy
import random
import shutil
import threading
from unittest import mock

import pytest

from keepwarm import Engine, NotFoundError, Settings, StateError
from keepwarm.engine.sessions.shared import deletions
from keepwarm.engine.sessions.shared.tier import SharedTier
from tests.engine.sessions.shared.replica import Chat, files_in
from tests.fake import Rig, id_of, opening
from tests.remains import files_with
from tests.serving import wait_until

WAYS = {
    "one": lambda sessions: sessions.delete(id_of("a")),
    "a model's": lambda sessions: sessions.delete_of_model("fake"),
    "all": lambda sessions: sessions.delete_all(),
}


@pytest.fixture(params=WAYS)
def delete(request):
    return lambda replica: WAYS[request.param](replica.sessions)


def remains(store):
    return [file for file in files_in(store) if file.parent.name != "deleted"]


def test_it_reaches_one_that_was_off_from_one_that_never_had_the_chat(
    delete, replica, store, tmp_path
):
    running, off, chat = replica("hybrid"), replica("hybrid"), Chat("a", system=40)
    running.say(chat)
    running.records.put("resp", b"walrus", chat.id, "fake")
    running.sync()
    off.say(chat, sync=False)
    delete(replica("hybrid"))
    assert not remains(store)
    running.sync()
    (back := replica("hybrid", off.state)).sync()
    assert not back.link.written
    assert not files_with(tmp_path, chat.secret[:8], "walrus")


def test_the_same_chat_can_come_again_and_is_then_left_alone(delete, replica):
    first, late, chat = replica(), replica(), Chat("a")
    first.say(chat)
    late.say(chat)
    delete(first)
    assert first.say(chat).cache_source == "none"
    late.sync()
    assert late.labels() == []
    replica().tier.sweep()
    first.sync()
    assert first.labels() == ["a"]
    assert late.say(chat).cached_tokens == chat.history - 1


def test_an_upload_that_it_overtakes_is_removed(delete, replica, store):
    slow, chat = replica(), Chat("a", system=40)
    slow.say(chat, sync=False)
    release = slow.link.hold("put", "/turns/")
    (uploading := threading.Thread(target=slow.tier.upload)).start()
    wait_until(lambda: files_in(store, f"{chat.id}/"))
    delete(replica())
    slow.tier.talk()
    release.set()
    uploading.join()
    slow.tier.talk()
    assert not files_in(store, chat.id + "/")
    assert replica().say(chat).cached_tokens <= 44


def test_what_a_killed_replica_wrote_too_late_is_never_read_and_is_swept(delete, replica, store):
    unaware, chat = replica(), Chat("a")
    unaware.say(chat)
    delete(replica())
    unaware.say(chat, sync=False)
    unaware.tier.upload()
    assert remains(store)
    assert replica().say(chat, sync=False).cache_source == "none"
    replica().tier.sweep()
    assert not remains(store)


def test_a_fetch_that_it_overtakes_stores_nothing(delete, replica):
    replica().say(chat := Chat("a"), 60)
    release = (fresh := replica()).link.hold("get", "/rows/")
    asked = fresh.begin(chat.ask(10))
    wait_until(lambda: fresh.scheduler.turn() and fresh.link.requests["get"] > 1)
    delete(fresh)
    release.set()
    fresh.drain()
    chat.hear("dense", asked)
    assert not files_with(fresh.state, chat.secret[:8], chat.secret[-8:])


def test_one_made_while_the_store_is_down_outlives_a_restart(delete, replica, store):
    cut_off, other, chat = replica(), replica(), Chat("a")
    cut_off.say(chat)
    other.say(chat)
    cut_off.link.is_down = True
    delete(cut_off)
    assert cut_off.tier.usage().pending == 1
    replica(state=cut_off.state)
    other.sync()
    assert (remains(store), other.labels()) == ([], [])


def test_a_system_prompt_stays_until_its_last_user_goes(replica, store):
    home, chats = replica(), [Chat(name, system=60) for name in "ab"]
    for chat in chats:
        home.say(chat)
    home.sessions.delete(chats[0].id)
    assert not files_with(store, chats[0].secret[:8])
    assert replica().say(chats[1]).cached_tokens == chats[1].history - 1
    home.sessions.delete(chats[1].id)
    assert not remains(store)
    with pytest.raises(NotFoundError):
        home.sessions.delete(chats[1].id)


def test_anothers_deletion_costs_a_replica_nothing_of_its_own(replica, tmp_path):
    bystander, chat = replica(), Chat("b")
    bystander.say(chat)
    (home := replica()).say(Chat("a"))
    home.sessions.delete(id_of("a"))
    bystander.sync()
    assert bystander.say(chat).cache_source == "memory"

    Rig("dense", tmp_path / "phone").chat(opening(30, 1), session="c")
    with mock.patch("time.time", return_value=deletions.time.time() - 3600):
        replica().sessions.delete_all()
    assert replica(state=tmp_path / "phone").labels() == ["c"]


def test_a_tombstone_that_arrives_late_in_a_copied_folder_is_seen_by_a_sweep(replica):
    (home := replica()).say(Chat("a"))
    with mock.patch("time.time", return_value=deletions.time.time() - 3600):
        replica().sessions.delete(id_of("a"))
    home.tier.sweep()
    assert home.labels() == []


def chained(where, key, parent, session):
    chain = where.records.chain()
    assert where.records.get(parent, chain)
    where.records.put(key, f"walrus {key}".encode(), session, "fake", chain)
    where.sync()


def test_responses_go_with_any_session_that_they_have_text_from(replica, store, tmp_path):
    first, second, third = replica(), replica(), replica()
    first.say(Chat("a"))
    first.records.put("1", b"walrus 1", id_of("a"), "fake")
    first.records.put("other", b"kept", id_of("d"), "fake")
    first.sync()
    second.say(follower := Chat("b"))
    chained(second, "2", "1", follower.id)
    chained(third, "3", "2", "")
    assert replica().records.get("3") == b"walrus 3"

    under_way = third.records.chain()
    third.records.get("2", under_way)
    replica().sessions.delete(id_of("a"))
    assert not files_with(store, "walrus", follower.secret[:8])
    for each in first, second, third:
        each.sync()
    assert not files_with(tmp_path, "walrus", follower.secret[:8])
    with pytest.raises(StateError):
        third.records.put("4", b"walrus", "", "fake", under_way)
    assert replica().records.get("other") == b"kept"


@pytest.mark.parametrize("need", ["", "a fork", "a pin"])
def test_a_chains_earlier_session_goes_unless_any_replica_needs_it(need, replica, tmp_path):
    first, second, third = replica(), replica(), replica()
    first.say(began := Chat("c"))
    first.records.put("1", b"walrus 1", began.id, "fake")
    first.sync()
    chained(second, "2", "1", id_of("a"))
    if need == "a fork":
        chained(third, "3", "1", id_of("b"))
    elif need == "a pin":
        third.sessions.pin(began.id, True)
        third.sync()
    (second if need else replica()).sessions.delete(id_of("a"))
    for each in first, second, third:
        each.sync()
    assert not files_with(tmp_path, "walrus 2")
    assert bool(files_with(tmp_path, "walrus", began.secret[:8])) == bool(need)
    assert first.labels() == ["c"] * bool(need)


def test_one_that_comes_back_uploads_nothing_before_it_has_heard(delete, replica, store):
    cut_off, chat = replica(), Chat("a")
    cut_off.say(chat)
    cut_off.link.is_down = True
    cut_off.say(chat, sync=False)
    cut_off.records.put("resp", b"walrus", chat.id, "fake")
    cut_off.sync()
    delete(replica())
    cut_off.link.is_down, cut_off.link.written = False, []
    with mock.patch.object(SharedTier, "talk"):
        (restarted := replica(state=shutil.copytree(cut_off.state, store.parent / "copy"))).sync()
    cut_off.sync()
    assert cut_off.link.written + restarted.link.written == []


@pytest.mark.parametrize("way", ["one", "a model's", "all"])
def test_what_a_command_does_without_the_store_reaches_it_later(way, replica, store, tmp_path):
    home, other, chat = replica(), replica(), Chat("a")
    home.say(chat)
    home.records.put("resp", b"walrus", chat.id, "fake")
    home.sync()
    other.say(Chat("b"))
    with Engine(settings=Settings(state=home.state, models=[])) as engine:
        engine.pin_session(chat.id)
    replica(state=home.state)
    assert files_in(store, "pinned")
    with Engine(settings=Settings(state=home.state, models=[])) as engine:
        WAYS[way](engine._sessions)
    replica(state=home.state)
    other.sync()
    assert not files_with(tmp_path, chat.secret[:8], "walrus")
    assert other.labels() == ["b"]


def test_a_response_is_deleted_from_any_replica_and_a_wrong_id_leaves_nothing(replica, store):
    home, other = replica(), replica()
    assert not other.records.delete("1")
    assert not files_in(store)
    home.records.put("1", b"walrus", id_of("a"), "fake")
    home.sync()
    assert other.records.delete("1")
    home.sync()
    assert (home.records.get("1"), remains(store)) == (None, [])


def test_a_fleet_under_random_faults_answers_rightly_and_forgets(kind, replica, tmp_path, store):
    luck, chats, gone = random.Random(kind), {}, []
    fleet = [replica(kind) for _ in range(3)]
    for number in range(1, 50):
        where, event = fleet[at := luck.randrange(3)], luck.random()
        if event < 0.1 or not chats:
            chats[number] = Chat(f"{number:x}", luck.choice([0, 40]))
            where.say(chats[number], 30)
        elif event < 0.2:
            gone.append(chat := chats.pop(luck.choice([*chats])))
            with mock.patch.object(where.sessions, "find", return_value=(None, chat.id)):
                where.sessions.delete(chat.id)
        elif event < 0.3:
            where.link.is_down = not where.link.is_down
        elif event < 0.4:
            fleet[at] = replica(kind, where.state)
        elif event < 0.5 and (files := [file for file in remains(store) if file.stat().st_size]):
            data = (file := luck.choice(files)).read_bytes()
            file.write_bytes(data[: luck.randrange(len(data))])
        else:
            chat = luck.choice([*chats.values()])
            chat = copy.deepcopy(chat) if len(chat.tokens) > 300 else chat
            where.say(chat, luck.randint(2, 30), sync=luck.random() < 0.7)
    for where in fleet * 2:
        where.link.is_down = False
        where.sync()
    assert gone
    assert not files_with(tmp_path, *(chat.secret[:8] for chat in gone))
