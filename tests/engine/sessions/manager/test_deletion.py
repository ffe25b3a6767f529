"""After a deletion, no file in the state folder holds the chat."""

import json
import os
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from keepwarm import Media, Message, NotFoundError, Request, StateError, gather
from keepwarm.engine.ipc.quota import Claim, Encoded, Hold, Published, Tag, Transcribed, Used
from keepwarm.engine.sessions.format import names
from keepwarm.engine.sessions.manager import deletion
from keepwarm.engine.sessions.manager.records import name_of
from keepwarm.engine.state import chats
from keepwarm.engine.state.chats import StoredChat, Turn
from tests.companions import picture, seeing
from tests.fake import Rig, id_of, opening, words
from tests.remains import SECRET, files_with, traces_of_secret
from tests.standins import standin

SAMPLE = Path(__file__).parents[4] / "tests/server/api/openai/samples/response-v1.json"
A, B, C = map(id_of, "abc")
TAG = Tag(A, "chat a")
WAYS = {
    "one": lambda rig: rig.sessions.delete(A),
    "a model's": lambda rig: rig.sessions.delete_of_model("fake"),
    "all": lambda rig: rig.sessions.delete_all(),
    "expiry": lambda rig: expire(rig),
}


@pytest.fixture(params=WAYS)
def delete(request):
    return WAYS[request.param]


@pytest.fixture
def rig(tmp_path):
    return Rig("dense", tmp_path)


def expire(rig):
    with mock.patch("time.time", return_value=time.time() + 100):
        rig.sessions.tidy(expire_after=50)


def every_file(state):
    return [path.name for path in state.rglob("*") if path.is_file()]


def store_in_format_1(state, key, session, parent=None):
    record = json.loads(SAMPLE.read_bytes())
    record["response"] |= {"id": key, "previous_response_id": parent}
    record["response"]["cache"] |= {"session": session} if session else {}
    (state / "records").mkdir(exist_ok=True)
    (state / "records" / name_of(key)).write_bytes(zlib.compress(json.dumps(record).encode(), 1))


def first_turn_of_a_hybrid(state):
    """Up to its last event. Its read-ahead is yet to come."""
    rig, prompt = Rig("hybrid", state), opening(30, 1)
    asked = rig.ask(prompt, 40, "a", next_turn_prefix=lambda _: prompt + words(200, 2))
    while not asked.statistics:
        rig.scheduler.turn()
    assert rig.tokens_decoded() < 200
    return rig


def test_every_kind_of_file_goes(rig, tmp_path, delete):
    rig.chat(opening(40, 1), session="a")
    rig.lease.tell(Encoded(TAG, "picture", b"embeddings"))
    rig.lease.tell(Transcribed(TAG, f"chat.{A}", b"text", ""))
    rig.storage.records.put("response", b"text", A, "fake")
    chats.write(tmp_path, StoredChat("fake", None, [Message("user", "text")], {A: "fake"}))
    assert {"media", "transcripts", "records"} < {path.name for path in tmp_path.iterdir()}
    delete(rig)
    assert every_file(tmp_path) == []


def test_another_chats_files_stay(rig, tmp_path):
    rig.chat(opening(40, 2), session="b")
    rig.lease.tell(Encoded(Tag(B, ""), "picture", b"embeddings"))
    rig.storage.records.put("response", b"text", B, "fake")
    chats.write(tmp_path, StoredChat("fake", None, [Message("user", "chat a")], {B: "fake"}))
    before = every_file(tmp_path)
    rig.chat(opening(40, 1), session="a")
    rig.sessions.delete(A)
    assert every_file(tmp_path) == before


