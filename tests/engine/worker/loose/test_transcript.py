from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm import Media, Message, Request, Tool
from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.worker.loose import clocks
from keepwarm.engine.worker.loose.overlap import best_of, continued, overlap_of, supersedes
from keepwarm.engine.worker.loose.transcript import Transcript
from keepwarm.engine.worker.loose.transcripts import decode, encode


def chat(turns, topic="tides"):
    roles = ["user", "assistant"] * turns
    return [Message(r, f"{n}: {'about ' * 20}{topic}") for n, r in enumerate(roles[:-1])]


def sent(messages, system="Be kind.", **fields):
    request = Request(messages=[Message("system", system), *messages], **fields)
    return Transcript.of(request, Tag("0" * 16, ""), "")


def given_to_model(request, *earlier):
    overlaps = (overlap_of(each, request) for each in earlier if each.setting == request.setting)
    best = best_of(list(filter(None, overlaps)))
    return continued(best, request).for_keeping() if best else request


def said(transcript):
    return transcript.messages()[1:]


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=12))
def test_however_a_window_slides_the_model_gets_the_whole_chat(moves):
    transcript, turns, start = sent(chat(3)), 3, 0
    for dropped, is_regenerated in moves:
        turns += not is_regenerated
        start = min(start + dropped, 2 * turns - 5)
        transcript = given_to_model(sent(chat(turns)[start:]), transcript)
        assert said(transcript) == chat(turns)
        assert decode(encode(transcript)).messages() == [
            replace(m, tool_calls=[], media=[]) for m in transcript.messages()
        ]


@given(st.integers(0, 4), st.integers(0, 8), st.sampled_from(["edit", "delete", "cut"]))
def test_the_model_gets_every_message_as_it_is_now_and_none_from_between(slid, at, change):
    earlier = given_to_model(sent(chat(6)[2:]), sent(chat(5)))
    window = chat(7)[2 + slid :]
    at = min(at, len(window) - 1)
    others = {"edit": [Message(window[at].role, "New.")], "delete": [], "cut": []}[change]
    window = window[:at] + others + (window[at + 1 :] if change != "cut" else [])
    given = said(given_to_model(sent(window or chat(1)), earlier))
    window = window or chat(1)
    assert given[-len(window) :] == window
    assert given[: -len(window)] in (
        [],
        chat(7)[: chat(7).index(window[0])] if window[0] in chat(7) else [],
    )


def test_a_reminder_that_moves_and_text_added_to_the_last_question_do_no_harm():
    note = Message("system", "Stay in character.")
    earlier = sent([*chat(5)[:-1], Message("user", "Some passages. Why?"), note])
    assert said(given_to_model(sent([*chat(6)[2:], note]), earlier)) == [*chat(6), note]


def test_nothing_passes_between_chats_that_only_resemble_each_other():
    secret, greeting = chat(2, "secrets")[:2], [Message("user", "Hi"), Message("assistant", "Hi!")]
    examples, question = chat(3)[:4], [Message("user", "Well?")]
    for common in greeting, examples:
        other = sent([*secret, *common, Message("user", "And?")])
        assert said(given_to_model(sent(common + question), other)) == common + question
    stock = [*greeting, *question, Message("assistant", "Yes."), *question]
    assert said(given_to_model(sent(stock), sent(secret + stock[:3]))) == stock

    other, window = sent(secret + chat(3)), chat(4)
    assert said(given_to_model(sent(window), other)) == secret + window
    assert said(given_to_model(sent(window), other, sent(chat(3)))) == window
    assert said(given_to_model(sent(window), other, sent(greeting + chat(3)))) == window
    for different in {"label": "b"}, {"user": "b"}, {"tools": [Tool("t")]}, {"system": "Be rude."}:
        assert said(given_to_model(sent(window, **different), other)) == window


def test_a_new_chat_does_not_get_anothers_dates():
    hello, examples = [Message("user", "Hi")], chat(4)[:-1]
    for theirs, ours in (hello, hello), (examples + hello,) * 2, (examples + hello, chat(5)):
        other = sent(theirs, "Born 1990-01-01.")
        assert given_to_model(sent(ours, "Born 2001-02-03."), other).is_as_sent
    twins = [sent(hello, f"Come at {time}.") for time in ("9:30", "11:00")]
    assert given_to_model(sent(hello + chat(2)[1:], "Come at 14:45."), *twins).is_as_sent


def grown(turns, window):
    transcript = sent(chat(1))
    for turn in range(2, turns + 1):
        transcript = given_to_model(sent(chat(turn)[-window:]), transcript)
    return transcript


