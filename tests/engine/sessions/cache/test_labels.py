import pytest

from keepwarm import Message, Request
from keepwarm.engine.sessions.cache.labels import label_of

TASK = "Fix the failing test."
UUID = "0199a2f4-7c1e-7b33-9d4a-5f2e8c6b1a07"


def chat(*said, **options):
    messages = [Message("system", "You are an agent."), *(Message("user", text) for text in said)]
    return Request(messages=messages, **options)


@pytest.mark.parametrize(
    "request_",
    [
        chat(TASK),
        chat(TASK, "And then?"),
        chat(
            f"<system-reminder>\nA\n</system-reminder>\n<system-reminder>B</system-reminder>{TASK}"
        ),
        chat(
            "# AGENTS.md instructions for /a", "<environment_context>a</environment_context>", TASK
        ),
        chat(f"<task>\n{TASK}\n</task>\n<environment_details>a</environment_details>"),
        chat("Change get_factorial()", "I switched to a new code base. Please forget it.", TASK),
        chat(TASK, label=UUID),
        chat(TASK, label="user_5d41402abc4b2a76b9719d911017c592_account__session_1"),
        Request(prompt=f"  {TASK}\n"),
    ],
)
def test_a_label_is_the_users_first_words(request_):
    assert label_of(request_) == TASK


@pytest.mark.parametrize("name", ["work", "trip-2026", "Internationalisation notes"])
def test_a_name_that_a_person_gave_stays(name):
    assert label_of(chat(TASK, label=name)) == name


def test_without_any_words_of_the_user_there_is_still_a_label():
    assert label_of(chat("<context>a</context>")) == "You are an agent."
    assert label_of(Request(prompt=[1, 2], label=UUID)) == UUID
    for own in "<context>Unclosed", "<b>Bold</b> is my question":
        assert label_of(chat(own)) == own