def test_what_kills_and_damage_have_left_goes(tmp_path):
    Rig("dense", tmp_path).chat(opening(40, 1), session="a")
    ended = 2**22 + 1  # no process has so high an id
    for name in f"chat.json.00.{ended}.tmp", "chat.json", "records/0a", "records/0b.00.1.tmp":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"messages": [{"content": "half a sec')
    Rig("dense", tmp_path).sessions.delete(A)
    assert every_file(tmp_path) == []


def test_responses_that_were_chained_from_it_go_with_their_sessions(rig, tmp_path):
    records = rig.storage.records
    for seed, session in enumerate("abc"):
        rig.chat(opening(40, seed), session=session)
    records.put("base", b"shared", C, "fake")
    for key, session, parent in ("1", A, "base"), ("2", "", "1"), ("3", B, "2"):
        records.get(parent, chain := records.chain())
        records.put(key, b"text", session, "fake", chain)
    records.delete("2")
    rig.sessions.pin(C, True)
    rig.sessions.delete(A)
    assert [records.get(key) for key in ("base", "1", "3")] == [b"shared", None, None]
    assert rig.labels() == ["c"]


@pytest.mark.parametrize(
    ("chain", "pinned", "left"),
    [
        ("c cb ba", "", ""),
        ("c cc cb ba", "", ""),  # a reply that was asked for again
        ("c cb ba cd", "", "cd"),
        ("c cd cb ba", "", "cd"),
        ("c cb ba bb", "", "bc"),  # a was a question on the side
        ("c cb ba", "b", "bc"),
    ],
)
def test_a_chains_earlier_sessions_go_unless_another_chat_needs_them(
    chain, pinned, left, rig, tmp_path
):
    """In a chain, cb is a response in session b that goes on from the first one in c."""
    records, first = rig.storage.records, {}
    for seed, session in enumerate(set(chain) - {" "}):
        rig.chat(opening(40, seed), session=session)
    for second, (*parent, session) in enumerate(chain.split()):
        read = records.chain()
        assert all(records.get(first[each], read) for each in parent)
        records.put(key := str(second), b"walrus", id_of(session), "fake", read)
        os.utime(records.folder.path / name_of(key), (second, second))
        first.setdefault(session, key)
    for session in pinned:
        rig.sessions.pin(id_of(session), True)
    rig.sessions.delete(A)
    assert sorted(rig.labels()) == list(left)
    assert [s for s in sorted(first) if records.get(first[s])] == list(left)
    assert bool(every_file(tmp_path)) == bool(left)


def test_a_chain_in_format_1_goes_from_its_end_too(tmp_path):
    for second, (key, session, parent) in enumerate([("1", C, None), ("2", B, "1"), ("3", A, "2")]):
        store_in_format_1(tmp_path, key, session, parent)
        os.utime(tmp_path / "records" / name_of(key), (second, second))
    Rig("dense", tmp_path).sessions.delete(A)
    assert every_file(tmp_path) == []


def test_a_chain_that_is_still_in_use_does_not_expire_with_its_first_session(rig):
    records = rig.storage.records
    rig.chat(opening(40, 1), session="a")
    rig.lease.folder.touch(A, time.time() - 100)
    records.put("1", b"text", A, "fake")
    records.get("1", chain := records.chain())
    records.put("2", b"text", B, "fake", chain)
    rig.sessions.tidy(expire_after=50)
    assert [records.get(key) for key in "12"] == [None, b"text"]


def test_responses_in_format_1_go_too(tmp_path):
    for key, session, parent in ("1", A, None), ("2", B, "1"), ("other", C, None):
        store_in_format_1(tmp_path, key, session, parent)
    rig = Rig("dense", tmp_path)
    records = rig.storage.records
    records.get("2", chain := records.chain())
    records.put("3", b"text", id_of("d"), "fake", chain)
    assert rig.sessions.delete(A) == A  # its KV was evicted long ago
    assert every_file(tmp_path) == [name_of("other")]
    rig.sessions.delete_of_model("parrot-tools")
    assert every_file(tmp_path) == []
    with pytest.raises(NotFoundError):
        rig.sessions.delete(A)


def test_files_that_name_no_session_are_known_by_their_first_words(start_engine, tmp_path):
    state, question = tmp_path / "state", Message("user", "Weather in Lyon?")
    state.mkdir()
    store_in_format_1(state, "oldest", None)
    chat = {"role": "user", "content": question.content, "reasoning": ""}
    fields = {"version": 1, "model": "tiny-dense", "file": None, "messages": [chat]}
    (state / "chat.json").write_text(json.dumps(fields))
    engine = start_engine(standin("tiny-dense"))
    for message, left in (Message("user", "Weather?"), 2), (question, 0):
        reply = engine.generate(Request(messages=[message], max_tokens=1))
        engine.delete_session(reply.started.session)
        assert len(files_with(state, "Lyon")) == left


@pytest.mark.parametrize("way", ["one", "a model's", "all"])
def test_texts_that_were_on_their_way_are_not_stored(rig, tmp_path, way):
    rig.chat(opening(40, 1), session="a")
    chat = StoredChat("fake", None, [Message("user", "text")], {A: "fake"})
    chain, turn = rig.storage.records.chain(), Turn(tmp_path, chat)
    WAYS[way](rig)
    rig.lease.tell(Encoded(TAG, "picture", b"embeddings"))
    with pytest.raises(StateError, match="deleted"):
        rig.storage.records.put("response", b"text", A, "fake", chain)
    turn.end(chat)
    rig.drain()
    rig.chat(opening(40, 1), session="a")
    assert {Path(name).suffix for name in every_file(tmp_path)} == {".seg", ".json"}
    assert chats.read(tmp_path) is None


def test_a_late_notice_does_not_bring_back_the_label(rig, tmp_path):
    rig.chat(opening(40, 1), session="b")
    rig.chat(opening(50, 1), session="a")
    rig.sessions.delete(A)
    (segment,) = rig.lease.folder.index.owned(B)
    rig.lease.tell(Used(TAG, False, None, Hold(A, segment.id, 20)))
    assert files_with(tmp_path, "chat a") == []


def test_a_deletion_ends_only_after_the_file_that_was_being_written(rig, tmp_path):
    rig.chat(opening(40, 1), session="a")
    segment = names.Segment.of(names.ROOT, [7], 0, 1, A)
    rig.lease.reserve(Claim(segment.name, TAG, names.ROOT, 0, 100, 100))
    waiting = threading.Event()
    with mock.patch.object(deletion.time, "sleep", side_effect=lambda _: waiting.set()):
        with ThreadPoolExecutor(1) as thread:
            deleting = thread.submit(rig.sessions.delete, A)
            assert waiting.wait(60)
            (rig.folder / segment.name).write_text("rows")
            rig.lease.tell(Published(segment.name, segment.name, 4))
        assert deleting.result() == A
    assert every_file(tmp_path) == []


@pytest.mark.parametrize("way", ["one", "a model's", "all"])
@pytest.mark.parametrize("turns", [0, 1], ids=["waiting", "running"])
def test_a_first_request_that_is_under_way_is_not_saved(rig, tmp_path, way, turns):
    asked = rig.ask(opening(200, 1), 20, "a")
    for _ in range(turns):
        rig.scheduler.turn()
    if turns or way == "all":
        WAYS[way](rig)
    else:
        with pytest.raises(NotFoundError):
            WAYS[way](rig)
    rig.drain()
    assert "not saved: its session has been deleted" in asked.statistics.cache_reason
    assert every_file(tmp_path) == []


def test_a_hybrids_first_turn_is_deleted_before_its_read_ahead(tmp_path):
    rig = first_turn_of_a_hybrid(tmp_path)
    assert rig.sessions.describe(A).label == "chat a"
    rig.sessions.delete(A)
    rig.drain()
    assert every_file(tmp_path) == []
    with pytest.raises(NotFoundError):
        rig.sessions.describe(A)


def test_a_hybrids_first_turn_is_pinned_before_its_read_ahead(tmp_path):
    rig = first_turn_of_a_hybrid(tmp_path)
    assert rig.sessions.pin(A, True).pinned
    rig.sessions.tidy(None)
    rig.drain()
    (session,) = Rig("hybrid", tmp_path).sessions.page()
    assert (session.label, session.pinned) == ("chat a", True)


def test_a_real_hybrids_first_turn_is_pinned_and_deleted_at_once(start_engine, tmp_path):
    engine = start_engine(standin("tiny-hybrid"))
    traces = traces_of_secret(engine)
    request = Request(messages=[Message("user", SECRET)], max_tokens=100, thinking=True)
    session = engine.generate(request).finished.statistics.session
    assert engine.pin_session(session).label == SECRET
    engine.delete_session(session)
    engine.close()
    assert files_with(tmp_path / "state", *traces) == []


def test_a_side_file_is_on_disk_only_while_its_session_is(rig, tmp_path):
    rig.lease.tell(Transcribed(TAG, f"chat.{A}", b"text", ""))
    rig.lease.tell(Encoded(TAG, "picture", b"embeddings"))
    assert every_file(tmp_path) == []
    rig.chat(opening(40, 1), session="a")
    assert {f"chat.{A}", f"picture.{A}"} < set(every_file(tmp_path))
    with rig.storage.transaction():
        rig.storage.make_room(rig.storage.cap(), least=0)
    assert every_file(tmp_path) == []


@pytest.mark.parametrize("name", ["tiny-dense", "tiny-swa", "tiny-hybrid"])
def test_a_real_chat_leaves_neither_text_nor_tokens_nor_pictures(start_engine, tmp_path, name):
    engine, state = start_engine(seeing(name), defaults={"reuse": "loose"}), tmp_path / "state"
    system = Message("system", "Answer in full sentences, and be polite. " * 8)
    other = Request(messages=[system, Message("user", "Hello.")], max_tokens=2)
    engine.generate(other)
    question = Message("user", SECRET, media=[Media(picture(1))])
    reply = engine.generate(Request(messages=[system, question], max_tokens=40))
    later = Request(messages=[system, question, reply.message, Message("user", SECRET)])
    traces = traces_of_secret(engine)
    with engine.stream(later) as events:
        started = next(events)
        assert {Path(file).parts[0] for file in files_with(state, *traces)} >= {"sessions"}
        engine.delete_session(started.session)
        assert files_with(state, *traces) == []
    assert gather(engine.stream(other)).finished.statistics.cached_tokens > 64
    engine.close()
    assert files_with(state, *traces) == []
    assert list(state.glob(f"*/*{started.session}*")) == []
