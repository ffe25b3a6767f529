"""What one caller can learn of another's stored chat."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm import Media, Message, Request
from tests.companions import picture, seeing
from tests.engine.sessions.logits import assert_same_logits, prose, user
from tests.fake import SPECIAL, SPECS, Rig, opening, unbroken, words
from tests.standins import standin

STRANGER = {"is_owner": False}
SECRET_AT = 41  # between two multiples of 32


def told(statistics):
    return statistics.cached_tokens, statistics.cache_source, statistics.cache_reason


@pytest.mark.parametrize("kind", SPECS)
@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 1), st.booleans()), max_size=5))
def test_a_right_guess_and_a_wrong_one_cannot_be_told_apart(tmp_path_factory, kind, probes):
    """Not by storing it and asking again either, with or without a restart between."""
    known, guess = opening(SECRET_AT, 1), [7, 7, 7]

    def observed(secret):
        rig, seen = Rig(kind, state := tmp_path_factory.mktemp("state")), []
        rig.chat([*known, secret, 7, 7, *words(9, 2), SPECIAL], session="a")
        for length, count, restarts in probes:
            rig = Rig(kind, state) if restarts else rig
            before, prompt = rig.tokens_decoded(), [*known, *guess, 8, 8][: SECRET_AT + 1 + length]
            asked = rig.chat(prompt, count, session="b", asking=STRANGER)
            assert asked.reply == unbroken(kind, prompt, count)
            seen.append((told(asked.statistics), rig.tokens_decoded() - before))
        return seen

    assert observed(secret=7) == observed(secret=9)


@pytest.mark.parametrize("kind", ["dense", "window"])
@pytest.mark.parametrize(("same", "cached"), [(20, 4), (40, 32), (50, 46), (70, 64)])
def test_a_match_ends_after_a_message_or_a_block(tmp_path, kind, same, cached):
    stored = [*opening(45, 1), SPECIAL, *words(40, 2)]
    Rig(kind, tmp_path).chat(stored, session="a")
    prompt = [*stored[:same], 99, 99]
    assert Rig(kind, tmp_path).chat(prompt, asking=STRANGER).statistics.cached_tokens == cached
    assert Rig(kind, tmp_path).chat([*stored[:same], 98]).statistics.cached_tokens == same


@pytest.mark.parametrize("restarts", [False, True])
def test_going_on_costs_a_stranger_no_more_than_the_owner(start_engine, tiny, restarts, tmp_path):
    def cached(is_owner):
        state = tmp_path / str(is_owner)
        engine, chat, counts = start_engine(tiny, state=state), [user(50, 1)], []

        def ask(**fields):
            nonlocal engine
            engine = start_engine(tiny, state=state) if restarts else engine
            request = Request(messages=chat, max_tokens=5, is_owner=is_owner, **fields)
            reply = assert_same_logits(engine, request)
            counts.append(reply.finished.statistics.cached_tokens)
            return reply.message

        ask()
        chat += ask(), user(7, 2)
        chat.append(ask())
        ask(continue_final_message=True)
        return counts

    assert cached(is_owner=False) == cached(is_owner=True)


def test_a_locker_code_cannot_be_guessed_digit_by_digit(start_engine):
    engine, known = start_engine(standin("tiny-dense")), f"{prose(38, 1)} My locker code is "
    engine.generate(Request(messages=[Message("user", f"{known}4821.")], max_tokens=2))

    def guess(digits):
        request = Request(messages=[Message("user", known + digits)], max_tokens=1, is_owner=False)
        return told(engine.generate(request).finished.statistics)

    assert len({guess(digits) for digits in ("3", "4", "48", "49", "4821")}) == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_salts_share_nothing(start_engine, tiny, restarts):
    engine, request = start_engine(tiny), Request(messages=[user(80, 1)], max_tokens=3)

    def cached(salt):
        nonlocal engine
        engine = start_engine(tiny) if restarts else engine
        reply = assert_same_logits(engine, replace(request, cache_salt=salt))
        return reply.finished.statistics.cached_tokens

    assert [cached(salt) for salt in ("a", "b", None)] == [0, 0, 0]
    assert cached("a") > 80
    assert len(engine.sessions()) == 3


def test_salts_share_no_picture(start_engine):
    engine = start_engine(seeing("tiny-dense"))

    def encoded(salt, text):
        message = Message("user", text, media=[Media(picture(1), len(text))])
        request = Request(messages=[message], max_tokens=1, cache_salt=salt)
        statistics = engine.generate(request).finished.statistics
        engine.disk_usage()  # Embeddings that are not written yet could not be shared anyway.
        return statistics.encoded_tokens

    assert encoded("a", "Look.") == encoded("b", "Look.") == encoded(None, "Look.") > 0
    engine = start_engine(seeing("tiny-dense"))
    assert encoded("a", "See this.") == 0


def test_a_loose_chat_is_not_continued_under_another_salt(start_engine):
    engine, chat = start_engine(standin("tiny-dense"), defaults={"reuse": "loose"}), []

    def ask(messages, salt):
        return engine.generate(Request(messages=messages, max_tokens=3, cache_salt=salt))

    for turn in range(3):
        chat.append(user(40, turn))
        chat.append(ask(chat, "a").message)
    later = [*chat[2:], user(5, 9)]
    assert not ask(later, "b").started.warnings
    assert "earlier turns" in ask(later, "a").started.warnings[0]


def test_a_stranger_is_not_given_the_owners_dropped_turns(start_engine):
    engine, chat = start_engine(standin("tiny-dense"), defaults={"reuse": "loose"}), []
    for turn in range(3):
        chat.append(user(40, turn))
        chat.append(engine.generate(Request(messages=chat, max_tokens=3)).message)
    later = Request(messages=[*chat[2:], user(5, 9)], max_tokens=3, is_owner=False)
    assert engine.generate(later).started.prompt_tokens == engine.count_tokens(later)


@pytest.mark.parametrize("restarts", [False, True])
def test_other_tokens_for_the_same_text_tell_nothing_either(tmp_path, restarts):
    known = opening(SECRET_AT, 1)

    def observed(secret):
        rig = Rig("dense", state := tmp_path / str(secret))
        rig.chat([*known, secret, *words(9, 2)])
        rig = Rig("dense", state) if restarts else rig
        before = rig.tokens_decoded()
        asked = rig.chat([*known, 107, 199, 8], 1, as_text=True, asking=STRANGER)
        return told(asked.statistics), rig.tokens_decoded() - before

    assert observed(secret=7) == observed(secret=9)
