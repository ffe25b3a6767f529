"""Every way back from disk, on the real library: the logits are those of an unbroken run."""

import io
import os
import signal
from dataclasses import replace

import pytest

from keepwarm import (
    Engine,
    Message,
    ModelSettings,
    Progress,
    Request,
    Settings,
    Tool,
    WorkerError,
    gather,
)
from keepwarm.engine.sessions.format.names import parse
from tests.engine.sessions.logits import (
    TOLERANCE,
    assert_same_logits,
    distance,
    prose,
    user,
    with_logits,
)
from tests.serving import wait_until
from tests.standins import standin
from tests.workers import patched_workers

MARKUP = 20  # tokens, at most, around a message and before a reply
QUANTISED_TOLERANCE = 0.1  # a rounding that falls the other way is a step of the quantiser


class Chats:
    def __init__(self, engine, name, state, kv_type):
        self.engine, self.name, self.state = engine, name, state
        self.tolerance = TOLERANCE if kv_type == "f16" else QUANTISED_TOLERANCE

    def request(self, messages, **options):
        return Request(messages=messages, **{"max_tokens": 6, "thinking": False} | options)

    def talk(self, turns, seed=1, **options):
        history = [Message("system", prose(150, 0))]
        for turn in range(turns):
            history.append(user(80, 10 * seed + turn))
            history.append(self.engine.generate(self.request(history, **options)).message)
        return history

    def check(self, messages, read, source="disk", **options):
        """The reply is right, and no more than about `read` tokens were read for it."""
        reply = assert_same_logits(self.engine, self.request(messages, **options), self.tolerance)
        statistics = reply.finished.statistics
        assert statistics.prompt_tokens - statistics.cached_tokens <= read + MARKUP, statistics
        assert statistics.cache_source == source
        return statistics

    def check_edit(self, history, seed):
        """A hybrid has one checkpoint a turn, which is before a reply as short as these."""
        reply = (6 + 4) * (self.name == "tiny-hybrid")  # with its empty reasoning
        return self.check([*history, user(5, seed)], read=5 + reply)

    def check_next_turn(self, history):
        return self.check([*history, user(5, 99)], read=5 + 6 + MARKUP)

    def kill_worker(self):
        os.kill(self.engine.model(self.name).pid, signal.SIGKILL)
        wait_until(lambda: not self.engine.loaded())


@pytest.fixture(scope="module", params=["tiny-dense", "tiny-swa", "tiny-hybrid"])
def name(request):
    return request.param


