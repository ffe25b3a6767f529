import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from keepwarm.engine.runtimes.llama.media import pictures
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.sources import Source, facts_of
from tests.companions import picture, saved
from tests.samples import photo

RED, WHITE = (255, 0, 0), (255, 255, 255)


def seen(content, longest=2048):
    assert facts_of(content, 1000, may_be_text=True) == {"kind": "image"}
    width, height, rgb = Source(content, "image").pixels(longest)
    return np.frombuffer(rgb, np.uint8).reshape(height, width, 3).astype(int)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(("JPEG", mode) for mode in ("RGB", "CMYK")),
        *(("PNG", mode) for mode in ("RGB", "RGBA", "P")),
        ("WEBP", "RGBA"),
        ("GIF", "P"),
        ("BMP", "RGB"),
        *(("HEIF", mode) for mode in ("RGB", "RGBA")),
        *(("AVIF", mode) for mode in ("RGB", "RGBA")),
        *(("TIFF", mode) for mode in ("RGB", "CMYK")),
        ("JPEG2000", "RGB"),
    ],
)
def test_each_format_gives_its_colours(kind, mode):
    pixels = seen(photo(Image.new("RGB", (40, 30), RED).convert(mode), kind))
    assert pixels.shape == (30, 40, 3)
    assert abs(pixels - RED).max() < 6


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("JPEG", "RGB"),
        ("JPEG", "CMYK"),
        ("PNG", "RGBA"),
        ("HEIF", "RGB"),
        ("AVIF", "RGB"),
        ("WEBP", "RGB"),
        ("TIFF", "RGB"),
    ],
)
def test_a_photo_is_turned_upright(kind, mode):
    upright, exif = Image.open(io.BytesIO(picture(1))), Image.Exif()
    exif[0x112] = 6
    turned = upright.transpose(Image.Transpose.ROTATE_90).convert(mode)
    as_shot = photo(turned, kind, exif=exif.tobytes(), **{"quality": 95} if kind != "TIFF" else {})
    assert abs(seen(as_shot) - np.asarray(upright)).mean() < 3
    assert seen(as_shot, 160).shape == (96, 160, 3)


def test_what_is_transparent_is_white_and_deep_grey_is_grey():
    assert (seen(saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0)))) == WHITE).all()
    assert (seen(saved(Image.new("P", (8, 8)), "GIF", transparency=0)) == WHITE).all()
    assert (seen(saved(Image.new("I;16", (8, 8), 257 * 100))) == 100).all()
    assert (seen(saved(Image.new("I;16B", (8, 8), 257 * 100), "TIFF")) == 100).all()
    assert abs(seen(photo(Image.new("I;16", (64, 64), 257 * 100), "HEIF")) - 100).max() < 3


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "MPO", "HEIF"])
def test_of_several_frames_the_first_is_seen(kind):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in (RED, "blue"))
    assert abs(seen(photo(first, kind, save_all=True, append_images=[second])) - RED).max() < 6


@pytest.mark.parametrize(
    ("size", "rows"),
    [((8160, 6120), 1536), ((16320, 12240), 1536), ((25600, 3200), 256)],
    ids=["50 megapixels", "200 megapixels", "a panorama"],
)
def test_a_large_photo_is_reduced_as_it_is_decoded(size, rows):
    content = saved(Image.new("L", size), "JPEG")
    assert seen(content).shape == (rows, 2048, 3)
    image = pictures.opened(content)
    pictures.pixels_of(lambda: image, 2048)
    assert image.width <= 4096


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGBA"), ("PNG", "P"), ("PNG", "I;16"), ("HEIF", "RGB"), ("TIFF", "RGB")],
)
def test_a_strip_at_a_time_gives_the_same_picture(monkeypatch, kind, mode):
    exif = Image.Exif()
    exif[0x112] = 6
    image = Image.open(io.BytesIO(picture(1, (400, 304))))
    deep = Image.fromarray(np.asarray(image)[..., 0].astype("u2") * 257)
    content = photo(deep if mode == "I;16" else image.convert(mode), kind, exif=exif.tobytes())
    at_once = seen(content, 50)
    monkeypatch.setattr(pictures, "MOST_AT_ONCE", 100_000)
    assert abs(seen(content, 50) - at_once).mean() < 2


def test_a_line_is_given_some_width():
    assert seen(saved(Image.new("L", (1, 5000))), 640).shape == (640, 20, 3)


@pytest.mark.parametrize("side", [12000, 60000])
def test_too_many_pixels_are_refused_by_the_header_alone(side):
    png = picture(1)
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UnusableError, match=r"\d+ megapixels"):
        seen(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_without_its_end_marker_is_whole(progressive):
    whole = picture(1, kind="JPEG", progressive=progressive)
    assert (seen(whole[:-2]) == seen(whole)).all()
    assert (seen(whole + b"\0\0\0\x18ftypmp42" + bytes(999)) == seen(whole)).all()  # a motion photo


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
def test_half_a_picture_is_refused(kind):
    whole = photo(Image.open(io.BytesIO(picture(1))), kind)
    with pytest.raises(UnusableError, match="damaged"):
        seen(whole[: len(whole) // 2])


def test_a_mistyped_exif_field_does_not_stop_a_photo_from_being_turned():
    # The orientation, and the unit of resolution as text.
    fields = struct.pack("<HHHIIHHIII", 2, 0x112, 3, 1, 6, 0x128, 2, 2, ord("2"), 0)
    content = picture(1, kind="JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + fields)
    assert seen(content).shape == (320, 192, 3)
