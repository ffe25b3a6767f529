"""A beginning that several sequences have is in memory once."""

from collections import Counter
from dataclasses import replace

import pytest

from keepwarm import Message, Request, gather
from keepwarm.engine.ipc.messages import ClearMemory
from keepwarm.engine.sessions.cache.disclosure import BLOCK
from keepwarm.engine.sessions.cache.restore import Restore
from keepwarm.engine.sessions.format.names import parse
from keepwarm.engine.worker.scheduler.kv.sequences import WORTH_SHARING
from keepwarm.engine.worker.scheduler.policy.admission import SHORT_REPLY
from tests.engine.sessions.logits import TOLERANCE, distance, prose, user, with_logits
from tests.engine.worker.scheduler.checks import assert_right, turns_until
from tests.fake import SPECS, Rig, id_of, words
from tests.standins import standin
from tests.workers import patched_workers

SYSTEM = words(200, 0)


def ask_all(rig, count):
    points = {"branch_points": [len(SYSTEM), -1]}
    return [rig.ask(SYSTEM + words(10, n), 20, str(n), **points) for n in range(1, count + 1)]


def test_those_that_would_not_fit_apart_run_together(tmp_path):
    rig = Rig("dense", tmp_path, context=500, parallel=6)
    asked = ask_all(rig, 6)
    rig.drain()
    assert_right("dense", asked)
    assert max(map(len, rig.runtime.steps)) == 6
    assert rig.tokens_decoded() < 200 + 6 * 30 + 32


@pytest.mark.parametrize("kind", ["window", "hybrid"])
def test_the_others_need_room_for_one_more_copy_while_it_is_restored(kind, tmp_path):
    rig = Rig(kind, tmp_path, context=700, parallel=6)
    asked = ask_all(rig, 6)
    rig.drain()
    assert_right(kind, asked)
    assert max(map(len, rig.runtime.steps)) == 6


def test_questions_that_come_together_read_their_document_once(kind, tmp_path):
    rig, document = Rig(kind, tmp_path, context=4000, parallel=4), words(400, 9)
    # Questions often begin alike, so they part at slightly different tokens.
    asked = [rig.ask(document + [7] * (4 - n) + words(10, n), 4, str(n)) for n in range(4)]
    rig.drain()
    assert_right(kind, asked)
    assert all(one.statistics.cached_tokens > 400 - WORTH_SHARING for one in asked[1:])
    inside = [path for path in rig.folder.glob("*.ckpt") if parse(path.name).position < 405]
    assert len(inside) == SPECS[kind].checkpoints


def test_more_questions_than_sequences_read_each_document_once(kind, tmp_path):
    rig = Rig(kind, tmp_path, context=8000, parallel=3)
    for number, seed in enumerate([8, 9, 8, 8, 8, 9]):
        rig.ask(words(20 * BLOCK, seed) + words(10, number), 1, str(number))
    rig.drain()
    assert rig.tokens_decoded() < 2 * 20 * BLOCK + 6 * (10 + BLOCK)


def test_a_stored_chat_does_not_wait_for_another_to_read_its_document(kind, tmp_path):
    rig, document = Rig(kind, tmp_path, context=4000, batch=72), words(900, 9)
    first = rig.chat(document + words(10, 1), 40, "1")
    rig.forget_memory()
    rig.ask(document + words(10, 2), 4, "2")
    before, again = rig.tokens_decoded(), rig.ask([*first.prompt, *first.reply, 7], 1, "1")
    turns_until(rig, lambda: again.statistics)
    assert rig.tokens_decoded() - before < 200


@pytest.fixture
def slow_restores(monkeypatch):
    """Each takes ten turns of the loop."""
    turns, advance = Counter(), Restore.advance

    def slowly(restore, *arguments):
        turns[restore] += 1
        return advance(restore, *arguments) if turns[restore] > 10 else "unfinished"

    monkeypatch.setattr(Restore, "advance", slowly)


def test_a_document_after_a_stored_system_prompt_is_read_once(kind, tmp_path, slow_restores):
    rig, points = Rig(kind, tmp_path, context=4000, parallel=4, batch=2048), [len(SYSTEM), -1]
    rig.chat(SYSTEM + words(100, 8), 1, "8", branch_points=points)
    rig.forget_memory()
    before, beginning = rig.tokens_decoded(), SYSTEM + words(400, 9)
    asked = [rig.ask(beginning + words(10, n), 1, str(n), branch_points=points) for n in range(4)]
    rig.drain()
    assert_right(kind, asked)
    assert rig.tokens_decoded() - before < 400 + 4 * (10 + BLOCK)


def test_nobody_waits_for_a_checkpoint_that_a_restore_will_pass(tmp_path, slow_restores):
    rig, document = Rig("hybrid", tmp_path, context=4000, batch=256), words(900, 9)
    first = rig.chat(document, 4, "1")
    rig.forget_memory()
    restored = rig.ask([*first.prompt, *first.reply, 7], 1, "1")
    other = rig.ask([*document[:150], 99], 1, "2")
    turns_until(rig, lambda: other.reply)
    assert not restored.reply


@pytest.mark.parametrize("read", [258, 387])  # The first is between a block's end and the branch.
def test_a_prefill_that_has_passed_the_shared_part_goes_on(kind, tmp_path, read):
    rig, document = Rig(kind, tmp_path, context=4000, batch=43), words(900, 9)
    first = rig.ask(document, 4, "1")
    turns_until(rig, lambda: rig.tokens_decoded() >= read)
    assert rig.tokens_decoded() == read
    second = rig.chat([*document[:260], 99], 4, "2")
    assert_right(kind, [first, second])


