"""A template that prints the date keeps its cache, and the model is told today's."""

import json
import shutil
import time
from datetime import date, datetime, timedelta
from unittest.mock import Mock

import pytest

from keepwarm import Message, Request
from keepwarm.engine.sessions.cache.identity import reply_key
from keepwarm.engine.worker import preprocessor
from tests.engine.runtimes.llama.in_process import InProcess
from tests.engine.sessions.logits import user
from tests.standins import standin

TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PRINTS_DATE = "Today is {{ strftime_now('%d %b %Y, %H:%M') }}."


class Chat:
    def __init__(
        self, folder, monkeypatch, model="tiny-dense", opening=PRINTS_DATE, context=700, **fields
    ):
        (template := folder / "dated.jinja").write_text(opening + TURNS)
        self._start = lambda: InProcess(
            standin(model), folder, context=context, saves=True, template=template
        )
        self.model, self.history, self.fields = self._start(), [], fields
        monkeypatch.setattr(preprocessor, "time", Mock(time=lambda: self.now))

    def restart(self):
        self.model = self._start()

    def say(self, when, words=5):
        """Gives the text of the prompt, and how many of its tokens were prefilled."""
        self.now = time.mktime(datetime.fromisoformat(when).timetuple())
        self.history.append(user(words, len(self.history)))
        (reply,) = self.model.run(Request(messages=self.history, max_tokens=4, **self.fields))
        self.history.append(Message("assistant", reply.text))
        piece = self.model.runtime.kv_cache.token_bytes
        text = b"".join(map(piece, reply.job.prompt.tokens)).decode()
        return text, reply.statistics.prompt_tokens - reply.statistics.cached_tokens


@pytest.mark.parametrize("model", ["tiny-dense", "tiny-swa", "tiny-hybrid"])
@pytest.mark.parametrize("opening", [PRINTS_DATE, "Today is {{ date_string }}."])
def test_a_later_day_is_told_once_and_stays_in_its_place(tmp_path, monkeypatch, model, opening):
    chat = Chat(tmp_path, monkeypatch, model, opening)
    first, _ = chat.say("2030-01-05 09:00", words=200)
    assert first.startswith("Today is 05 Jan 2030")
    same_day, prefilled = chat.say("2030-01-05 23:59")
    assert "Update" not in same_day
    assert prefilled < 40

    later, prefilled = chat.say("2031-02-09 00:01")
    assert later.startswith(same_day)
    note, found, _ = later[len(same_day) :].partition(chat.history[-2].content)
    assert found
    assert "Today's date is now 9 February 2031." in note
    assert prefilled < 80

    chat.restart()
    after_a_kill, prefilled = chat.say("2031-02-09 18:00")
    assert after_a_kill.startswith(later)
    assert after_a_kill.count("Update") == 1
    assert prefilled < 40

    last, prefilled = chat.say("2031-02-10 08:00")
    assert last.startswith(after_a_kill)
    assert "10 February 2031" in last[len(after_a_kill) :]
    assert prefilled < 80


def test_a_question_that_is_asked_again_gets_the_new_date(tmp_path, monkeypatch):
    chat = Chat(tmp_path, monkeypatch)
    chat.say("2030-01-05")
    chat.say("2030-01-06")
    del chat.history[-2:]
    text, _ = chat.say("2030-01-07")
    assert ("6 January" in text, "7 January" in text) == (False, True)


def test_an_edit_of_the_dated_message_leaves_the_date_told(tmp_path, monkeypatch):
    chat = Chat(tmp_path, monkeypatch)
    chat.say("2030-01-05")
    chat.say("2030-01-06")
    chat.history[2] = Message("user", "Something else.")
    assert "6 January 2030" in chat.say("2030-01-06")[0]


def test_truncation_does_not_take_the_date_away(tmp_path, monkeypatch):
    chat = Chat(tmp_path, monkeypatch, truncate=True)
    chat.say("2030-01-05")
    counts = []
    for _ in range(12):
        text, prefilled = chat.say("2030-01-06", words=100)
        assert "6 January 2030" in text
        counts.append(prefilled)
    assert min(counts[-4:]) < 125, "the note stays where it was put after the cut"
    assert chat.history[2].content not in text


def test_a_date_that_the_client_gives_the_template_is_not_contradicted(tmp_path, monkeypatch):
    opening = "Today is {{ today or strftime_now('%F') }}."
    chat = Chat(tmp_path, monkeypatch, opening=opening, template_kwargs={"today": "Friday"})
    chat.say("2030-01-05")
    assert "Update" not in chat.say("2030-01-06")[0]


def test_a_daily_chat_stays_cached(tmp_path, monkeypatch):
    chat, first = Chat(tmp_path, monkeypatch, context=4096), date(2030, 1, 1)
    counts = [chat.say(str(first + timedelta(days)), words=1)[1] for days in range(20)]
    assert max(counts) < 80


def test_a_new_chat_with_the_same_first_turn_leaves_an_old_one_cached(tmp_path, monkeypatch):
    chat = Chat(tmp_path, monkeypatch, grammar='root ::= "Hello"')
    chat.say("2030-01-05")
    chat.say("2030-01-05", words=200)
    old, chat.history = chat.history, []
    chat.say("2030-01-06")
    assert chat.say("2030-01-06")[0].startswith("Today is 06 Jan")
    chat.history = old
    assert chat.say("2030-01-06")[1] < 80


def test_a_chat_of_the_first_release_keeps_its_date(tmp_path, monkeypatch):
    chat = Chat(tmp_path, monkeypatch)
    chat.say("2030-01-05", words=200)
    shutil.rmtree(tmp_path / "transcripts")
    (file,) = tmp_path.glob("sessions/*/*.json")
    dates = {reply_key(chat.history): int(chat.now)}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"dates": dates}))
    chat.restart()
    assert chat.say("2030-01-06")[1] < 80