@pytest.mark.parametrize(
    ("start", "kept", "added"),
    [(7, 14, ["user"]), (5, 14, ["user"]), (4, 12, ["user"]), (8, 13, ["assistant", "user"])],
    ids=["a longer question", "a shorter one", "an exchange deleted", "a reply edited"],
)
def test_an_edit_may_move_the_window(start, kept, added):
    whole = [*chat(8)[:kept], *(Message(role, "New.") for role in added)]
    assert said(given_to_model(sent(whole[start:]), grown(8, window=9))) == whole


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_client_may_end_each_request_with_a_message_of_its_own(role):
    last, transcript = Message(role, "Stay in character."), sent(chat(1))
    for turn in range(2, 9):
        transcript = given_to_model(sent([*chat(turn)[-9:], last]), transcript)
    assert said(transcript) == [*chat(8), last]


def test_retrieved_text_in_the_last_question_needs_no_long_window():
    *before, last = chat(3)
    earlier = sent([*before, replace(last, content=f"Passages. {last.content}")])
    assert said(given_to_model(sent(chat(4)[2:]), earlier)) == chat(4)


def test_an_outdated_transcript_does_not_bring_back_an_edited_message():
    edited = [chat(1)[0], Message("assistant", "New."), *chat(6)[2:]]
    request = sent([*edited[2:-1], Message("user", "Else?")])
    assert said(given_to_model(request, sent(chat(5)), sent(edited))) == said(request)


def test_a_greeting_that_comes_again_is_no_evidence():
    opening = [Message("assistant", "Welcome. " * 20), Message("user", "When do you open?")]
    other = sent([opening[0], *chat(2, "secrets"), *opening])
    assert said(given_to_model(sent(opening), other)) == opening


def test_an_edit_at_the_windows_edge_retires_the_transcript():
    earlier, request = grown(4, window=7), sent([Message("user", "New."), *chat(5)[3:]])
    assert given_to_model(request, earlier).is_as_sent
    assert supersedes(request, earlier)
    assert not supersedes(sent(chat(3)), earlier)


def test_a_turn_with_an_image_is_never_given_without_it():
    first, *rest = chat(5)
    earlier = sent([replace(first, media=[Media(b"picture")]), *rest]).for_keeping()
    assert said(given_to_model(sent(chat(6)[2:]), earlier)) == chat(6)[2:]


def test_each_new_time_is_told_once_and_outlasts_a_cut():
    transcript = sent(chat(1), "Be kind. It is 9:00 now. Be brief.")
    for turn, time in enumerate(["9:00", "9:05", "9:05", "9:00", "9:00"], 2):
        request = sent(
            chat(turn)[2 * (turn > 4) * (turn - 4) :], f"Be kind. It is {time} now. Be brief."
        )
        transcript = given_to_model(request, transcript)
    notes = [turn.note for turn in transcript.turns[::2]]
    assert notes == ["", "", "[Update: It is 9:05 now.]\n", "", "[Update: It is 9:00 now.]\n", ""]
    assert "9:00" in replace(transcript, hidden=10).without_first(10).turns[-1].note


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Today's date: Tue Dec 29 2026", "Today's date: Wed Dec 30 2026"),
        ("Now: 2026-12-29T23:59:01.250Z", "Now: 2027-01-01T00:00:59.1Z"),
        (
            "It is Tuesday, December 29th, 2026 11:59 PM.",
            "It is Friday, January 1st, 2027 9:00 AM.",
        ),
        ("12/29/2026, 4:05:06 pm", "1/2/2027, 10:05:06 am"),
        ("Date: 29 Dec. 2026", "Date: 3 May 2027"),
        ("29.12.2026", "1.1.2027"),
        ("Wed Dec  9 at 5 PM", "Thu Dec 10 at 11 AM"),
        ("29-Dec-2026, in December 2026", "1-Jan-2027, in January 2027"),
    ],
)
def test_clocks_as_clients_write_them(then, now):
    then, now = ([Message("system", f"Rules.\n{line}\nMore.")] for line in (then, now))
    assert clocks.skeleton(then) == clocks.skeleton(now)
    found = clocks.readings(now)
    assert clocks.note_of(found, range(len(found))) == f"[Update: {now[0].content[7:-6]}]\n"


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Use 100 words.", "Use 50 words."),
        ("In French.", "In German."),
        ("At 10.0.0.12:30.", "At 10.0.0.12:31."),
        ("PIN 4821-07-13", "PIN 4821-07-14"),
    ],
)
def test_any_other_change_to_the_instructions_is_an_edit(then, now):
    assert sent(chat(1), then).setting != sent(chat(1), now).setting
