"""The readers under abuse, export and import, and the files that every release must open."""

import io
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm import InvalidRequestError, Request, Sampling, StateError
from keepwarm.engine.sessions.format import container, segment_file
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError, Reader
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.migration import migrate
from keepwarm.engine.sessions.manager.archive import export_session, import_session
from keepwarm.engine.state.digest_cache import DigestCache
from tests.engine.sessions.logits import assert_same_logits
from tests.fake import SPECS, Rig, id_of, unbroken, words
from tests.standins import standin

SAMPLES = Path(__file__).parent / "format-1"
SAMPLE_REQUEST = {"prompt": list(range(1000, 1024)), "sampling": Sampling(temperature=0)}
SAMPLE_DIGEST = "0" * 32  # the stand-in's values are fixed, but its file's layout is not ours


def exported(rig):
    return b"".join(export_session(rig.storage, rig.sessions.page()[0].id))


@st.composite
def spoilt(draw, data):
    at = draw(st.integers(0, 200) | st.integers(0, len(data) - 1)) % len(data)
    junk, removed = draw(st.binary(max_size=8)), draw(st.integers(0, 8) | st.just(len(data)))
    changed = data[:at] + junk + data[at + removed :]
    return changed if changed != data else data[:-1]


SOUND = b"".join(container.encode("id", [1, 2, 3], 40, [bytes(range(120))]))


def read_all(data, identity="id"):
    reader = Reader(io.BytesIO(data), identity, len(data))
    return reader.tokens, b"".join(bytes(block) for *_, block in reader.blocks())


@settings(max_examples=500)
@given(spoilt(SOUND) | st.binary().map(SOUND[:4].__add__))
def test_a_reader_gives_the_right_bytes_or_none(data):
    if data.startswith(SOUND):
        assert read_all(data) == ([1, 2, 3], bytes(range(120)))
    else:
        with pytest.raises(
            NewerFormatError if data[:1] > b"\1" and data[1:4] == b"KWS" else DamagedError
        ):
            read_all(data)


def test_sound_bytes_in_another_file_are_damage():
    with pytest.raises(DamagedError, match="checksum"):
        read_all(SOUND, "another id")


def test_the_first_byte_is_the_version():
    with pytest.raises(NewerFormatError, match="has format 2, and this keepwarm reads 1"):
        read_all(b"\2" + SOUND[1:])


@pytest.mark.parametrize("kind", SPECS)
def test_an_export_carries_the_latest_branch_and_nothing_else(kind, tmp_path):
    desktop, phone = Rig(kind, tmp_path / "desktop"), Rig(kind, tmp_path / "phone")
    desktop.chat([*words(30, 1), *[99] * 9], session="a", branch_points=[30, -1])
    history = words(30, 1) + words(50, 2)
    history += desktop.chat(history, 130, session="b").reply
    data = exported(desktop)
    assert (99).to_bytes(4, "little") * 2 not in data
    for _ in range(2):
        session = import_session(phone.storage, io.BytesIO(data))
        assert phone.sessions.page() == [session]
    assert (session.label, session.tokens) == ("chat b", 209)
    asked = phone.chat([*history, 5], session="b")
    assert asked.statistics.cached_tokens == 209
    assert asked.reply == unbroken(kind, asked.prompt, 4)


def test_a_session_can_be_imported_again_after_its_deletion_has_cut_it(tmp_path):
    rig = Rig("hybrid", tmp_path)
    rig.chat(words(60, 1), session="a", branch_points=[40, -1])
    data = exported(rig)
    rig.sessions.delete_all()
    session = import_session(rig.storage, io.BytesIO(data))
    rig.chat(words(60, 1)[:40] + words(9, 2), session="b")
    rig.sessions.delete(session.id)
    assert import_session(rig.storage, io.BytesIO(data)).tokens == 63
    assert rig.chat(words(60, 1), session="a").statistics.cached_tokens == 59


def test_a_spoilt_export_is_refused_and_evicts_nothing(tmp_path):
    source, full = Rig("hybrid", tmp_path / "source"), Rig("hybrid", tmp_path / "full", 90_000)
    source.chat(words(60, 1))
    full.chat(words(60, 2))
    before = sorted(full.folder.iterdir())

    @settings(max_examples=300)
    @given(spoilt(exported(source)))
    def refused(data):
        with pytest.raises(InvalidRequestError, match="cannot be imported"):
            import_session(full.storage, io.BytesIO(data))

    refused()
    assert sorted(full.folder.iterdir()) == before


