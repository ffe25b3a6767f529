"""What clients do that costs other servers their cache."""

import errno
import os
import shutil
import stat
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from keepwarm import Engine, Message, Request, Sampling, Settings, StateLockedError, gather
from keepwarm.engine.runtimes.llama.fingerprint import Fingerprint
from keepwarm.engine.supervisor.backend_selection import Placement
from tests.engine.sessions.faults import Disk
from tests.engine.sessions.logits import assert_same_logits, prose, user
from tests.serving import wait_until
from tests.standins import UPSTREAM_MODELS, standin

GREEDY = Sampling(temperature=0)


def ask(engine, *messages, **options):
    return engine.generate(Request(messages=messages, **{"max_tokens": 20} | options))


def read(reply):
    return reply.finished.statistics.prompt_tokens - reply.finished.statistics.cached_tokens


@pytest.mark.parametrize("max_disk", [None, 0])
def test_a_request_for_a_title_does_not_disturb_the_chat(start_engine, max_disk):
    engine = start_engine(standin("tiny-dense"), max_disk=max_disk)
    history = [user(200, 1), ask(engine, user(200, 1)).message]
    ask(engine, Message("user", f"Give this chat a title: {history[0].content}"))
    second = ask(engine, *history, user(5, 2))
    assert read(second) < 20
    assert second.finished.statistics.cache_source == "memory"


def test_a_reply_that_tokenises_differently_when_sent_back_is_still_cached(start_engine):
    template = UPSTREAM_MODELS / "templates/Qwen-Qwen2.5-7B-Instruct.jinja"  # it rewrites nothing
    engine = start_engine(standin("parrot-chat"), defaults={"template": template})
    first = ask(engine, user(20, 1))
    history = [user(20, 1), first.message, Message("user", "And?")]
    sampled = first.finished.statistics.completion_tokens
    assert engine.count_tokens(Request(prompt=first.message.content)) > sampled + 5
    for source in ("memory", "disk"):
        second = ask(engine, *history)
        assert second.finished.statistics.cache_source == source
        assert read(second) <= 12
        engine.reset()


def test_another_sessions_spelling_of_the_same_text_is_not_used(start_engine):
    engine, text = start_engine(standin("tiny-dense")), "river"
    letters = [ord(letter) - ord("!") for letter in text]  # each has a token of its own
    engine.generate(Request(prompt=letters, max_tokens=1))
    reply = assert_same_logits(engine, Request(prompt=f"{text} stone", max_tokens=1))
    assert reply.finished.statistics.cached_tokens == 0


def test_a_reply_sent_back_without_its_reasoning_is_read_ahead(start_engine):
    engine = start_engine(standin("parrot-chat"))
    first = ask(engine, user(20, 1))
    assert first.message.reasoning
    sampled = first.finished.statistics.prompt_tokens + first.finished.statistics.completion_tokens
    wait_until(lambda: engine.sessions()[0].tokens > sampled)
    second = ask(engine, user(20, 1), replace(first.message, reasoning=""), Message("user", "And?"))
    assert read(second) <= 8


def test_the_billing_header_is_dropped_and_any_other_change_is_located(start_engine):
    def system(opening):
        return Message("system", f"{opening}\n{prose(200, 1)}")

    header = "x-anthropic-billing-header: cc_version=2.1.7.a1; cc_entrypoint=cli; cch={};"
    engine = start_engine(standin("tiny-dense"))
    ask(engine, system(header.format("1a2b3")), user(5, 2))
    assert read(ask(engine, system(header.format("9f8e7")), user(5, 2))) == 1
    assert len(engine.sessions()) == 1

    ask(engine, system("The time is noon."), user(5, 2))
    changed = ask(engine, system("The time is dusk."), user(5, 2)).finished.statistics
    assert changed.cache_reason == "the system prompt was edited"

    engine = start_engine(standin("tiny-dense"), defaults={"drop_billing_header": False})
    ask(engine, system(header.format("1a2b3")), user(5, 2))
    assert read(ask(engine, system(header.format("9f8e7")), user(5, 2))) > 200


def test_other_weights_or_another_kv_type_never_get_this_cache(start_engine):
    request = Request(messages=[user(50, 1)], max_tokens=2)
    start_engine(standin("tiny-dense")).generate(request)
    for file, defaults in [
        (standin("tiny-dense", seed=1), {}),
        (standin("tiny-dense"), {"kv_type": "q8_0"}),
    ]:
        engine = start_engine(file, defaults=defaults)
        assert engine.generate(request).finished.statistics.cached_tokens == 0
    assert len(engine.sessions()) == 3


def test_weights_that_replace_a_waiting_models_are_stored_as_themselves(start_engine, tmp_path):
    request, file = Request(messages=[user(50, 1)], max_tokens=2, model="a"), tmp_path / "a.gguf"
    shutil.copy(standin("tiny-dense"), file)
    engine = start_engine(file, standin("tiny-swa"))
    engine.generate(replace(request, messages=[user(5, 2)]))  # its digest is now remembered
    engine.unload("a")
    attempts = Placement.attempts

    def replaced_meanwhile(*arguments):
        Path(shutil.copy(standin("tiny-dense", seed=1), tmp_path / "new")).replace(file)
        return attempts(*arguments)

    with mock.patch.object(Placement, "attempts", replaced_meanwhile):
        engine.generate(request)
    engine.unload("a")
    assert read(assert_same_logits(engine, request)) == 1
    engine.unload("a")
    shutil.copy(standin("tiny-dense"), file)
    assert read(assert_same_logits(engine, request)) > 50