def test_a_prompt_that_another_begins_with_is_read_once(kind, tmp_path):
    rig, document = Rig(kind, tmp_path, context=4000), words(10 * BLOCK, 9)
    rig.ask(document + words(100, 1), 4, "1")
    assert rig.chat(document, 4, "2").statistics.cached_tokens >= 9 * BLOCK


def test_one_that_waits_for_its_beginning_keeps_its_place(kind, tmp_path):
    rig, document = Rig(kind, tmp_path, context=4000, parallel=2), words(900, 9)
    rig.ask(document + words(10, 1), 300, "1")
    second, third = rig.ask(document + words(10, 2), 4, "2"), rig.ask(words(700, 3), 300, "3")
    turns_until(rig, lambda: second.reply)
    assert not third.reply


@pytest.mark.parametrize(("length", "priority"), [(600, 1), (10, 0)], ids=["urgent", "short"])
def test_a_kept_sequence_holds_up_no_short_or_urgent_request(kind, tmp_path, length, priority):
    rig, document = Rig(kind, tmp_path, context=9000, parallel=3, batch=72), words(3000, 9)
    rig.ask(words(10, 4), 300, "4", asking={"priority": priority})
    rig.scheduler.turn()
    first, _ = (rig.ask(document + words(10, n), 1, str(n)) for n in (1, 2))
    other = rig.ask(words(length, 3), 1, "3")
    turns_until(rig, lambda: other.reply)
    assert not first.reply


def test_one_that_took_a_kept_sequence_gives_it_back(tmp_path):
    rig, document = Rig("dense", tmp_path, context=4000, parallel=2), words(900, 9)
    rig.ask(document + words(10, 1), 600, "1")
    second, third = rig.ask(document + words(10, 2), 4, "2"), rig.ask(words(10, 3), 600, "3")
    turns_until(rig, lambda: second.reply)
    assert len(third.reply) == SHORT_REPLY


def test_questions_that_branch_close_together_share_a_checkpoint(tmp_path):
    rig, document = Rig("hybrid", tmp_path, context=4000, parallel=4), words(900, 9)
    asked = [rig.ask(document[:cut] + [99] * 9, 1, str(cut)) for cut in (900, 330, 370, 410)]
    rig.drain()
    assert [one.statistics.cached_tokens for one in asked] == [0, 320, 320, 320]


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_owners_checkpoint_does_not_tell_how_much_of_a_guess_was_right(tmp_path, is_stored):
    def cached(right):
        rig, known = Rig("hybrid", tmp_path / str(right), context=4000), words(300, 9)
        guess, stranger = known + [7] * 200, {"is_owner": False}
        (rig.chat if is_stored else rig.ask)(guess, 1, "a", asking=stranger)
        rig.chat(known + [7] * right + [9] * 20, 1, "b")
        rig.forget_memory()
        return rig.chat([*guess[:310], 8], 1, "c", asking=stranger).statistics.cached_tokens

    assert {cached(right) for right in range(3)} == {9 * BLOCK}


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
    turns_until(rig, lambda: talker.reply)
    assert rig.chat([*SYSTEM, 7], 4, "2").statistics.cached_tokens == 0


def test_llama_cpp_gives_borrowers_the_logits_of_a_cold_read(start_engine, tiny):
    room = 1024 if tiny == standin("tiny-dense") else 1536
    engine = start_engine(tiny, defaults={"context": room, "parallel": 6})
    chats = [[Message("system", prose(500, 0)), user(10, seed)] for seed in range(1, 7)]
    talks = [
        engine.stream(with_logits(Request(messages=chat, max_tokens=40, ignore_eos=True)))
        for chat in chats
    ]
    replies = list(map(gather, talks))
    for chat, reply in zip(chats, replies, strict=True):
        cold = engine.generate(with_logits(Request(messages=chat, max_tokens=1, cache=False)))
        assert distance(reply, cold) < TOLERANCE
    assert sorted(reply.finished.statistics.cached_tokens for reply in replies)[1] >= 500


# A tiny model could have read the first prompt before the second arrives.
FOUR_AT_ONCE = """
from keepwarm.engine.worker.scheduler.loop import Scheduler

admit = Scheduler._admit

def when_all_have_come(scheduler, is_quiet):
    if len(scheduler._life.jobs) == 4:
        Scheduler._admit = admit

Scheduler._admit = when_all_have_come
"""


def test_llama_cpp_reads_the_document_of_four_questions_once(start_engine, tiny):
    engine = start_engine(tiny, defaults={"context": 4096, "parallel": 4})
    chats = [[Message("user", f"{prose(500, 0)} {prose(10, seed)}")] for seed in range(1, 5)]
    requests = [with_logits(Request(messages=chat, max_tokens=1)) for chat in chats]
    with patched_workers(FOUR_AT_ONCE):
        replies = list(map(gather, [*map(engine.stream, requests)]))
    for request, reply in zip(requests, replies, strict=True):
        assert distance(reply, engine.generate(replace(request, cache=False))) < TOLERANCE
    assert sorted(reply.finished.statistics.cached_tokens for reply in replies)[1] > 500 - BLOCK
