"""What a loose chat is given of the text that its client has dropped."""

import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm import Media, Message, Tool
from tests.engine.worker.transcripts.rig import Server, chat


def after(*earlier, **fields):
    """A server that has had each of these as the first request of a chat."""
    server = Server(reuse="loose")
    for messages in earlier:
        own = Server(reuse="loose")
        own.ask(messages, **fields)
        server.chats.transcripts._recent |= own.chats.transcripts._recent
    return server


def grown(turns, window):
    server = after()
    for turn in range(1, turns + 1):
        server.ask(chat(turn)[-window:])
    return server


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=12))
def test_however_a_window_slides_the_model_gets_the_whole_chat(tmp_path, moves):
    shutil.rmtree(tmp_path / "transcripts", ignore_errors=True)
    server, turns, start = Server(tmp_path, reuse="loose"), 3, 0
    server.ask(chat(3))
    for dropped, is_regenerated in moves:
        turns += not is_regenerated
        start = min(start + dropped, 2 * turns - 5)
        server.restart()
        assert server.ask(chat(turns)[start:]).said == chat(turns)


@given(st.integers(0, 4), st.integers(0, 8), st.sampled_from(["edit", "delete", "cut"]))
def test_the_model_gets_every_message_as_it_is_now_and_none_from_between(slid, at, change):
    server = after(chat(5))
    server.ask(chat(6)[2:])
    window = chat(7)[2 + slid :]
    at = min(at, len(window) - 1)
    others = {"edit": [Message(window[at].role, "New.")], "delete": [], "cut": []}[change]
    window = window[:at] + others + (window[at + 1 :] if change != "cut" else []) or chat(1)
    given = server.ask(window).said
    assert given[-len(window) :] == window
    assert given[: -len(window)] in (
        [],
        chat(7)[: chat(7).index(window[0])] if window[0] in chat(7) else [],
    )


ACTIONS = st.sampled_from(["say", "say", "say", "edit", "edit and cut", "delete"])


@settings(max_examples=150)
@given(
    st.sampled_from([5, 7, 9]),
    st.integers(0, 5),
    st.lists(st.tuples(ACTIONS, st.integers(0, 8)), min_size=8, max_size=14),
)
def test_what_was_changed_in_the_window_never_comes_back(window, unseen, steps):
    server, numbers = after(), count()

    def written(*roles):
        return [Message(role, f"{next(numbers)} {'word ' * 20}") for role in roles]

    history = written("user", *["assistant", "user"] * unseen)
    for action, place in steps:
        said = server.ask(history[-window:]).said
        assert said == history[-len(said) :]

        at = len(history) - 1 - place % min(window, len(history))
        if action == "say":
            history += written("assistant", "user")
        elif action == "delete" and max(0, len(history) - window) < at < len(history) - 2:
            del history[at : at + 2]
        else:
            history[at : at + 1] = written(history[at].role)
            if action == "edit and cut" and history[at].role == "user":
                del history[at + 1 :]


def test_a_system_message_that_moves_and_text_added_to_the_last_question_do_no_harm():
    note = Message("system", "Stay in character.")
    server = after([*chat(5)[:-1], Message("user", "Some passages. Why?"), note])
    assert server.ask([*chat(6)[2:], note]).said == [*chat(6), note]


def test_nothing_passes_between_chats_that_only_resemble_each_other():
    secret, greeting = chat(2, "secrets")[:2], [Message("user", "Hi"), Message("assistant", "Hi!")]
    examples, question = chat(3)[:4], [Message("user", "Well?")]
    for common in greeting, examples:
        other = [*secret, *common, Message("user", "And?")]
        assert after(other).ask(common + question).said == common + question
    stock = [*greeting, *question, Message("assistant", "Yes."), *question]
    assert after(secret + stock[:3]).ask(stock).said == stock

    other, window = secret + chat(3), chat(4)
    assert after(other).ask(window).said == secret + window
    assert after(other, chat(3)).ask(window).said == window
    assert after(other, greeting + chat(3)).ask(window).said == window
    for different in [
        *({name: "b"} for name in ("label", "user", "cache_salt", "system")),
        *({"tools": [Tool("t")]}, {"is_owner": False}, {"reuse": "auto"}),
    ]:
        assert after(other).ask(window, **different).said == window


def test_a_new_chat_does_not_get_anothers_dates():
    hello, examples = [Message("user", "Hi")], chat(4)[:-1]
    for theirs, ours in (hello, hello), (examples + hello,) * 2, (examples + hello, chat(5)):
        server = after(theirs, system="Born 1990-01-01.")
        assert "1990" not in server.ask(ours, "Born 2001-02-03.").text
    server = after()
    for time in "9:30", "11:00":
        server.ask(hello, f"Come at {time}.")
    assert not server.ask(hello + chat(2)[1:], "Come at 14:45.").notes


