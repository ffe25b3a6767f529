"""The session tests that a GGUF passes, on each .pte interface that has a cache to save."""

import io

import pytest

from keepwarm import Engine, Message, ModelSettings, Request, Settings
from tests.engine.runtimes.executorch.standins import pte
from tests.engine.sessions.cache import test_restore as gguf
from tests.engine.sessions.logits import assert_same_logits, prose, user
from tests.serving import serve

chats = gguf.chats
test_one_wrong_token_would_show = gguf.test_one_wrong_token_would_show
test_the_next_turn_from_memory = gguf.test_the_next_turn_from_memory
test_after_a_crash_and_after_an_unload = gguf.test_after_a_crash_and_after_an_unload
test_after_many_other_chats = gguf.test_after_many_other_chats
test_other_turns = gguf.test_a_regenerated_an_edited_and_an_earlier_turn
test_a_shared_beginning = gguf.test_a_new_chat_with_the_same_system_prompt_and_tools
test_a_cancelled_prefill = gguf.test_a_long_prefill_goes_on_from_where_it_was_cancelled
test_a_killed_prefill = gguf.test_a_long_prefill_goes_on_from_where_it_was_killed
test_damage_costs_only_the_rest_of_its_file = gguf.test_damage_costs_only_the_rest_of_its_file
test_chats_at_once = gguf.test_chats_at_once_stay_apart_when_one_hangs_up


@pytest.fixture(scope="module", params=["own", "qualcomm"])
def shared(request, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    settings = Settings(models=[], state=state, defaults=ModelSettings(threads=1, batch=32))
    with Engine(pte(request.param), settings=settings) as engine:
        yield gguf.Chats(engine, request.param, state, "f16")


def test_a_session_moves_to_another_machine(chats, start_engine):
    history = chats.talk(1)
    data = b"".join(chats.engine.export_session(chats.engine.sessions()[0].id))
    phone = gguf.Chats(start_engine(pte(chats.name)), chats.name, None, "f16")
    phone.engine.import_session(io.BytesIO(data))
    phone.check_next_turn(history)


def test_a_cache_with_its_heads_first_is_saved_too(start_engine):
    chats = gguf.Chats(start_engine(pte("by-position")), "by-position", None, "f16")
    history = chats.talk(2)
    chats.engine.reset()
    chats.check_next_turn(history)


def test_another_export_of_the_same_weights_does_not_get_this_cache(start_engine):
    request = Request(messages=[user(50, 1)], max_tokens=2)
    for name in ("own", "own-int4"):  # whose rows are of one size
        assert start_engine(pte(name)).generate(request).finished.statistics.cached_tokens == 0


def test_a_chat_resumes_after_the_server_is_killed():
    history = [{"role": "user", "content": prose(300, 1)}]

    def ask(**fields):
        options = {"model": "own", "max_tokens": 8, "temperature": 0, "extra_body": fields}
        return server.client.chat.completions.create(messages=history, **options)

    with serve(pte("own"), args=["--threads", "1"]) as server:
        first = ask()
        history += [
            {"role": "assistant", "content": first.choices[0].message.content},
            {"role": "user", "content": "river"},
        ]
        server.kill()
        server.start()
        resumed, unbroken = ask(), ask(cache_prompt=False)
    assert resumed.cache["source"] == "disk"
    assert resumed.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1
    assert resumed.timings["predicted_n"] == 8
    assert resumed.choices[0].message.content == unbroken.choices[0].message.content


def test_an_unnamed_cache_is_reused_in_memory_and_says_why_it_is_not_saved(start_engine):
    engine = start_engine(pte("stock"))
    opening = [Message("system", prose(150, 0)), user(40, 1)]
    engine.generate(Request(messages=opening, max_tokens=20))
    edited = Request(messages=[opening[0], user(5, 2)], max_tokens=1)
    statistics = assert_same_logits(engine, edited).finished.statistics
    assert (statistics.cache_source, statistics.cached_tokens > 150) == ("memory", True)
    assert "not saved: this .pte does not name its KV cache" in statistics.cache_reason
    assert engine.sessions() == []

    engine.generate(edited)
    engine.reset()
    assert assert_same_logits(engine, edited).finished.statistics.cached_tokens == 0


def test_a_recurrent_state_goes_on_but_never_back(start_engine):
    engine, prompt = start_engine(pte("recurrent")), list(range(1000, 1050))
    for later, cached in [([*prompt, 7], 50), ([*prompt[:40], 7], 0)]:
        engine.generate(Request(prompt=prompt, max_tokens=1))
        reply = assert_same_logits(engine, Request(prompt=later, max_tokens=1))
        assert reply.finished.statistics.cached_tokens == cached
        assert "or recurrent layers" in reply.finished.statistics.cache_reason
