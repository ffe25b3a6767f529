import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import httpx
import psutil
import pytest

from keepwarm import InvalidRequestError, Message
from keepwarm.engine.state import chats
from keepwarm.engine.state.chats import StoredChat
from keepwarm.server.cli.commands.chat.wrapping import Wrapper
from keepwarm.server.cli.commands.launch import own_server
from tests import standins
from tests.companions import picture, seeing
from tests.remains import SECRET, files_with
from tests.server.cli.terminal import STATISTICS
from tests.server.common import STORY, THOUGHT
from tests.serving import wait_until
from tests.standins import standin
from tests.user import KEEPWARM

BRIEFLY = ("--max-tokens", 6, "--temperature", 0)
WORDS = r"( [a-z]{3,}){12}"  # the stand-ins say nothing else
DOCUMENT = "The harbour froze in the caf\N{LATIN SMALL LETTER E WITH ACUTE}. " * 60


def piped(user, data, *words):
    command = [*KEEPWARM, "chat", *map(str, words)]
    done = subprocess.run(
        command, input=data, cwd=user.home, env=user.env, capture_output=True, timeout=120
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def worker_of(parent):
    """A probe of the processor may come before it."""
    for child in parent.children():
        with suppress(psutil.NoSuchProcess):
            if "keepwarm.engine.worker" in child.cmdline():
                return child
    return None


def transcript(user):
    return [message.content for message in chats.read(user.state).messages]


def test_the_last_chat_is_deleted_with_its_session_and_with_no_other(user, either_way):
    user.add_model("tiny-dense")
    for text in "Something else.", SECRET:
        assert piped(user, text.encode(), *BRIEFLY)[0] == 0
    own, other = user.json("sessions")
    user.run("sessions", "delete", other["id"])
    assert transcript(user)[0] == SECRET
    user.run("sessions", "delete", own["id"])
    assert files_with(user.state, "walrus") == []


def test_a_chat_is_edited_stopped_and_continued(user, either_way, terminal):
    user.add_model("tiny-dense")
    chat = terminal("--temperature", 0)
    assert "tiny-dense" in chat.prompt()
    chat.send("never mind")
    chat.expect("mind")
    chat.give_up_the_line()
    chat.send("foxes\x01Tell me about \r")  # Ctrl-A goes to the start of the line
    chat.expect(WORDS)
    seen = chat.after
    chat.sendintr()
    chat.prompt()
    chat.leave()
    question, partial = transcript(user)
    assert question == "Tell me about foxes"
    assert seen in partial

    chat = terminal("--continue", *BRIEFLY)
    assert partial[-30:] in chat.prompt()
    again = chat.say("\x1b[A")  # the up arrow
    assert again.source == ("memory" if either_way else "disk")
    assert again.cached > len(partial.split())
    assert again.read < 20
    assert "cut short" in again.shown
    chat.say("\x1b[200~one\rtwo\x1b[201~")  # a paste
    chat.send("three\\\r")
    chat.expect(r"\. ")
    chat.say("four")
    assert transcript(user)[::2] == [question, question, "one\ntwo", "three\nfour"]

    chat.send("/new\r")
    chat.prompt()
    chat.say("/etc/hosts is what?")
    assert transcript(user)[::2] == ["/etc/hosts is what?"]
    chat.send("/exit\r")
    assert chat.exit_status() == 0


def test_reasoning_is_folded_and_can_be_shown(user, either_way, terminal):
    user.add_model("parrot-chat")
    chat = terminal()
    chat.prompt()
    shown = chat.say("Hello").shown
    status_lines, _, lasting = shown.rpartition("\r\x1b[K")
    assert "Thinking: " in status_lines
    assert lasting.startswith("\x1b[2mThought for ")
    assert f"\x1b[0m\r\n{STORY}\r\n" in lasting
    assert THOUGHT not in lasting
    chat.send("/reasoning\r")
    assert f"\x1b[2m{THOUGHT}" in chat.prompt()
    chat.leave()


def test_a_load_and_a_long_prompt_show_their_progress(user, either_way, terminal):
    user.add_model("tiny-dense")
    chat = terminal(*BRIEFLY)
    parent = psutil.Process((either_way or chat).pid)
    worker = wait_until(lambda: worker_of(parent))
    worker.suspend()  # so that it loads for as long as this needs
    try:
        chat.prompt()
        chat.send("stone " * 600 + "\r")
        chat.expect(r"Loading \(0%\) tiny-dense")
    finally:
        worker.resume()
    chat.expect(r"Reading: [1-9]\d* of 6\d\d tokens")
    chat.prompt()
    chat.leave()


def test_an_error_ends_only_its_turn(user, either_way, terminal):
    user.add_model("tiny-dense")
    chat = terminal("--temperature", 0)
    chat.prompt()
    chat.send("\x1b[200~" + "1" * 8200 + "\x1b[201~\r")
    chat.expect("maximum context length .* /new starts another")
    chat.prompt()
    chat.send("Go on\r")
    chat.expect(WORDS)
    (worker,) = psutil.Process((either_way or chat).pid).children()
    worker.kill()
    assert "SIGKILL" in chat.prompt()
    chat.send("Again\r")
    chat.expect(WORDS)
    chat.kill(signal.SIGTERM)
    assert chat.exit_status() == 128 + signal.SIGTERM
    assert transcript(user)[::2] == ["Go on", "Again"]


def test_a_server_that_dies_leaves_the_chat_standing(user, terminal):
    with user.serving(standin("tiny-dense"), "--api-key", "sesame") as server:
        chat = terminal("--api-key", "sesame", "--temperature", 0, "--context", 512)
        assert "ignores --context" in chat.prompt()
        chat.send("Go on\r")
        chat.expect(WORDS)
        server.kill()
        assert "Check that it is running" in chat.prompt()
    chat.leave()
    assert len(transcript(user)) == 2


def test_a_pipe_gets_only_the_answer(user, either_way):
    user.add_model("parrot-chat")
    answer = (0, f"{STORY}\n", "")
    assert piped(user, b"hi\n") == answer
    assert transcript(user) == ["hi", STORY]
    assert piped(user, DOCUMENT.encode("utf-8-sig"), "summarise") == answer
    assert piped(user, b"", "PARROT-CHAT", "-c", "--system", "Be brief.", "why") == answer
    assert transcript(user) == ["Be brief.", f"{DOCUMENT}\n\nsummarise", STORY, "why", STORY]

    assert chats.read(user.state).path.stat().st_mode & 0o777 == 0o600
    piped(user, DOCUMENT.encode(), "translate")
    assert "were not read again" in user.run("sessions")
    user.run("sessions", "delete", "--all")
    assert "no chat to continue" in user.refusal("chat", "--continue", "why")


def test_a_chat_with_a_file_is_continued_with_that_file(user):
    user.add_model("tiny-dense")
    assert piped(user, b"hi", standin("parrot-chat"))[1] == f"{STORY}\n"
    assert piped(user, b"more", "-c")[1] == f"{STORY}\n"
    with user.serving():
        assert "running server does not have" in piped(user, b"hi", standin("parrot-chat"))[2]


def test_a_model_cannot_drive_the_terminal(user, terminal, monkeypatch):
    codes = "\x1b]0;title\x07\x9b2J\r"
    script = (b"<think>", f"\nhm{codes}\n".encode(), b"</think>", f"so{codes}done".encode())
    shape = standins.Shape("qwen2", "Qwen-Qwen3-0.6B", 1, 64, 64, 1, 1, 64, script=script)
    monkeypatch.setitem(standins.SHAPES, "rude", shape)
    standins.write("rude", user.models / "rude.gguf")

    harmless = "\u241b]0;title\u2407\ufffd2J"
    assert piped(user, b"hi")[1] == f"so{harmless}done\n"
    chat = terminal("-c")
    shown = chat.prompt() + chat.say("hi").shown
    chat.send("/reasoning\r")
    shown += chat.prompt()
    assert shown.count(f"so{harmless}") == 2
    assert f"hm{harmless}" in shown
    assert not any(code in shown for code in ("\x1b]", "\x07", "\x9b"))


@pytest.mark.parametrize(
    ("data", "words", "message"),
    [
        (b"", ["falcon"], "no model 'falcon'. The models are: tiny-dense"),
        (b"text", ["llama3"], "no model 'llama3'"),
        (b"text", ["absent.gguf"], "absent.gguf does not exist"),
        (b"", ["what", "is", "this"], "in quotes"),
        (b" \n", [], "input is empty"),
        ("text".encode("utf-16"), [], "not UTF-8"),
        (b"a" * (16 * 2**20 + 1), [], "over 16 MiB"),
    ],
    ids=range(7),
)
def test_a_mistake_gets_one_line(user, data, words, message):
    user.add_model("tiny-dense")
    status, output, errors = piped(user, data, *words)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_other_commands_and_chats_work_beside_a_chat_and_outlive_it(user, terminal):
    user.add_model("parrot-chat")
    first = terminal()
    first.prompt()
    first.say("Hello")
    assert [model["id"] for model in user.json("ps")] == ["parrot-chat"]
    assert [session["label"] for session in user.json("sessions")] == ["Hello"]
    with httpx.Client(base_url=(user.state / "address").read_text(), trust_env=False) as stranger:
        assert stranger.base_url.host == "127.0.0.1"
        for route in "/v1/models", "/v1/sessions", "/health", "/metrics", "/", "/openapi.json":
            assert stranger.get(route).status_code == 401
        assert stranger.post("/api/chat", json={}).status_code == 401
    second = terminal()
    second.prompt()
    second.say("A tale?")
    first.leave()
    assert "/v1/" not in first.before
    assert second.say("Another?").source == "disk"
    assert len(user.json("sessions")) == 2
    second.leave()


def test_a_chat_that_is_left_waits_for_a_launched_agent(user, terminal):
    user.add_model("parrot-chat")
    chat = terminal()
    chat.prompt()
    with own_server.in_use(user.state):
        user.run("ps")
        chat.sendeof()
        chat.expect("Waiting for the commands")
        assert user.run("chat", "A tale?") == f"{STORY}\n"
    assert chat.exit_status() == 0


def test_several_scripts_chat_at_once_without_a_server(user):
    user.add_model("parrot-chat")
    for process in [user.start("chat", f"Tale {number}?") for number in range(3)]:
        output, errors = user.finish(process)
        assert (process.returncode, output) == (0, f"{STORY}\n"), errors
    assert len(user.json("sessions")) == 3


def test_the_last_chat_of_version_1_is_resumed_kept_and_deleted_by_its_session(user):
    user.add_model("parrot-chat")
    user.run("chat", SECRET)
    (session,) = user.json("sessions")
    chats.read(user.state).path.unlink()
    turns = ("user", SECRET), ("assistant", STORY)
    messages = [{"role": role, "content": text, "reasoning": ""} for role, text in turns]
    fields = {"version": 1, "model": "parrot-chat", "file": None, "messages": messages}
    (lone := user.state / "chat.json").write_text(json.dumps(fields))
    os.utime(lone, (time.time() - 9 * 86400,) * 2)
    chats.write(user.state, StoredChat("a later one"))
    user.run("chat", "--resume", session["id"], "Go on.")
    assert transcript(user) == [SECRET, STORY, "Go on.", STORY]
    user.run("sessions", "delete", session["id"])
    assert files_with(user.state, "walrus") == []


def test_an_attached_text_stays_as_it_was_and_goes_with_its_session(user):
    user.add_model("parrot-chat")
    (file := user.home / "calc.py").write_text(f"# {SECRET}\n" * 50)
    user.run("chat", "--attach", file, "Is it right?")
    file.unlink()
    status, _, errors = piped(user, b"And now?", "--continue", "--verbose")
    assert status == 0
    assert int(STATISTICS.match(errors)[1]) > 200
    user.run("sessions", "delete", user.json("sessions")[0]["id"])
    assert files_with(user.state, "walrus") == []


def test_ollamas_flags_and_lines_work(user, either_way, terminal):
    user.add_model("parrot-chat")
    user.env["COLUMNS"] = "20"
    chat = terminal("parrot-chat", "--think=false", "--nowordwrap", "--keepalive", "2h")
    chat.prompt()
    shown = chat.say("A tale?").shown
    assert STORY in shown
    assert "Thought" not in shown
    assert 3600 < user.json("ps")[0]["unloads_in"] <= 7200
    for line, expected in [
        ("/show info", "qwen2"),
        ("/show template", "<|im_start|>"),
        ("/show nothing", "one of template"),
        ("/save mine", "--resume"),
        ("/set parameter num_ctx 4096", "--context"),
        ("/set format yaml", "must be json"),
        ("/set think high", "is set"),
        ('/set parameter stop "END"', "is set"),
        ("/retry", "Thought"),
        ('/set format {"const": 7}', "is set"),
        ("/set quiet", "is set"),
    ]:
        chat.send(f"{line}\r")
        assert expected in chat.prompt()
    chat.send("A number?\r")
    assert not STATISTICS.search(chat.prompt())
    assert transcript(user)[1::2] == [STORY.partition("END")[0], "7"]


def test_any_earlier_chat_is_resumed_and_is_deleted_with_its_session(user, either_way):
    user.add_model("parrot-chat")
    for text in SECRET, "Something else.":
        user.run("chat", text)
    other, own = (session["id"] for session in user.json("sessions"))
    user.run("chat", "--resume", own[:8], "parrot-chat", "go", "on")
    assert transcript(user) == [SECRET, STORY, "go on", STORY]
    assert "No chat of the terminal's" in user.refusal("chat", "--resume", "nothing")
    user.run("sessions", "delete", own)
    assert files_with(user.state, "walrus") == []
    assert chats.read(user.state, other).messages[0].content == "Something else."


def test_a_lone_chat_file_goes_on_beside_newer_ones(tmp_path):
    fields = {"version": 1, "model": "m", "file": None, "messages": [], "sessions": {"ab": "m"}}
    (tmp_path / "chat.json").write_text(json.dumps(fields))
    chats.write(tmp_path, StoredChat("n", sessions={"ac": "n"}))
    with pytest.raises(InvalidRequestError, match="Give more"):
        chats.read(tmp_path, "a")
    chat = chats.read(tmp_path, "ab")
    branches = {chats.write(tmp_path, chat) for _ in range(2)}
    assert branches < set(tmp_path.iterdir())
    chats.delete_of(tmp_path, {"ab": None})
    assert [chats.read(tmp_path).model, len(list(tmp_path.iterdir()))] == ["n", 1]


def test_an_earlier_chat_does_not_long_outlive_its_sessions(tmp_path):
    for days, session in enumerate(["last", "evicted", "stored"], 2):
        path = chats.write(tmp_path, StoredChat("m", sessions={session: "m"}))
        os.utime(path, (time.time() - days * 86400,) * 2)
    chats.expire(tmp_path, None, {"stored"})
    assert [bool(chats.read(tmp_path, start)) for start in "les"] == [True, False, True]


def test_lines_in_triple_quotes_a_text_file_and_a_wrapped_reply(user, either_way, terminal):
    user.add_model("parrot-chat")
    user.env["COLUMNS"] = "20"
    (user.home / "calc.py").write_text("print(1 + 1)\n" * 100)
    chat = terminal()
    chat.prompt()
    for line in '/set system """Be', 'brief."""', "/attach calc.py", '"""/exit', "", "  two":
        chat.send(f"{line}\r")
        chat.expect(r"\?2004h[.>] ")
    turn = chat.say('"""')
    assert "ran. ok END\r\nof the story told." in turn.shown
    assert turn.read > 500
    assert transcript(user) == ["Be\nbrief.", "/exit\n\n  two", STORY]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("one two three four\n", "one two\nthree four\n"),
        ("  a\n\n\tb c d\n", "  a\n\n\tb\nc d\n"),
        ("一二三四五六七\n", "一二三四五\n六七\n"),
        (
            "```\none = two + three\n```\none two three\n",
            "```\none = two + three\n```\none two\nthree\n",
        ),
    ],
)
def test_a_reply_is_wrapped_between_words_however_it_is_cut_up(text, shown):
    assert Wrapper(10).feed(text) == "".join(map(Wrapper(10).feed, text)) == shown