def test_nothing_is_saved_once_the_loaded_file_has_been_written_to(start_engine, tmp_path):
    engine = start_engine(file := Path(shutil.copy(standin("tiny-dense"), tmp_path / "a.gguf")))
    engine.load("a")
    with engine.stream(Request(messages=[user(50, 1)], max_tokens=2000, sampling=GREEDY)) as stream:
        os.utime(file, (1, 1))
        reason = gather(stream).finished.statistics.cache_reason
    assert reason.endswith("not saved: the model's file has been changed since it was loaded")


@pytest.mark.parametrize(
    "change",
    [{"graph_revision": 1}, {"long_rope": True}],
)
def test_the_fingerprint_covers(change):
    plain = Fingerprint(
        weights="w", kv_type="f16", row_size=1, rotation="", long_rope=False, state_version=None
    )
    assert replace(plain, **change).digest() != plain.digest()


def test_a_reply_with_reasoning_is_continued_from_its_last_token(start_engine):
    engine = start_engine(standin("parrot-chat"))
    whole, cut = (ask(engine, user(20, 1), max_tokens=n).message for n in (20, 7))
    assert cut.reasoning.endswith("\n")
    assert 0 < len(cut.content) < len(whole.content)
    engine.delete_sessions()
    ask(engine, user(20, 1), max_tokens=7)
    rest = ask(engine, user(20, 1), cut, continue_final_message=True)
    assert cut.content + rest.message.content == whole.content
    assert read(rest) == 1


def test_a_renamed_model_keeps_its_cache(start_engine, tmp_path):
    request = Request(messages=[user(50, 1)], max_tokens=2)
    start_engine(standin("tiny-dense")).generate(request)
    (copy := tmp_path / "renamed.gguf").write_bytes(standin("tiny-dense").read_bytes())
    assert read(assert_same_logits(start_engine(copy), request)) == 1


def test_a_warmed_system_prompt_serves_every_chat_under_it(start_engine, tiny):
    engine, system = start_engine(tiny), Message("system", prose(200, 1))
    ask(engine, system, max_tokens=0)
    engine.reset()
    assert (
        read(assert_same_logits(engine, Request(messages=[system, user(5, 2)], max_tokens=1))) < 20
    )


def test_a_request_can_stay_out_of_the_cache(start_engine):
    engine = start_engine(standin("tiny-dense"))
    ask(engine, user(50, 1), cache=False)
    assert engine.sessions() == []
    assert ask(engine, user(50, 1)).finished.statistics.cached_tokens == 0


def test_sessions_are_listed_by_label_or_opening_words(start_engine):
    engine = start_engine(standin("tiny-dense"))
    first = ask(engine, Message("user", "Plan a\ntrip to Lyon."))
    ask(engine, Message("user", "Plan a\ntrip to Lyon."), first.message, user(5, 1))
    ask(engine, user(5, 2), label="work")
    ask(engine, Message("user", "Go on. " * 20))
    assert [(s.label, s.model) for s in engine.sessions()] == [
        ("Go on. " * 8 + "Go…", "tiny-dense"),
        ("work", "tiny-dense"),
        ("Plan a trip to Lyon.", "tiny-dense"),
    ]


def test_unused_sessions_expire(start_engine):
    engine = start_engine(standin("tiny-dense"), expire_after=1)
    ask(engine, user(50, 1))
    engine.records.put("response", b"private")
    wait_until(lambda: not engine.sessions() and not engine.records.get("response"))
    with engine._storage.deleting:  # The worker is told last.
        pass
    assert ask(engine, user(50, 1)).finished.statistics.cached_tokens == 0


def test_a_disk_too_full_for_the_state_folder_delays_only_the_saving(start_engine, tmp_path):
    def full(name, path):
        if name == "mkdir":
            raise OSError(errno.ENOSPC, "No space left on device")

    file, disk = standin("tiny-dense"), Disk(tmp_path / "state")
    disk.on_call = full
    with disk.in_use():
        engine = start_engine(file)
        reason = ask(engine, user(5, 1)).finished.statistics.cache_reason
    assert reason.endswith("not saved: the disk is full")
    assert "not saved" not in ask(engine, user(5, 1)).finished.statistics.cache_reason
    with pytest.raises(StateLockedError):
        Engine(settings=Settings(state=tmp_path / "state"))


def test_a_start_removes_the_temporary_files_of_writers_that_have_ended(start_engine, tmp_path):
    (ended := subprocess.Popen(["true"])).wait()
    (state := tmp_path / "state").mkdir()
    for pid in ended.pid, os.getpid():
        (state / f"savings.json.1a2b.{pid}.tmp").touch()
    start_engine()
    assert [path.name for path in state.glob("*.tmp")] == [f"savings.json.1a2b.{os.getpid()}.tmp"]


def test_the_folder_is_private_and_has_one_owner(start_engine, tmp_path):
    (state := tmp_path / "state").mkdir(mode=0o755)
    start_engine()
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    with pytest.raises(StateLockedError, match=f"Another keepwarm is using {state}"):
        Engine(settings=Settings(state=state))
