import io
import struct
import wave

import numpy as np
import pytest

from keepwarm.engine.runtimes.llama.media import recordings
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.sources import facts_of
from tests.companions import tone
from tests.samples import Pipe, recording

RATE = 16000


def heard(content):
    """The seconds, and the pitch."""
    assert facts_of(content, 1000, may_be_text=True)["kind"] == "audio"
    with wave.open(io.BytesIO(recordings.for_mtmd(content, RATE))) as wav:
        samples = np.frombuffer(wav.readframes(wav.getnframes()), "<i2")
        seconds = len(samples) / wav.getframerate()
    return seconds, abs(np.fft.rfft(samples)).argmax() / seconds


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("ogg", "libopus", {}),
        ("webm", "libopus", {"into": Pipe, "layout": "stereo"}),
        ("ipod", "aac", {"rate": 44100, "layout": "stereo"}),
        ("ipod", "alac", {}),
        ("adts", "aac", {}),
        ("3gp", "aac", {"rate": 8000}),
        ("caf", "pcm_s16le", {}),
        ("aiff", "pcm_s16be", {}),
        ("w64", "pcm_s16le", {}),
        ("asf", "wmav2", {"rate": 44100}),
    ],
)
def test_each_format_gives_its_sound(container, codec, options):
    seconds, pitch = heard(recording(container, codec, **options))
    assert seconds == pytest.approx(1, abs=0.1)
    assert pitch == pytest.approx(440, abs=2)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp3", "mp3"), ("flac", "flac"), *(("wav", f"pcm_{c}") for c in ("s24le", "f32le", "mulaw"))],
)
def test_what_mtmd_reads_reaches_it_unchanged(container, codec):
    """Its stored embeddings were made from mtmd's decoding."""
    content = recording(container, codec)
    assert facts_of(content, 1000, True) == {"kind": "audio"}
    assert recordings.for_mtmd(content, RATE) is content


@pytest.mark.parametrize(("opening", "header", "size"), [(b"", 0x3C, 31), (b"-WB", 0x44, 60)])
def test_amr_is_heard(opening, header, size):
    """FFmpeg has no encoder for it, but any bits make a frame of 20 ms."""
    frames = (bytes([header]) + np.random.default_rng(n).bytes(size) for n in range(50))
    assert heard(b"#!AMR%b\n%b" % (opening, b"".join(frames)))[0] == pytest.approx(1, abs=0.01)


def test_a_flac_needs_no_length():
    whole = recording("flac", "flac")
    assert heard(whole[:22] + bytes(4) + whole[26:]) == pytest.approx((1, 440), abs=0.5)


@pytest.mark.parametrize("length", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_needs_no_true_length(length):
    whole, size = tone(440), struct.pack("<I", length)
    seconds, pitch = heard(whole[:4] + size + whole[8:40] + size + whole[44:])
    assert (seconds, pitch) == (pytest.approx(1, abs=0.01), pytest.approx(440, abs=2))


@pytest.mark.parametrize(("container", "codec"), [("webm", "libopus"), ("adts", "aac")])
def test_a_recording_that_was_cut_off_is_heard_up_to_there(container, codec):
    whole = recording(container, codec, seconds=2, into=Pipe)
    assert 0.7 < heard(whole[: len(whole) // 2])[0] < 1.3


def test_a_video_gives_its_sound():
    film = recording("mp4", "aac", video=True)
    assert facts_of(film, 1000, True)["is_video"]
    assert heard(film)[1] == pytest.approx(440, abs=2)


def test_the_limits_on_length(monkeypatch):
    with pytest.raises(UnusableError, match="is empty"):
        heard(tone(440, 0.001))
    monkeypatch.setattr(recordings, "MOST_SECONDS", 1)
    for content in tone(440, 2), recording("ogg", "libopus", seconds=2):
        with pytest.raises(UnusableError, match="minutes"):
            heard(content)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile secret.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}/secret.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_nothing(playlist, tmp_path, monkeypatch):
    (tmp_path / "secret.wav").write_bytes(tone(440))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UnusableError, match="cannot be read"):
        facts_of(playlist.format(tmp_path).encode(), 1000, may_be_text=False)