def test_a_transcript_of_version_1_opens_and_a_damaged_one_is_missing(tmp_path):
    text = """{"version": 1, "model": "m", "file": null,
        "messages": [{"role": "assistant", "content": "Yes.", "reasoning": "Hm."}]}"""
    (tmp_path / "chat.json").write_text(text)
    assert chats.read(tmp_path) == StoredChat("m", None, [Message("assistant", "Yes.", "Hm.")])
    for damaged in text[:-1], text.replace('"Yes."', "1"), text.replace("assistant", "x"), "[]":
        (tmp_path / "chat.json").write_text(damaged)
        assert chats.read(tmp_path) is None


def test_a_long_transcript_loses_no_turn(tmp_path):
    turns = [Message(role, f"{n} " * 9000) for n in range(40) for role in ("user", "assistant")]
    chat = StoredChat("m", None, [Message("user", "a" * 2**21), *turns], {"0" * 16: "m"})
    chats.write(tmp_path, chat)
    assert chats.read(tmp_path) == chat


def test_a_transcript_expires_with_the_sessions(tmp_path, start_engine):
    start_engine(expire_after=600)
    state = tmp_path / "state"
    path = chats.write(state, StoredChat("m"))
    chats.expire(state, 600)
    assert chats.read(state)
    os.utime(path, (time.time() - 700,) * 2)
    wait_until(lambda: chats.read(state) is None)


