import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from keepwarm.engine.runtimes.llama.media import files
from keepwarm.engine.runtimes.llama.media.files import UnusableError, content_of, pixels_of
from tests.companions import data_url, encoded, picture, saved, tone

RED, WHITE = (255, 0, 0), (255, 255, 255)


def seen(content, longest=2048):
    width, height, rgb = pixels_of(content, longest)
    return np.frombuffer(rgb, np.uint8).reshape(height, width, 3).astype(int)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(("JPEG", mode) for mode in ("RGB", "CMYK")),
        *(("PNG", mode) for mode in ("RGB", "RGBA", "P")),
        ("WEBP", "RGBA"),
        ("GIF", "P"),
        ("BMP", "RGB"),
    ],
)
def test_each_format_gives_its_colours(kind, mode):
    pixels = seen(saved(Image.new("RGB", (40, 30), RED).convert(mode), kind))
    assert pixels.shape == (30, 40, 3)
    assert abs(pixels - RED).max() < 6


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA")])
def test_a_photo_is_turned_upright(kind, mode):
    upright, exif = Image.open(io.BytesIO(picture(1))), Image.Exif()
    exif[0x112] = 6
    turned = upright.transpose(Image.Transpose.ROTATE_90).convert(mode)
    as_shot = saved(turned, kind, exif=exif, quality=95)
    assert abs(seen(as_shot) - np.asarray(upright)).mean() < 3
    assert seen(as_shot, 160).shape == (96, 160, 3)


def test_what_is_transparent_is_white_and_deep_grey_is_grey():
    assert (seen(saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0)))) == WHITE).all()
    assert (seen(saved(Image.new("P", (8, 8)), "GIF", transparency=0)) == WHITE).all()
    assert (seen(saved(Image.new("I;16", (8, 8), 257 * 100))) == 100).all()


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (8, 8), colour) for colour in (RED, "blue"))
    assert (seen(saved(first, "GIF", save_all=True, append_images=[second])) == RED).all()


def test_a_50_megapixel_photo_is_reduced():
    assert seen(saved(Image.new("L", (8160, 6120)), "JPEG")).shape == (1536, 2048, 3)


def test_a_line_is_given_some_width():
    assert seen(saved(Image.new("L", (1, 5000))), 640).shape == (640, 20, 3)


@pytest.mark.parametrize("side", [9000, 60000])
def test_too_many_pixels_are_refused_by_the_header_alone(side):
    png = picture(1)
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UnusableError, match="65 megapixels"):
        pixels_of(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], 2048)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\0\0\0\x18ftypheic" + bytes(40), "is HEIC, which cannot be read. Send JPEG"),
        (b"<svg/>", "SVG"),
        (b"%PDF-1.7", "PDF"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "in a format which cannot"),
        (picture(1, kind="JPEG")[:2000], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(content, words):
    with pytest.raises(UnusableError, match=words):
        pixels_of(content, 2048)


def test_base64_is_taken_as_people_write_it():
    text = encoded(content := picture(1))
    lines = "\r\n".join(text[at : at + 76] for at in range(0, len(text), 76))
    url_safe = text.replace("+", "-").replace("/", "_").rstrip("=")
    quoted = data_url(content).replace("+", "%2B")
    for written in content, text, data_url(content), lines, url_safe, quoted:
        assert content_of(written) == content


@pytest.mark.parametrize("address", ["http://localhost/a", "file:///a", "/tmp/a.png", "a.png", ""])
def test_an_address_is_not_fetched(address):
    with pytest.raises(UnusableError, match=r"fetches no address.*data:image/png;base64"):
        content_of(address)


def test_the_limits_on_bytes_and_seconds():
    with pytest.raises(UnusableError, match="32 MiB"):
        content_of(bytes(files.MOST_BYTES + 1))
    assert files.is_audio(tone(440))
    with pytest.raises(UnusableError, match="10 minutes"):
        files.is_audio(tone(440, files.MOST_SECONDS + 1))
    with pytest.raises(UnusableError, match="is empty"):
        files.is_audio(tone(440, 0.001))


def test_a_mistyped_exif_field_does_not_stop_a_photo_from_being_turned():
    # The orientation, and the unit of resolution as text.
    fields = struct.pack("<HHHIIHHIII", 2, 0x112, 3, 1, 6, 0x128, 2, 2, ord("2"), 0)
    photo = picture(1, kind="JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + fields)
    assert seen(photo).shape == (320, 192, 3)