@pytest.fixture(scope="module", params=["f16", "q8_0"])
def shared(request, name, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    defaults = ModelSettings(threads=1, context=4096, kv_type=request.param, batch=128)
    with Engine(
        standin(name), settings=Settings(models=[], state=state, defaults=defaults)
    ) as engine:
        yield Chats(engine, name, state, request.param)


@pytest.fixture
def chats(shared):
    shared.engine.delete_sessions()
    return shared


def test_one_wrong_token_would_show(chats):
    history = chats.talk(1)
    wrong = [
        replace(history[0], content="forest " + history[0].content.partition(" ")[2]),
        history[1],
    ]
    a, b = (chats.engine.generate(with_logits(chats.request(m))) for m in (history[:2], wrong))
    assert distance(a, b) > chats.tolerance


def test_the_next_turn_from_memory(chats):
    history = chats.talk(2)
    tokens = chats.engine.sessions()[0].tokens
    prompt = list(range(2000, 2000 + tokens))
    first = chats.engine.generate(with_logits(Request(prompt=prompt, max_tokens=1)))
    assert first.finished.statistics.cached_tokens == 0
    chats.check([], read=2, source="memory", prompt=[*prompt, 7, 8])
    chats.engine.reset()
    chats.check_next_turn(history)


def test_after_a_crash_and_after_an_unload(chats):
    history = chats.talk(2)
    chats.kill_worker()
    chats.check_next_turn(history)
    chats.engine.unload(chats.name)
    chats.check_edit(history, 98)


def test_after_many_other_chats(chats):
    history = chats.talk(2)
    for seed in range(8):
        chats.engine.generate(chats.request([user(30, 500 + seed)]))
    chats.check_next_turn(history)


def test_a_regenerated_an_edited_and_an_earlier_turn(chats):
    history = chats.talk(3)
    chats.engine.reset()
    chats.check(history[:-1], read=0)
    for kept, seed in (history[:-2], 77), (history[:3], 78):
        chats.engine.reset()
        chats.check_edit(kept, seed)


def test_a_long_reply_is_regenerated_from_memory_and_its_question_edited_from_disk(chats):
    history = chats.talk(1, max_tokens=60)
    stored = chats.engine.count_tokens(chats.request([*history, user(5, 1)])) - 5 - MARKUP
    wait_until(lambda: chats.engine.sessions()[0].tokens >= stored)
    again = chats.engine.generate(with_logits(chats.request(history[:-1], max_tokens=60)))
    statistics = again.finished.statistics
    assert statistics.prompt_tokens - statistics.cached_tokens < 10
    alone = chats.engine.generate(with_logits(chats.request(history[:-1], cache=False)))
    assert distance(again, alone) < chats.tolerance
    chats.engine.generate(chats.request([*history, user(80, 2)]))
    chats.engine.reset()
    chats.check([*history, user(5, 3)], read=5)


def test_a_new_chat_with_the_same_system_prompt_and_tools(chats):
    tools = [Tool("get_weather", prose(60, 5), {"type": "object", "properties": {}})]
    history = chats.talk(1, tools=tools)
    chats.engine.reset()
    chats.check([history[0], user(5, 77)], read=5, tools=tools)


def test_a_long_prefill_goes_on_from_where_it_was_cancelled(chats):
    messages = [user(3800, 3)]
    with chats.engine.stream(chats.request(messages)) as stream:
        done = next(e.done for e in stream if isinstance(e, Progress) and e.done > 500)
    wait_until(lambda: any(session.tokens >= done for session in chats.engine.sessions()))
    chats.engine.reset()
    assert chats.check(messages, read=3800).cached_tokens >= done


# Saves are timed. For this worker a minute passes at token 600 and none otherwise, and it hangs
# before token 1,000, where a hybrid would get a checkpoint whatever the time.
SLOW_PREFILL = """
import threading, time
from keepwarm.engine.runtimes.{} as Runtime

now, step = 1000.0, Runtime.step
time.monotonic = lambda: now

def timed(runtime, entries):
    global now
    start, end = entries[0].start, entries[0].start + len(entries[0].tokens)
    now += 60 if start < 600 <= end else 0
    if end >= 1000:
        threading.Event().wait()
    return step(runtime, entries)

Runtime.step = timed
"""
RUNTIMES = {
    "gguf": "llama.runtime import LlamaRuntime",
    "pte": "executorch.runtime import PteRuntime",
}


def test_a_long_prefill_goes_on_from_where_it_was_killed(chats):
    def stored():
        if chats.name == "tiny-hybrid":
            return [parse(file.name).position for file in chats.state.rglob("*.ckpt")]
        return [session.tokens for session in chats.engine.sessions()]

    messages = [user(1200, 3)]
    chats.engine.unload(chats.name)
    slow = SLOW_PREFILL.format(RUNTIMES[chats.engine.model(chats.name).info.format])
    with patched_workers(slow), chats.engine.stream(chats.request(messages)) as stream:
        try:
            wait_until(lambda: max(stored(), default=0) >= 600)
        finally:
            chats.kill_worker()
        with pytest.raises(WorkerError, match="SIGKILL"):
            gather(stream)
    assert 600 <= chats.check(messages, read=1200).cached_tokens < 1000


def test_the_reply_is_read_ahead_as_the_template_will_rewrite_it(chats):
    history = [user(50, 1)]
    reply = chats.engine.generate(chats.request(history, max_tokens=60)).message
    history += [reply, user(5, 2)]
    stored = chats.engine.count_tokens(chats.request(history)) - 5 - MARKUP
    # Gemma's template rewrites the reply, so it is stored twice. A hybrid stores only the rewrite.
    rows = stored + 60 * (chats.name == "tiny-swa")
    wait_until(lambda: sum(parse(f.name).length for f in chats.state.rglob("*.seg")) >= rows)
    chats.engine.unload(chats.name)
    assert chats.check(history, read=5).cached_tokens >= stored


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_costs_only_the_rest_of_its_file(chats, damage, caplog):
    history = chats.talk(3)[:-1]
    chats.engine.unload(chats.name)
    file = min(chats.state.rglob("*.seg"), key=lambda path: int(path.name.split("-")[2]))
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    if damage == "delete":
        file.unlink()
    # A hybrid computes a gap from the checkpoint before it, and the first file has none.
    share = 1 if damage == "delete" or chats.name == "tiny-hybrid" else 0.55
    statistics = chats.check(history, read=share * parse(file.name).length)
    assert ("damaged" in statistics.cache_reason) == (damage != "delete")
    chats.engine.sessions()
    assert (file.name in caplog.text) == (damage != "delete")
    chats.engine.reset()
    chats.check(history, read=0)


def test_chats_at_once_stay_apart_when_one_hangs_up(chats):
    prompts = [[user(400, seed)] for seed in range(4)]
    streams = [chats.engine.stream(with_logits(chats.request(prompt))) for prompt in prompts]
    next(event for event in streams[0] if isinstance(event, Progress) and event.done)
    streams[0].close()
    replies = [gather(stream) for stream in streams[1:]]
    chats.engine.reset()
    for prompt, reply in zip(prompts[1:], replies, strict=True):
        alone = chats.engine.generate(with_logits(chats.request(prompt, cache=False)))
        assert distance(reply, alone) < chats.tolerance
        chats.check(prompt, read=0)
    assert_same_logits(chats.engine, chats.request(prompts[0]), chats.tolerance)


def test_a_warmed_document_is_exported_and_continued_elsewhere(chats, start_engine):
    document = user(300, 4)
    warmed = chats.engine.generate(chats.request([document], max_tokens=0))
    assert (warmed.message.content, warmed.finished.statistics.completion_tokens) == ("", 0)
    data = b"".join(chats.engine.export_session(chats.engine.sessions()[0].id))

    kv_type = "f16" if chats.tolerance == TOLERANCE else "q8_0"
    # Rows do not depend on the context's size, nor on how V is laid out for attention.
    other = {"kv_type": kv_type, "context": 1024, "flash_attention": kv_type != "f16"}
    phone = Chats(start_engine(standin(chats.name), defaults=other), chats.name, None, kv_type)
    phone.engine.import_session(io.BytesIO(data))
    phone.check([replace(document, content=document.content + "\n\nWhat is it about?")], read=7)