def test_a_file_is_attached_and_stays_in_the_chat(user, either_way, terminal):
    shutil.copytree(seeing("tiny-dense").parent, user.models, symlinks=True)
    (user.home / "my cat.png").write_bytes(picture(1))
    assert "cannot be read" in user.refusal("chat", "--attach", "dog.png", "What is it?")
    user.run("chat", "--attach", "my cat.png", "What is it?", *BRIEFLY)
    chat = terminal("--continue", *BRIEFLY)
    chat.prompt()
    for line in "/attach my\\ cat.png", "And this?":
        chat.send(f"{line}\r")
        chat.prompt()
    chat.leave()
    (session,) = user.json("sessions")
    assert 2 * 60 + 40 < session["tokens"] < 3 * 60 + 40
    for typed in "Is ./my\\ cat.png, or ./dog.png, a cat?", "What is '~/my cat.png'?":
        user.run("chat", typed, *BRIEFLY)
        assert len(chats.read(user.state).messages[0].media) == 1
    piped(user, b"Only a document names './my cat.png'.", *BRIEFLY)
    assert not chats.read(user.state).messages[0].media


def test_commands_change_the_model_and_the_settings_and_reach_no_model(user, either_way, terminal):
    for name in "tiny-dense", "parrot-chat":
        user.add_model(name)
    chat = terminal("dense")
    chat.prompt()
    for line, shown in [
        ("/help", "/retry"),
        ("/frob it", "no command /frob"),
        ("/retry", "no reply"),
        ("/model", "* tiny-dense"),
        ("/model falcon", "no model 'falcon'"),
        ("/set temperature hot", "must be a number"),
        ("/set parameter max_tokens 3", "max_tokens is now 3"),
        ("/set system Be brief.", "system is now"),
        ("/set", "max_tokens 3"),
    ]:
        chat.send(f"{line}\r")
        assert shown in chat.prompt()
    assert "3 tok" in chat.say("//frob").shown
    assert chat.say("/retry").read == 1
    for line in "/set max_tokens default", "/model parrot":
        chat.send(f"{line}\r")
        chat.prompt()
    chat.say("/retry")
    assert transcript(user) == ["Be brief.", "/frob", STORY]
