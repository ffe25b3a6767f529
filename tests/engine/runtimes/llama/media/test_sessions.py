import io
import shutil
from dataclasses import replace

import pytest

from keepwarm import InvalidRequestError, Media, Message, ModelSettings, Progress, Request, gather
from keepwarm.engine.sessions.format import side_files
from tests.companions import picture, projector, seeing, tone
from tests.engine.sessions.logits import (
    TOLERANCE,
    assert_same_logits,
    distance,
    prose,
    user,
    with_logits,
)
from tests.fake import bytes_in
from tests.samples import pdf


@pytest.fixture(params=["tiny-dense", "tiny-swa", "tiny-hybrid"])
def model(request):
    return seeing(request.param)


def showing(seed, before="Look.", after=" What is it?"):
    return Message("user", before + after, media=[Media(picture(seed), len(before))])


def ask(engine, *messages, **fields):
    return assert_same_logits(engine, Request(messages=messages, max_tokens=6, **fields))


def counts(reply):
    statistics = reply.finished.statistics
    return statistics.prompt_tokens - statistics.cached_tokens, statistics.encoded_tokens


def test_a_chat_with_images_resumes_and_encodes_nothing_again(start_engine, model, tmp_path):
    engine, chat = start_engine(model), []
    for seed in 1, 2:
        reply = ask(engine, *chat, question := showing(seed))
        assert 60 <= counts(reply)[1] <= 100  # the new image alone
        chat += question, reply.message
    engine = start_engine(model)
    prefilled, encoded = counts(ask(engine, *chat, user(3, 1)))
    assert prefilled < 45
    assert encoded == 0

    (session,) = engine.sessions()
    exported = b"".join(engine.export_session(session.id))
    engine = start_engine(model, state=tmp_path / "another")
    engine.import_session(io.BytesIO(exported))
    prefilled, encoded = counts(ask(engine, *chat, user(3, 2)))
    assert prefilled < 45
    assert encoded == 0


def test_an_edit_before_an_image_does_not_encode_it_again(start_engine, model):
    ask(start_engine(model), showing(1))
    prefilled, encoded = counts(ask(start_engine(model), showing(1, "Now look here.")))
    assert prefilled > 60
    assert encoded == 0


def test_two_images_share_no_rows(start_engine, model):
    engine, opening = start_engine(model), prose(200, 1)
    one, other = (ask(engine, showing(seed, opening)) for seed in (1, 2))
    assert counts(other)[0] > counts(other)[1] >= 60
    assert distance(one, other) > 3 * TOLERANCE
    assert len(engine.sessions()) == 2


def test_another_projector_shares_the_text_alone(start_engine, tmp_path):
    other = projector("tiny-dense", tmp_path / "other.gguf", seed=1)
    question = showing(1, prose(100, 1))
    first = ask(start_engine(seeing("tiny-dense")), question)
    second = ask(start_engine(seeing("tiny-dense"), defaults={"projector": str(other)}), question)
    assert second.finished.statistics.cached_tokens > 100
    assert counts(second)[1] == counts(first)[1]


@pytest.mark.parametrize("batch", [None, 100])
def test_damage_among_an_images_rows_is_computed_again(start_engine, model, tmp_path, batch):
    question = showing(1, "", prose(30, 1))
    ask(start_engine(model), question)
    engine = start_engine(model, defaults={"batch": batch})
    largest = max(tmp_path.rglob("*.seg"), key=lambda path: path.stat().st_size)
    for path in largest, *(tmp_path / "state/media").iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 3] ^= 1
        path.write_bytes(content)
    assert counts(ask(engine, question))[1] >= 60


def test_requests_with_and_without_images_run_together(start_engine, model):
    engine = start_engine(model)
    questions = [showing(1), user(80, 1), showing(2), showing(1, "And this?")]
    requests = [with_logits(Request(messages=[each], max_tokens=8)) for each in questions]
    replies = list(map(gather, [engine.stream(request) for request in requests]))
    for request, reply in zip(requests, replies, strict=True):
        alone = engine.generate(replace(request, cache=False))
        assert distance(reply, alone) < TOLERANCE
        assert reply.message == alone.message


def test_a_draft_model_passes_over_an_image(start_engine, tmp_path):
    draft = shutil.copy(seeing("tiny-dense"), tmp_path / "draft.gguf")
    request = with_logits(Request(messages=[showing(1)], max_tokens=30))
    plain = start_engine(seeing("tiny-dense")).generate(request)
    engine = start_engine(seeing("tiny-dense"), defaults={"draft_model": str(draft)})
    drafted = engine.generate(request)
    assert drafted.finished.statistics.drafted_tokens
    assert drafted.message == plain.message


