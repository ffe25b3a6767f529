"""At the default, what is new is told where it arose, and an edit is named."""

from dataclasses import replace

import pytest

from keepwarm import Message, Tool
from keepwarm.engine.worker.transcripts import clocks
from keepwarm.engine.worker.transcripts.transcript import Turn
from tests.engine.worker.transcripts.rig import Server, chat
from tests.remains import files_with

PATH = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
READ, EDIT = Tool("read", "Reads a file.", PATH), Tool("edit", "Edits, walrus-like.", PATH)
TASK = Tool("task", "\n".join(f"Helper {n} does a job." for n in range(9)), PATH)


def reversed_keys(value):
    is_object = isinstance(value, dict)
    return {key: reversed_keys(value[key]) for key in reversed(value)} if is_object else value


@pytest.fixture
def server(tmp_path):
    """It has had two turns of a chat, and a restart."""
    server = Server(tmp_path, tools=[READ, EDIT, TASK])
    for turn in 1, 2:
        server.ask(chat(turn))
    server.restart()
    return server


@pytest.mark.parametrize("messages", [chat(3), chat(1, "another chat")])
def test_the_order_of_tools_and_of_their_keys_does_not_count(server, messages):
    tools = [replace(tool, parameters=reversed_keys(PATH)) for tool in (TASK, READ, EDIT)]
    given = server.ask(messages, tools=tools)
    assert repr(given.request.listed_tools) == repr([READ, EDIT, TASK])
    assert repr(given.request.tools) == repr([TASK, READ, EDIT])
    assert not given.notes
    for apart in {"cache_salt": "b"}, {"reuse": "exact"}:
        assert repr(server.ask(messages, tools=tools, **apart).request.listed_tools) == repr(tools)


def test_tools_come_change_and_go_in_the_chat(server):
    new, lines = Tool("draw", "Draws.", PATH), TASK.description.splitlines()
    grown = replace(TASK, description="\n".join([*lines[:4], "A new helper.", *lines[4:]]))
    shrunk, notes = replace(TASK, description="\n".join(lines[1:])), {}
    for turn, (tools, note) in enumerate(
        [
            (
                [READ, new, EDIT, TASK],
                '{"name": "draw", "description": "Draws.", "param',
            ),
            ([READ, new, EDIT, grown], "Its description now also says: A new helper.]"),
            ([READ, new, EDIT, shrunk], "no longer holds: Helper 0 does a job.]"),
            ([READ, new, shrunk], "The tool edit is no longer available."),
            ([READ, new, EDIT, shrunk], "The tool edit is available, as it was first described."),
            ([READ, EDIT, shrunk], "The tool draw is no longer available."),
        ],
        3,
    ):
        for _ in "asked", "regenerated":
            given = server.ask(chat(turn), tools=tools)
            assert given.request.listed_tools == [READ, EDIT, TASK]
            assert given.request.tools == tools, "these can be called"
            assert note in notes.setdefault(2 * turn, given.notes[2 * turn])
            assert given.notes == notes
            assert given.notes[2 * turn].count("[Update") == 1 + (turn == 3)
            assert given.notes[6].endswith("The tools are now: read, edit, task, draw.]\n")
            assert "the model was told about the tool" in given.remark
            server.restart()


def test_two_branches_of_a_chat_keep_their_own_notes(server):
    branches = {topic: [*chat(2), *chat(5, topic)[3:]] for topic in ("one", "two")}
    for length in 5, 7, 9:
        for topic, messages in branches.items():
            given = server.ask(messages[:length], tools=[READ, EDIT, TASK, Tool(topic)])
            assert list(given.notes) == [6]


@pytest.mark.parametrize("is_owner", [True, False])
def test_a_chat_that_only_opens_like_another_gets_and_learns_nothing_of_it(is_owner):
    server = Server(is_owner=is_owner)
    server.ask(chat(1), tools=[READ, EDIT], reply="Its own reply.")
    given = server.ask(chat(2), tools=[READ])
    assert "walrus" not in given.text
    assert given.change == ("the tool edit was removed" if is_owner else "")
    own = [*chat(1), Message("assistant", "Its own reply."), Message("user", "And?")]
    assert "walrus" in server.ask(own, tools=[READ]).text


