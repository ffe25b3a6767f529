"""From what a request holds to a file's bytes, and the ways in which a file is refused."""

import base64
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, unquote_to_bytes

from keepwarm.engine.runtimes.llama.native import CancelledError

MOST_BYTES = 96 << 20  # half of a body; the terminal reads one byte more of a file, and no further

BASE64_URL = re.compile(r"\s*data:.{0,1024}?;\s*base64,|\s*data:(image|audio)/[^,]{0,200},", re.I)
PLAIN_URL = re.compile(r"\s*data:[^,]{0,200},", re.I)
# Base64 has neither a colon nor a dot.
ADDRESS = re.compile(r"[^:.]{0,4096}[:.]")

TOO_MUCH_TEXT = (
    "has far more text than the model's context holds. "
    "Send a part, or start the server with a larger --context."
)
EXTRA = ("av", "cryptography", "pillow-heif")  # keepwarm[media]
TERMUX_PACKAGES = "clang make pkg-config ffmpeg libheif python-cryptography"


class UnusableError(Exception):
    """Why the model cannot have a file, as the end of a sentence about it, and what would work."""


def content_of(data: bytes | str) -> bytes:
    if isinstance(data, str):
        data = _decoded(data)
    if len(data) > MOST_BYTES:
        raise UnusableError(f"is over the limit of {MOST_BYTES >> 20} MiB. Send a smaller one.")
    return data


def _decoded(text: str) -> bytes:
    if opening := BASE64_URL.match(text):
        text = unquote(text[opening.end() :])
    elif opening := PLAIN_URL.match(text):
        return unquote_to_bytes(text[opening.end() :])
    elif not text or ADDRESS.match(text):
        raise UnusableError(
            "is not in the request, and keepwarm fetches no address or file. "
            "Send its content, as in data:image/png;base64,iVBOR..."
        )
    if text.lstrip().startswith("<"):
        return text.encode()
    with suppress(ValueError):
        return base64.urlsafe_b64decode(text + "==")
    raise UnusableError("is not valid base64. Encode the whole file again.")


@contextmanager
def decoding() -> Iterator[None]:
    """Around a library's work on a file. On a damaged one, each raises many kinds of error."""
    try:
        yield
    except (UnusableError, CancelledError):
        raise
    except Exception as error:
        cause = str(error).strip()[:200] or type(error).__name__
        raise UnusableError(f"is damaged or cut short ({cause}). Save it again.") from None


def how_to_add_extra() -> str:
    pip = [sys.executable, "-m", "pip", "install", *EXTRA]
    line = shlex.join(pip)
    if hasattr(sys, "getandroidapilevel"):  # Without the pin, pip would compile a newer Pillow.
        from importlib.metadata import version  # slow to import

        line = f"pkg install {TERMUX_PACKAGES} && {line} pillow=={version('pillow')}"
    return f"Run this, and then restart keepwarm: {line}"
