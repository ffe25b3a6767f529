"""Over all the transcripts that a chat leaves behind, and not only its last."""

from itertools import count
from unittest.mock import Mock

from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm import Message, Request
from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.worker.loose.continuation import Continuations
from keepwarm.engine.worker.loose.transcripts import Transcripts

ACTIONS = st.sampled_from(["say", "say", "say", "edit", "edit and cut", "delete"])


@settings(max_examples=400)
@given(
    st.sampled_from([5, 7, 9]),
    st.integers(0, 5),
    st.lists(st.tuples(ACTIONS, st.integers(0, 8)), min_size=8, max_size=14),
)
def test_what_was_changed_in_the_window_never_comes_back(tmp_path, window, unseen, steps):
    transcripts, numbers = Transcripts(tmp_path, Mock()), count()
    continuations = Continuations(transcripts, "", 10**6, lambda _: 0, lambda _: True)

    def written(*roles):
        return [Message(role, f"{next(numbers)} {'word ' * 20}") for role in roles]

    history = written("user", *["assistant", "user"] * unseen)
    for action, place in steps:
        found = continuations.of(Request(messages=history[-window:], reuse="loose"), Tag("0", ""))
        transcripts.keeper(found.transcript, found.earlier)()
        given_to_model = found.transcript.messages()
        assert given_to_model == history[-len(given_to_model) :]

        at = len(history) - 1 - place % min(window, len(history))
        if action == "say":
            history += written("assistant", "user")
        elif action == "delete" and max(0, len(history) - window) < at < len(history) - 2:
            del history[at : at + 2]
        else:
            history[at : at + 1] = written(history[at].role)
            if action == "edit and cut" and history[at].role == "user":
                del history[at + 1 :]
