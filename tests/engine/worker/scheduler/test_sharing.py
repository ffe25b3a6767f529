"""A beginning that several sequences have is in memory once."""

import pytest

from keepwarm import Message, Request, gather
from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.sessions.format.names import parse
from keepwarm.engine.worker.scheduler.kv.sequences import WORTH_SHARING
from tests.engine.sessions.logits import TOLERANCE, distance, prose, user, with_logits
from tests.fake import SPECS, Rig, id_of, unbroken, words
from tests.standins import standin

SYSTEM = words(200, 0)


def ask_all(rig, count):
    points = {"branch_points": [len(SYSTEM), -1]}
    return [rig.ask(SYSTEM + words(10, n), 20, str(n), **points) for n in range(1, count + 1)]


def test_those_that_would_not_fit_apart_run_together(tmp_path):
    rig = Rig("dense", tmp_path, context=500, parallel=6)
    asked = ask_all(rig, 6)
    rig.drain()
    assert [one.reply for one in asked] == [unbroken("dense", a.prompt, 20) for a in asked]
    assert max(map(len, rig.runtime.steps)) == 6
    assert rig.tokens_decoded() < 200 + 6 * 30 + 32


@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_the_others_need_room_for_one_more_copy_while_it_is_restored(kind, tmp_path):
    rig = Rig(kind, tmp_path, context=700, parallel=6)
    asked = ask_all(rig, 6)
    rig.drain()
    assert [one.reply for one in asked] == [unbroken(kind, a.prompt, 20) for a in asked]
    assert max(map(len, rig.runtime.steps)) == 6


@pytest.mark.parametrize("kind", SPECS)
def test_questions_that_come_together_read_their_document_once(kind, tmp_path):
    rig, document = Rig(kind, tmp_path, context=4000, parallel=4), words(400, 9)
    # Questions often begin alike, so they part at slightly different tokens.
    asked = [rig.ask(document + [7] * (4 - n) + words(10, n), 4, str(n)) for n in range(4)]
    rig.drain()
    assert [one.reply for one in asked] == [unbroken(kind, a.prompt, 4) for a in asked]
    assert all(one.statistics.cached_tokens > 400 - WORTH_SHARING for one in asked[1:])
    inside = [path for path in rig.folder.glob("*.ckpt") if parse(path.name).position < 405]
    assert len(inside) == SPECS[kind].checkpoints


@pytest.mark.parametrize("kind", SPECS)
def test_a_stored_chat_does_not_wait_for_another_to_read_its_document(kind, tmp_path):
    rig, document = Rig(kind, tmp_path, context=4000, batch=72), words(900, 9)
    first = rig.chat(document + words(10, 1), 40, "1")
    rig.forget_memory()
    rig.ask(document + words(10, 2), 4, "2")
    before, again = rig.tokens_decoded(), rig.ask([*first.prompt, *first.reply, 7], 1, "1")
    while not again.statistics:
        rig.scheduler.turn()
    assert rig.tokens_decoded() - before < 200


def test_a_chat_in_memory_stays_whole_when_another_borrows_from_it(tmp_path):
    rig = Rig("dense", tmp_path)
    first = rig.chat(SYSTEM + words(10, 1), 4, "1")
    assert rig.chat(SYSTEM + words(10, 2), 4, "2").statistics.cache_source == "memory"
    again = rig.chat([*first.prompt, *first.reply, 7], 4, "1").statistics
    assert (again.cache_source, again.cached_tokens) == ("memory", 213)


@pytest.mark.parametrize("session", [None, "1"], ids=["uncached", "deleted"])
def test_nothing_is_borrowed_from_a_chat_that_is_not_kept(tmp_path, session):
    rig = Rig("dense", tmp_path, cap=0, context=1000)
    talker = rig.ask(SYSTEM, 100, session)
    rig.scheduler.submit(ClearMemory([id_of("1")]))
    while not talker.reply:
        rig.scheduler.turn()
    assert rig.chat([*SYSTEM, 7], 4, "2").statistics.cached_tokens == 0


@pytest.mark.parametrize("role", ["system", "user"])
def test_llama_cpp_gives_borrowers_the_logits_of_a_cold_read(start_engine, tiny, role):
    room = 1024 if tiny == standin("tiny-dense") else 1536
    engine = start_engine(tiny, defaults={"context": room, "parallel": 6})
    chats = [[Message("system", prose(500, 0)), user(10, seed)] for seed in range(1, 7)]
    if role == "user":
        chats = [[Message("user", f"{text.content} {own.content}")] for text, own in chats]
    talks = [
        engine.stream(with_logits(Request(messages=chat, max_tokens=40, ignore_eos=True)))
        for chat in chats
    ]
    replies = list(map(gather, talks))
    for chat, reply in zip(chats, replies, strict=True):
        cold = engine.generate(with_logits(Request(messages=chat, max_tokens=1, cache=False)))
        assert distance(reply, cold) < TOLERANCE
    assert sorted(reply.finished.statistics.cached_tokens for reply in replies)[1] >= 500