@pytest.mark.parametrize(
    "change",
    [
        {"fingerprint": "../../elsewhere"},
        {"session": "../a"},
        {"checkpoints": [10**6]},
        {"checkpoints": ["1"]},
        {"note": {"label": 7}},
        {"note": SessionMetadata(label="\ud800").to_json()},
    ],
)
def test_a_manifest_with_a_sound_checksum_is_still_checked(change, tmp_path):
    rig = Rig("dense", tmp_path)
    rig.chat(words(9, 1))
    data = exported(rig)
    reader = Reader(io.BytesIO(data), "manifest", len(data))
    manifest = json.dumps(json.loads(bytes(reader.blob())) | change).encode()
    forged = b"".join(container.encode_blob("manifest", manifest)) + data[reader.size :]
    with pytest.raises(InvalidRequestError, match="cannot be imported"):
        import_session(rig.storage, io.BytesIO(forged))


def test_a_session_too_large_for_the_cap_is_refused_with_the_numbers(tmp_path):
    source = Rig("dense", tmp_path / "source")
    source.chat(words(300, 1))
    with pytest.raises(StateError, match="cap of 60,000"):
        import_session(
            Rig("dense", tmp_path / "small", 60_000).storage, io.BytesIO(exported(source))
        )


def test_an_export_keeps_its_pin(tmp_path):
    rig = Rig("dense", tmp_path)
    rig.chat(words(9, 1))
    rig.sessions.pin(id_of("1"), True)
    data = exported(rig)
    rig.sessions.delete_all()
    assert import_session(rig.storage, io.BytesIO(data)).pinned


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_long_session_is_imported_as_many_segments(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "BLOCK_SIZE", 2000)
    monkeypatch.setattr(segment_file, "FILE_SIZE", 5000)
    source, target = Rig(kind, tmp_path / "source"), Rig(kind, tmp_path / "target")
    source.chat(words(200, 1), branch_points=[42, -1])
    import_session(target.storage, io.BytesIO(data := exported(source)))
    assert len(list(target.folder.glob("*.seg"))) == 10
    assert exported(target)[-50_000:] == data[-50_000:]
    assert target.chat(words(200, 1)).statistics.cached_tokens == 199


@pytest.mark.parametrize("samples", [SAMPLES, SAMPLES.with_name("format-2")], ids=["1", "2"])
def test_stored_checkpoints_of_each_format_open(samples, tmp_path):
    rig = Rig("hybrid", shutil.copytree(samples / "state", tmp_path / "state"))
    asked = rig.chat(words(12, 1))
    assert asked.statistics.cached_tokens == 11
    assert asked.reply == unbroken("hybrid", asked.prompt, 4)


@pytest.mark.parametrize("form", ["format-1", "format-2", "export"])
def test_stored_rows_of_each_format_open(form, tmp_path, start_engine, monkeypatch):
    monkeypatch.setattr(DigestCache, "digest", lambda *_: SAMPLE_DIGEST)
    if form != "export":
        shutil.copytree(SAMPLES.with_name(form) / "state", tmp_path / "state")
    engine = start_engine(standin("tiny-dense"))
    if form == "export":
        engine.import_session(io.BytesIO((SAMPLES / "session.kws").read_bytes()))
    sample = next(session for session in engine.sessions() if session.label == "sample")
    assert (sample.model, sample.tokens, sample.pinned) == ("tiny-dense", 24, form != "export")
    reply = assert_same_logits(engine, Request(**SAMPLE_REQUEST, max_tokens=2))
    assert reply.finished.statistics.cached_tokens == 23


@pytest.mark.parametrize("fate", ["deleted", "lost"])
def test_a_migrated_session_outlives_its_parent(fate, tmp_path, start_engine, monkeypatch):
    monkeypatch.setattr(DigestCache, "digest", lambda *_: SAMPLE_DIGEST)
    state = shutil.copytree(SAMPLES / "state", tmp_path / "state")
    contents = sorted(path.read_bytes() for path in state.rglob("*.seg"))
    for _ in range(2):
        migrate(state / "sessions")
        assert sorted(path.read_bytes() for path in state.rglob("*.seg")) == contents
    if fate == "lost":
        next(state.rglob("*-0-10-1000-*")).unlink()
    engine = start_engine(standin("tiny-dense"))
    if fate == "deleted":
        engine.delete_session("21e31d")
    reply = assert_same_logits(engine, Request(**SAMPLE_REQUEST, max_tokens=2))
    assert reply.finished.statistics.cached_tokens == (23 if fate == "deleted" else 13)