@pytest.mark.parametrize(
    ("start", "kept", "added"),
    [(7, 14, ["user"]), (5, 14, ["user"]), (4, 12, ["user"]), (8, 13, ["assistant", "user"])],
    ids=["a longer question", "a shorter one", "an exchange deleted", "a reply edited"],
)
def test_an_edit_may_move_the_window(start, kept, added):
    whole = [*chat(8)[:kept], *(Message(role, "New.") for role in added)]
    assert grown(8, window=9).ask(whole[start:]).said == whole


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_client_may_end_each_request_with_a_message_of_its_own(role):
    last, server = Message(role, "Stay in character."), after(chat(1))
    for turn in range(2, 9):
        said = server.ask([*chat(turn)[-9:], last]).said
    assert said == [*chat(8), last]


def test_retrieved_text_in_the_last_question_needs_no_long_window():
    *before, last = chat(3)
    server = after([*before, replace(last, content=f"Passages. {last.content}")])
    assert server.ask(chat(4)[2:]).said == chat(4)


def test_an_outdated_transcript_does_not_bring_back_an_edited_message():
    edited = [chat(1)[0], Message("assistant", "New."), *chat(6)[2:]]
    request = [*edited[2:-1], Message("user", "Else?")]
    assert after(chat(5), edited).ask(request).said == request


def test_a_greeting_that_comes_again_is_no_evidence():
    opening = [Message("assistant", "Welcome. " * 20), Message("user", "When do you open?")]
    assert after([opening[0], *chat(2, "secrets"), *opening]).ask(opening).said == opening


def test_an_edit_at_the_windows_edge_retires_the_transcript():
    server, request = grown(4, window=7), [Message("user", "New."), *chat(5)[3:]]
    assert server.ask(request).said == request
    assert chat(5)[2] not in server.ask(chat(6)[4:]).said


def test_a_turn_with_an_image_is_never_given_without_it():
    first, *rest = chat(5)
    server = after([replace(first, media=[Media(b"picture")]), *rest])
    assert server.ask(chat(6)[2:]).said == chat(6)[2:]


def test_each_new_time_is_told_once():
    server = after(chat(1), system="Be kind. It is 9:00 now. Be brief.")
    for turn, time in enumerate(["9:00", "9:05", "9:05", "9:00", "9:00"], 2):
        window = chat(turn)[2 * (turn > 4) * (turn - 4) :]
        given = server.ask(window, f"Be kind. It is {time} now. Be brief.")
    assert given.notes == {6: "[Update: It is 9:05 now.]\n", 10: "[Update: It is 9:00 now.]\n"}


def reminded(messages, *places):
    text = "\n<system-reminder>\nOnly plan. Change no file.\n</system-reminder>"
    return [replace(m, content=m.content + text * (n in places)) for n, m in enumerate(messages)]


def test_a_removed_reminder_is_kept_and_withdrawn():
    server = after(chat(1))
    server.ask(reminded(chat(2), 2))
    moved_on = server.ask(reminded(chat(3), 4))
    assert moved_on.said == reminded(chat(3), 2, 4), "and it still holds"
    note = 'The earlier reminder that begins "Only plan. Change no file." is withdrawn.'
    for turn in 4, 5:
        given = server.ask(chat(turn))
        assert given.said[:6] == reminded(chat(4), 2, 4)[:6]
        assert list(given.notes) == [8]
        assert note in given.notes[8]
    assert "applies again" in server.ask(reminded(chat(6), 10)).notes[12]


def test_without_loose_a_removed_reminder_is_gone():
    server = Server()
    server.ask(chat(1))
    server.ask(reminded(chat(2), 2))
    given = server.ask(chat(3))
    assert given.said == chat(3)
    assert given.change == (
        "a reminder in message 4 was removed, so reuse = loose would have kept the cache"
    )


def test_a_transcript_of_the_first_release_goes_on(tmp_path):
    shutil.copytree(Path(__file__).with_name("samples"), tmp_path / "transcripts")
    server = Server(tmp_path, reuse="loose", tools=[Tool("look", "Looks.")])
    given = server.ask(chat(5)[-5:], "It is 9:01.")
    assert given.request.messages[:3] == [Message("system", "It is 9:01."), *chat(2)[:2]]
    times = {4: "9:02", 6: "9:03", 8: "9:04", 10: "9:01"}
    assert given.notes == {n: f"[Update: It is {time}.]\n" for n, time in times.items()}
    assert given.session == "0" * 16
    assert len(list(tmp_path.glob("transcripts/*"))) == 1
