"""A picture's pixels, through Pillow. Its size is checked before any decoding."""

import io
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from keepwarm.engine.runtimes.llama.media.files import MOST_BYTES, UnusableError, decoding

# Pillow's others include EPS, for which it would run Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "HEIF", "AVIF", "TIFF", "JPEG2000", "JPEGXL")
CAMERAS_FORMATS = ("JPEG", "MPO", "HEIF")
MOST_FROM_CAMERAS, MOST_PIXELS = 256 * 10**6, 128 * 10**6
MOST_AT_ONCE = 65 * 10**6  # pixels; a larger picture is first reduced a strip at a time
STRIP = 64  # rows, once reduced
NARROWEST = 32  # times as long as wide; a projector would scale the short side down to nothing

Image.MAX_IMAGE_PIXELS = MOST_FROM_CAMERAS // 2  # Pillow refuses twice this, also inside a PDF
PngImagePlugin.MAX_TEXT_CHUNK = MOST_BYTES  # an editor's history is often over its default

Box = tuple[int, int, int, int]

_one_at_a_time = threading.Lock()  # a large picture takes hundreds of megabytes


class Pixels(NamedTuple):
    width: int
    height: int
    rgb: bytes


def is_picture(content: bytes) -> bool:
    with decoding(), suppress(OSError):  # Text may begin as a picture does, as with "BM".
        return bool(_header(content))
    return False


def opened(content: bytes) -> Image.Image:
    """Some cameras leave out a JPEG's end marker.

    Given one, libjpeg would paint the rest of a file that is cut short grey, so it gets only the
    bytes that it reads ahead. A progressive file needs the marker, and if cut short is only softer.
    """
    image = _header(content)
    if image.format == "HEIF" and image.width * image.height > MOST_AT_ONCE:
        from pillow_heif import open_heif

        rows = np.asarray(open_heif(content))  # Its plugin would hold a second copy.
        return _reduced(image, lambda box: Image.fromarray(rows[box[1] : box[3]]))
    if image.format not in ("JPEG", "MPO"):
        return image
    return _header(content + (b"\xff\xd9" if image.info.get("progressive") else bytes(16)))


def pixels_of(open_image: Callable[[], Image.Image], longest: int) -> Pixels:
    """Upright, on white, and with no side over `longest`. Of an animation, the first frame."""
    with _one_at_a_time, decoding(), warnings.catch_warnings(action="ignore"):
        image = open_image()
        scale = min(1, longest / max(image.size))
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image.draft("RGB", size)
        if image.width * image.height > MOST_AT_ONCE:
            image.load()  # which may turn it
            image = _reduced(image, image.crop)
        image = _in_colour(image)
        image.thumbnail((longest, longest), Image.Resampling.LANCZOS)
        with suppress(Exception):  # damaged EXIF is no reason to refuse a photo
            ImageOps.exif_transpose(image, in_place=True)
        least = max(image.size) // NARROWEST
        page = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
        page.paste(image, mask=image if image.mode == "RGBA" else None)
        return Pixels(*page.size, page.tobytes())


@cache
def _formats() -> list[str]:
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener(depth_images=False, aux_images=False, thumbnails=False)
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _header(content: bytes) -> Image.Image:
    most = MOST_FROM_CAMERAS
    with suppress(Image.DecompressionBombError), warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(content), formats=_formats())
        most = most if image.format in CAMERAS_FORMATS else MOST_PIXELS
        if image.width * image.height <= most:
            return image
    raise UnusableError(f"is over the limit of {most // 10**6} megapixels. Send a smaller one.")


def _in_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits of grey, which converting would clip
        image = image.convert("I").point(lambda grey: grey / 257)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _reduced(
    image: Image.Image, crop: Callable[[Box], Image.Image], factor: int = 4
) -> Image.Image:
    """Converting or scaling all of it at once would make a second copy at its full size."""
    size = -(-image.width // factor), -(-image.height // factor)
    small = Image.new("RGBA" if image.has_transparency_data else "RGB", size)
    for top in range(0, small.height, STRIP):
        box = 0, top * factor, image.width, min(image.height, (top + STRIP) * factor)
        small.paste(_in_colour(crop(box)).reduce(factor), (0, top))
    small.info = image.info
    return small
