"""A recording, in a form that mtmd reads. It takes WAV, MP3 and FLAC, and FFmpeg the others."""

import io
import wave
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from keepwarm.engine.runtimes.llama.media.files import UnusableError, decoding
from keepwarm.engine.runtimes.llama.native import bridge, stop_if_cancelled

if TYPE_CHECKING:
    from av.container import InputContainer

LEAST_SECONDS, MOST_SECONDS = 0.05, 1800
TOO_LONG = f"is over the limit of {MOST_SECONDS // 60} minutes. Send a part."
# FFmpeg also knows playlists, and would open the paths and addresses in them.
ONLY_ITS_BYTES = {
    "format_whitelist": "aac,ac3,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,ogg,w64,wav",
    "protocol_whitelist": "none",
}


def mtmd_reads(content: bytes) -> bool:
    """Not if its header has no true length, which a streaming recorder cannot write."""
    return bool(LEAST_SECONDS <= bridge.kw_audio_seconds(content, len(content)) <= MOST_SECONDS)


def tracks_of(content: bytes) -> set[str]:
    """Such as audio and video. Raises ImportError without the extra."""
    from av import FFmpegError
    from av.stream import Disposition

    with decoding(), suppress(FFmpegError), _opened(content) as file:
        return {s.type for s in file.streams if Disposition.attached_pic not in s.disposition}
    return set()


def for_mtmd(content: bytes, rate: int) -> bytes:
    if mtmd_reads(content):
        return content
    from av import AudioResampler, InvalidDataError

    out, resampler = io.BytesIO(), AudioResampler("s16", "mono", rate)
    with decoding(), _opened(content) as file, wave.open(out, "wb") as wav:
        wav.setparams((1, 2, rate, 0, "NONE", ""))
        for packet in file.demux(audio=0):
            stop_if_cancelled()
            with suppress(InvalidDataError):  # A recorder that was killed leaves half a packet.
                for frame in chain.from_iterable(map(resampler.resample, packet.decode())):
                    wav.writeframesraw(bytes(frame.planes[0])[: 2 * frame.samples])
            if wav.getnframes() > MOST_SECONDS * rate:
                raise UnusableError(TOO_LONG)
        if wav.getnframes() < LEAST_SECONDS * rate:
            raise UnusableError("is empty. Record it again.")
    return out.getvalue()


def _opened(content: bytes) -> "InputContainer":
    import av

    file = io.BytesIO(content)
    return av.open(file, "r", container_options=ONLY_ITS_BYTES, metadata_errors="ignore")
