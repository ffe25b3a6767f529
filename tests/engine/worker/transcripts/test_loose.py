"""On the real runtime, with each kind of memory."""

from dataclasses import replace

import pytest

from keepwarm import InvalidRequestError, Message, Request
from tests.engine.runtimes.llama.in_process import InProcess
from tests.engine.sessions.logits import TOLERANCE, distance, prose, user, with_logits
from tests.remains import files_with
from tests.standins import standin

RULES = prose(100, 0)
TURN = 90  # tokens of a question and a reply, at most


class Client:
    def __init__(self, engine, window=None, **fields):
        self.engine, self.window, self.fields, self.history = engine, window, fields, []

    def say(self, system=RULES, **fields):
        self.history.append(user(30, len(self.history)))
        kept = self.history[-2 * self.window - 1 :] if self.window else self.history
        request = Request(messages=[Message("system", system), *kept], max_tokens=8)
        self.request = with_logits(replace(request, **self.fields | fields))
        self.reply = self.engine.generate(self.request)
        self.history.append(self.reply.message)
        self.statistics = self.reply.finished.statistics
        return self.statistics.prompt_tokens - self.statistics.cached_tokens


def test_a_sliding_chat_is_one_session_and_prefills_what_is_new(start_engine, tiny):
    client = Client(start_engine(tiny), window=3, reuse="loose")
    client.say()
    for turn in range(9):
        if turn == 6:
            client.engine = start_engine(tiny)
        assert client.say() < TURN
    assert "the 12 messages before these" in client.statistics.cache_reason
    assert "earlier turns" in client.reply.started.warnings[0]
    (session,) = client.engine.sessions()
    assert session.tokens > client.statistics.prompt_tokens - TURN

    whole = [Message("system", RULES), *client.history[:-1]]
    unbroken = client.engine.generate(replace(client.request, messages=whole, cache=False))
    assert distance(client.reply, unbroken) < TOLERANCE
    exact = client.engine.generate(replace(client.request, reuse="exact"))
    cold = client.engine.generate(replace(client.request, cache=False))
    assert (
        exact.started.prompt_tokens == cold.started.prompt_tokens < unbroken.started.prompt_tokens
    )
    assert distance(exact, cold) < TOLERANCE


def test_a_clock_costs_a_line(start_engine, tiny):
    client = Client(start_engine(tiny, defaults={"reuse": "loose"}))
    client.say(f"The time is 9:00.\n{RULES}")
    for minute in range(10, 15):
        if minute == 13:
            client.engine = start_engine(tiny, defaults={"reuse": "loose"})
        assert client.say(f"The time is 9:{minute}.\n{RULES}") < TURN + 15
    assert "told the new time" in client.statistics.cache_reason
    assert len(client.engine.sessions()) == 1


def test_rows_are_written_once(start_engine):
    client = Client(start_engine(standin("tiny-dense")), window=3, reuse="loose")
    for _ in range(12):
        client.say()
    (session,) = client.engine.sessions()
    assert client.engine.disk_usage().written < 1.2 * 512 * session.tokens  # 512 bytes a row


@pytest.mark.parametrize("how", [{"window": 3, "reuse": "loose"}, {"truncate": True}], ids=str)
def test_a_full_context_is_cut_ahead_of_time(tmp_path, tiny, how):
    client, lengths = Client(InProcess(tiny, tmp_path, context=1024, saves=True), **how), []
    client.say()
    for _ in range(26):
        assert client.say() < TURN
        lengths.append(client.statistics.prompt_tokens)
    assert lengths != sorted(lengths)
    assert len(client.engine.sessions()) == 1


def test_a_window_as_large_as_the_context_still_works(start_engine):
    engine = start_engine(standin("tiny-dense"), defaults={"context": 384})
    client = Client(engine, window=4, reuse="loose")
    for _ in range(8):
        client.say()
    assert "the context is full" in client.statistics.cache_reason
    assert client.statistics.prompt_tokens == engine.count_tokens(client.request)


def test_a_miss_names_the_remedy_and_stores_no_text(start_engine, tmp_path):
    client = Client(start_engine(standin("tiny-dense")), window=2)
    for _ in range(3):
        client.say()
        assert "loose" not in client.statistics.cache_reason
    client.say()
    assert "dropped its oldest messages, so reuse = loose" in client.statistics.cache_reason
    for clock in "9:00", "11:17":
        client.say(f"It is {clock}.")
    assert "a time in the system prompt changed" in client.statistics.cache_reason
    assert client.engine.model().needless_misses == 2
    assert not files_with(tmp_path / "state/transcripts", client.history[-2].content)


def test_a_deleted_or_damaged_transcript_costs_one_prefill(start_engine, tmp_path):
    model, folder = standin("tiny-dense"), tmp_path / "state/transcripts"
    client = Client(start_engine(model), window=2, reuse="loose")
    for _ in range(5):
        client.say()
    (session,), (file,) = client.engine.sessions(), folder.iterdir()
    client.engine.delete_session(session.id)
    assert not file.exists()
    client.say()
    assert not client.reply.started.warnings
    assert client.say() < TURN

    client.engine = start_engine(model)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert client.say() > TURN > client.say()


def test_an_exact_chat_is_never_given_to_a_loose_request(start_engine):
    client = Client(start_engine(standin("tiny-dense")), window=2)
    for _ in range(3):
        client.say()
    client.say(reuse="loose")
    assert not client.reply.started.warnings


def test_notes_of_the_time_do_not_overflow_a_chat_that_fits(start_engine):
    engine = start_engine(standin("tiny-dense"), defaults={"context": 640})
    client, line = Client(engine, reuse="loose"), f"{prose(20, 1)} 9:{{}}"
    prefilled = [client.say(line.format(minute)) for minute in range(10, 21)]
    assert sorted(prefilled)[len(prefilled) // 2] < TURN + 30
    assert len(engine.sessions()) == 1


def test_truncation_does_not_take_the_new_date_away(start_engine):
    engine = start_engine(standin("tiny-dense"), defaults={"context": 512})
    client = Client(engine, reuse="loose", truncate=True)
    for turn in range(14):
        client.say(f"Today is 2026-12-{29 + (turn > 1)}.")
    assert client.reply.started.dropped_messages > 6
    first, *others = (
        replace(m, content=m.content.replace("12-30", "12-29")) for m in client.request.messages
    )
    stale = engine.generate(replace(client.request, messages=[first, *others], cache=False))
    assert distance(client.reply, stale) > TOLERANCE


@pytest.mark.parametrize("grammar", ["root ::= nothing", 'root ::= [0-9]{2} "\\x00"'])
def test_a_request_that_fails_leaves_no_text(start_engine, tmp_path, grammar):
    engine = start_engine(standin("tiny-dense"))
    with pytest.raises(InvalidRequestError):
        Client(engine, reuse="loose").say(grammar=grammar)
    engine.unload("tiny-dense")
    assert not engine.sessions()
    assert not list(tmp_path.glob("state/transcripts/*"))
