"""From what a request holds to the pixels of an image. Sizes are checked before any decoding."""

import base64
import io
import re
import threading
import warnings
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from keepwarm.engine.runtimes.llama.native import bridge

MOST_BYTES = 32 << 20
MOST_PIXELS = 65 * 10**6
LEAST_SECONDS, MOST_SECONDS = 0.05, 600
NARROWEST = 32  # times as long as wide; a projector would scale the short side down to nothing

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
ADVICE = "Send JPEG, PNG, WebP, GIF or BMP, or for audio WAV, MP3 or FLAC."
UNREAD = {
    "HEIC": rb".{4}ftyp(?:hei|hev|mif1|msf1)",
    "AVIF": rb".{4}ftypavi",
    "MP4 or M4A": rb".{4}ftyp",
    "TIFF or a camera's raw file": rb"II\*\0|MM\0\*",
    "JPEG XL": rb"\xff\x0a|.{4}JXL ",
    "PDF": rb"%PDF",
    "SVG or other markup": rb"(?:\xef\xbb\xbf)?\s*<",
    "Ogg": rb"OggS",
    "WebM": rb"\x1a\x45\xdf\xa3",
}
DATA_URL = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
# Base64 has neither a colon nor a dot.
ADDRESS = re.compile(r"[^:.]{0,4096}[:.]")

_decoding = threading.Lock()  # a large image takes hundreds of megabytes


class UnusableError(Exception):
    """Why the model cannot have a file, as the end of a sentence about it, and what would work."""


class Pixels(NamedTuple):
    width: int
    height: int
    rgb: bytes


def content_of(data: bytes | str) -> bytes:
    if isinstance(data, str):
        data = _from_base64(data)
    if len(data) > MOST_BYTES:
        raise UnusableError(f"is over the limit of {MOST_BYTES >> 20} MiB. Send a smaller one.")
    return data


def _from_base64(text: str) -> bytes:
    if opening := DATA_URL.match(text):
        text = unquote(text[opening.end() :])
    if not (opening or text) or (not opening and ADDRESS.match(text)):
        raise UnusableError(
            "is not in the request, and keepwarm fetches no address or file. "
            "Send its content, as in data:image/png;base64,iVBOR..."
        )
    if text.lstrip().startswith("<"):
        return text.encode()
    with suppress(ValueError):
        return base64.urlsafe_b64decode(text + "==")
    raise UnusableError("is not valid base64. Encode the whole file again.")


def is_audio(content: bytes) -> bool:
    if (seconds := bridge.kw_audio_seconds(content, len(content))) > MOST_SECONDS:
        raise UnusableError(f"is over the limit of {MOST_SECONDS // 60} minutes. Send a part.")
    if 0 <= seconds < LEAST_SECONDS:
        raise UnusableError("is empty, or its header gives no length. Record or save it again.")
    return bool(seconds > 0)


def pixels_of(content: bytes, longest: int) -> Pixels:
    """Upright, on white, and with no side over `longest`. Of an animation, the first frame."""
    from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError  # slow to import

    PngImagePlugin.MAX_TEXT_CHUNK = MOST_BYTES  # an editor's history is often over its default
    too_large = f"is over the limit of {MOST_PIXELS // 10**6} megapixels. Send a smaller one."
    try:
        with _decoding, warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise UnusableError(too_large)
            scale = min(1, longest / max(image.size))
            size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
            image.draft("RGB", size)
            if image.mode.startswith("I"):  # 16 bits of grey, which converting would clip
                image = image.point(lambda grey: grey / 257)
            mode = "RGBA" if image.has_transparency_data else "RGB"
            image = image if image.mode == mode else image.convert(mode)
            image.thumbnail((longest, longest), Image.Resampling.LANCZOS)
            with suppress(Exception):  # damaged EXIF is no reason to refuse a photo
                ImageOps.exif_transpose(image, in_place=True)
            least = max(image.size) // NARROWEST
            page = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
            page.paste(image, mask=image if mode == "RGBA" else None)
            return Pixels(*page.size, page.tobytes())
    except Image.DecompressionBombError:
        raise UnusableError(too_large) from None
    except UnidentifiedImageError:
        known = (name for name, magic in UNREAD.items() if re.match(magic, content, re.DOTALL))
        name = next(known, "damaged, or in a format")
        comma = "," if name in UNREAD else ""
        raise UnusableError(f"is {name}{comma} which cannot be read. {ADVICE}") from None
    except UnusableError:
        raise
    except Exception as error:  # Pillow raises many kinds on a damaged file
        raise UnusableError(f"is damaged or cut short ({error}). Send it again.") from None