GREETED = [Message("user", "Hi"), Message("assistant", "Hello!"), Message("user", "Go on.")]


@pytest.mark.parametrize("is_owner", [True, False])
@pytest.mark.parametrize("at_first", [[READ], [READ, EDIT]])
def test_a_greeting_and_its_stock_answer_give_no_claim_to_anothers_tools(is_owner, at_first):
    server = Server(is_owner=is_owner)
    server.ask(GREETED[:1], tools=at_first, reply="Hello!")
    server.ask(GREETED, tools=[READ, EDIT], reply="Its own reply.")
    for messages in GREETED[:1], GREETED, [*GREETED, *GREETED[1:]]:
        given = server.ask(messages, tools=[READ], reply="Hello!")
        assert "walrus" not in given.text
        assert is_owner or "edit" not in given.change


def test_tools_of_one_name_do_not_stand_for_anothers():
    server = Server()
    server.ask(chat(1), tools=[replace(EDIT, name="read"), READ])
    assert "walrus" not in server.ask(chat(1, "another chat"), tools=[READ]).text


def test_a_reason_confirms_no_guess_at_a_later_message():
    def reason(guess):
        server = Server(is_owner=False)
        for messages in GREETED[:1], [*GREETED, GREETED[1], Message("user", "PIN 4821")]:
            server.ask(messages, reply="Hello!")
        return server.ask([*GREETED[:2], Message("user", guess)]).change

    assert reason("PIN 4821") == reason("PIN 1234")


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [Message("user", "<system-reminder>Private.</system-reminder>Am I ill?")]},
        {"template_kwargs": {"persona": "Private."}},
        {"system": "Private."},
        {"tools": [READ]},
    ],
)
@pytest.mark.parametrize("greeting", [[], [Message("assistant", "Hello!")]])
def test_a_reason_does_not_say_that_somebody_has_asked_the_same(fields, greeting):
    server, question = Server(is_owner=False), [Message("user", "Am I ill?")]
    server.ask(**fields | {"messages": [*greeting, *fields.get("messages", question)]})
    assert not server.ask([*greeting, *question]).change


def test_a_caller_without_the_key_is_told_nothing_of_the_owners_chat(server):
    given = server.ask(chat(3), tools=[READ], is_owner=False)
    assert (given.request.listed_tools, given.change) == ([READ], "")


def edited(place, content="New."):
    return [replace(m, content=content) if n == place else m for n, m in enumerate(chat(3))]


@pytest.mark.parametrize(
    ("change", "fields"),
    [
        ("message 2 was edited", {"messages": edited(0)}),
        ("message 3 was edited", {"messages": edited(1)}),
        ("message 3 was removed", {"messages": [chat(1)[0], *chat(3)[2:]]}),
        ("message 3 was put in", {"messages": [*chat(1), Message("user", "So."), *chat(3)[1:]]}),
        ("message 5 is not the reply as it was given", {}),
        ("the system prompt was edited", {"system": "Be rude."}),
        ("the tool edit was changed", {"tools": [READ, replace(EDIT, description="Else."), TASK]}),
        ("the tool read was changed", {"tools": [replace(READ, parameters={}), EDIT, TASK]}),
        ("thinking or another of the template's options was switched", {"thinking": False}),
    ],
)
def test_an_edit_is_given_as_it_is_and_named(server, change, fields):
    fields = {"messages": chat(3), "system": "Be kind.", "tools": [READ, EDIT, TASK]} | fields
    given = server.ask(**fields)
    assert given.change == change
    assert given.request.messages == [Message("system", fields["system"]), *fields["messages"]]
    assert given.request.listed_tools == fields["tools"]


@pytest.mark.parametrize(
    ("tools", "change"),
    [
        ([EDIT, READ], "the tools are in another order"),
        ([READ, EDIT, Tool("Notebook\nEdit")], "the tool Notebook_Edit was added"),
        ([READ], "the tool edit was removed"),
    ],
)
def test_exact_takes_tools_as_they_come(tools, change):
    server = Server(reuse="exact")
    server.ask(chat(2), tools=[READ, EDIT])
    given = server.ask(chat(3), tools=tools)
    assert (given.request.listed_tools, given.said, given.change) == (tools, chat(3), change)