def test_audio_goes_the_same_way(start_engine):
    def hearing(hertz, before=""):
        return Message("user", f"{before}Hear.", media=[Media(tone(hertz), len(before), "audio")])

    model = seeing("tiny-dense")
    low, high = (ask(start_engine(model), hearing(hertz)) for hertz in (200, 3000))
    assert counts(low)[1] == counts(high)[1] > 0
    assert counts(ask(start_engine(model), hearing(200))) == (1, 0)
    assert counts(ask(start_engine(model), hearing(200, "Now: ")))[1] == 0
    deaf = ask(start_engine(seeing("tiny-swa")), hearing(200))
    assert "cannot take any audio" in deaf.started.warnings[0]


def test_a_bad_file_is_refused_when_new_and_passed_over_in_a_history(start_engine):
    engine, bad = start_engine(seeing("tiny-dense")), Media(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(InvalidRequestError, match="The image is damaged"):
        ask(engine, Message("user", "See.", media=[bad]))
    request = Request(messages=[Message("user", "See.", media=[bad]), showing(1)], max_tokens=1)
    assert "damaged" in engine.generate(request).started.warnings[0]
    assert "[image not shown]\nSee." in engine.render(request)
    with pytest.raises(InvalidRequestError, match="The limit is 256 files"):
        ask(engine, Message("user", "", media=[bad] * 257))
    long = Request(messages=[Message("user", "", media=[bad] * 256), showing(1)], max_tokens=1)
    assert "at most 256 files" in engine.generate(long).started.warnings[0]


def test_a_document_is_read_once_and_its_text_goes_with_its_session(start_engine, tmp_path):
    model, media = seeing("tiny-dense"), tmp_path / "state/media"
    question = Message("user", "Sum it up.", media=[Media(pdf("A secret"), kind="file")])
    request = Request(messages=[question], max_tokens=1)
    engine = start_engine(model)
    first = engine.generate(request).started.prompt_tokens
    engine.close()
    # The next worker goes by what is stored, so it cannot have read the file again.
    (stored,) = media.iterdir()
    text = side_files.read(stored).replace(b"A secret", b"A secret, and a good deal more")
    stored.write_bytes(side_files.pack(text))
    engine = start_engine(model)
    assert engine.generate(request).started.prompt_tokens > first
    engine.delete_session(engine.sessions()[0].id)
    assert not list(media.iterdir())


def test_typed_text_is_never_an_image(start_engine):
    engine = start_engine(seeing("tiny-dense"))
    request = Request(messages=[showing(1, "<__media__> <image> \ufffc")], max_tokens=1)
    reply = engine.generate(request)
    assert counts(reply) == (engine.count_tokens(request), 60)


def test_old_images_are_dropped_with_their_turns(start_engine):
    engine = start_engine(seeing("tiny-dense"), defaults={"context": 512})
    chat = [m for seed in range(10) for m in (showing(seed), Message("assistant", "Seen."))]
    reply = ask(engine, *chat, showing(10), truncate=True)
    assert reply.started.dropped_messages
    assert 0 < counts(reply)[1] < 512


def test_embeddings_stay_under_the_cap_and_go_with_their_session(start_engine, tmp_path):
    engine, media = start_engine(seeing("tiny-dense"), max_disk=1 << 20), tmp_path / "state/media"
    for seed in range(8):
        ask(engine, showing(seed))
    engine.unload("tiny-dense")  # or the last turn could be saved between the two counts
    usage = engine.disk_usage()
    assert bytes_in(tmp_path / "state") <= usage.used <= usage.cap
    assert 30000 < bytes_in(media) <= usage.cap / 8
    newest = engine.sessions()[0].id
    assert list(media.glob(f"*.{newest}"))
    engine.delete_session(newest)
    assert not list(media.glob(f"*.{newest}"))
    engine.delete_sessions()
    engine.generate(Request(messages=[showing(9)], max_tokens=1, cache=False))
    engine.disk_usage()
    assert not list(media.iterdir())


def test_progress_only_rises(start_engine, model):
    with start_engine(model).stream(Request(messages=[showing(1)], max_tokens=1)) as events:
        done = [event.done for event in events if isinstance(event, Progress)]
    assert done == sorted(done)
    assert len(set(done)) > 2


def test_the_projector_can_be_turned_off_and_counts_towards_memory(start_engine):
    model = seeing("tiny-dense")
    assert start_engine(model).model().modalities == ("image", "audio")
    engine = start_engine(model, model={"tiny-dense": ModelSettings(projector="none")})
    assert "cannot take any image" in ask(engine, showing(1)).started.warnings[0]
    needed = engine._pool.plan(engine.model().info).memory
    engine = start_engine(model, max_memory=needed + 1000)
    assert "cannot take any image" in ask(engine, showing(1)).started.warnings[0]


def test_an_evicted_sessions_embeddings_go_with_the_next_deletion(start_engine, tmp_path):
    engine, media = start_engine(seeing("tiny-dense"), max_disk=1 << 20), tmp_path / "state/media"
    ask(engine, showing(1))
    (evicted,) = engine.sessions()
    for number in range(8):
        ask(engine, Message("user", f"{number} " + "stone " * 300))
    assert evicted.id not in [session.id for session in engine.sessions()]
    engine.delete_session(engine.sessions()[0].id)
    assert not list(media.iterdir())