def test_only_a_loose_transcript_has_the_messages_text(server, tmp_path):
    assert not files_with(tmp_path, "tides", "Be kind")
    server.ask(chat(2), reuse="loose")
    assert files_with(tmp_path, "tides")


EVE, MORNING = "2030-12-31 23:59Z", "2031-01-01 08:05Z"


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Today's date: Tue Dec 31 2030", "Today's date: Wed Jan 01 2031"),
        ("Now: 2030-12-31T23:59:01.250Z", "Now: 2031-01-01T08:05:59.1Z"),
        ("Tuesday, December 31st, 2030 6:59 PM.", "Wednesday, January 1st, 2031 3:05 AM."),
        ("1/1/2031, 5:29:06 am", "1/1/2031, 1:35:06 pm"),
        ("Date: 31 Dec. 2030", "Date: 1 Jan. 2031"),
        ("31.12.2030", "1.1.2031"),
        ("12/31/30", "01/01/31"),
        ("Tue Dec 31 at 11 PM", "Wed Jan  1 at 8 AM"),
        ("31-Dec-2030, in December 2030", "1-Jan-2031, in January 2031"),
        ("2030年12月31日", "2031年1月1日"),
        ("Heute ist der 31.12.2030", "Heute ist der 1.1.2031"),
        ("This was sent at 23:59.", "This was sent at 8:05."),
        ("Due 2031-03-01, and today is 2030-12-31.", "Due 2031-03-01, and today is 2031-01-01."),
    ],
)  # fmt: skip
def test_a_clock_that_has_moved_on_in_any_zone_is_told(then, now):
    server = Server()
    first = server.ask(chat(1), f"Rules.\n{then}\nMore.", EVE)
    for turn, at in (2, MORNING), (3, "2031-01-09 00:00Z"):  # A client may keep an old one.
        given = server.ask(chat(turn), f"Rules.\n{now}\nMore.", at)
        assert given.request.messages[0] == first.request.messages[0]
        assert (given.notes, given.session) == ({4: f"[Update: {now}]\n"}, first.session)


@pytest.mark.parametrize(
    ("then", "now", "at"),
    [
        ("Born 1990-01-01.", "Born 1990-01-02.", MORNING),
        ("Born 1990-01-01.", "Born 2031-01-01.", MORNING),
        ("Due 2030-12-31.", "Due 2031-01-08.", MORNING),
        ("Due 2030-12-31.", "Due 2031-01-01.", EVE),
        ("Come at 9:20.", "Come at 9:50.", MORNING),
        # In some zone, each of these showed the time then and shows it now.
        ("The current deadline is 2030-12-31.", "The current deadline is 2031-01-01.", EVE),
        ("The deadline is now 2030-12-31.", "The deadline is now 2031-01-01.", EVE),
        ("Today's lesson is at 3 PM.", "Today's lesson is at 5 PM.", EVE),
        ("Due date: Tue, 31 Dec 2030", "Due date: Wed, 1 Jan 2031", MORNING),
        ("Her birthday is December 31.", "Her birthday is January 1.", MORNING),
        ("Send the report by Tuesday.", "Send the report by Wednesday.", MORNING),
        ("2030-12-31 is the deadline.", "2031-01-01 is the deadline.", MORNING),
        ("The meeting is at 0:00.", "The meeting is at 8:05.", MORNING),
    ],
)
def test_any_other_date_is_an_edit(then, now, at):
    server = Server()
    server.ask(chat(2), then, EVE)
    given = server.ask(chat(3), now, at)
    assert given.request.messages == [Message("system", now), *chat(3)]
    assert given.change.startswith("a time in the system prompt changed")


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Use 100 words.", "Use 50 words."),
        ("In French.", "In German."),
        ("At 10.0.0.12:30.", "At 10.0.0.12:31."),
        ("PIN 4821-07-13", "PIN 4821-07-14"),
    ],
)
def test_these_are_no_clocks(then, now):
    assert clocks.skeleton([Message("system", then)]) != clocks.skeleton([Message("system", now)])


def test_a_reminder_that_never_closes_is_text():
    text = "<system-reminder>" * 50_000  # Searching on from each would never end.
    assert Turn.of(Message("user", text)).size == len(text)
