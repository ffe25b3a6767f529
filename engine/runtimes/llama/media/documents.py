"""A document's text, and its pages that are only scans."""

import codecs
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import chardet
from PIL import Image

from keepwarm.engine.runtimes.llama.media import office
from keepwarm.engine.runtimes.llama.media.files import (
    TOO_MUCH_TEXT,
    UnusableError,
    decoding,
    how_to_add_extra,
)
from keepwarm.engine.runtimes.llama.native import stop_if_cancelled

if TYPE_CHECKING:
    from pypdf import PageObject, PdfReader

Piece = str | tuple[int, int]  # some text, or the indices of a page and of a scan on it

MOST_PAGES, MOST_SCANS = 2000, 100
WATERMARK = 100  # characters, which a scanning app may put on each page
SMALLEST_SCAN = 300 * 300  # pixels
LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
NOTES = ("/FreeText", "/Text", "/Highlight")  # the annotations that hold what a reader has typed
# Windows-1252's quotes, dashes, units and currencies. Polish has a letter in place of the pound.
WESTERN_SIGN = re.compile(
    rb"[\x80\x85\x91-\x97\x99\xa0\xa7\xa9\xae\xb0-\xb2\xb5\xd7]|\xa3(?![a-z])"
)

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it would quote the document in the log


def pieces_of(content: bytes, most: int, may_be_text: bool) -> list[Piece] | None:
    """None if it is no document. It is refused as soon as it has over `most` characters."""
    encoding = _encoding_of(content[: 4 * most + 4])
    before, is_marked, _ = content[:1024].partition(b"%PDF-")
    if is_marked and not (encoding and before.strip(b"\r\n " + codecs.BOM_UTF8)):
        found = _from_pdf(content)
    elif encoding and may_be_text:
        found = _from_text(content, encoding, most)
    elif main_part := office.main_part_of(content):
        found = office.texts_of(content, main_part, most)
    else:
        return None
    pieces, length = [], 0
    with decoding():
        for piece in found:
            if isinstance(piece, str):
                piece = piece.replace("\0", "").encode(errors="replace").decode()
                length += len(piece)
            if length > most:
                raise UnusableError(TOO_MUCH_TEXT)
            pieces.append(piece)
    return pieces


def scan_of(content: bytes, index: int, scan: int) -> Image.Image:
    page = _opened(content).pages[index]
    image: Image.Image = _scans_on(page)[scan].decode_as_image()
    return image.rotate(-page.rotation, expand=True) if page.rotation else image


def _encoding_of(content: bytes) -> str | None:
    """None if it is no text. chardet goes by words, so one stray byte or a sign misleads it."""
    if b"\0" not in content and b"\x1b$B" not in content:  # not UTF-16, nor Japanese mail
        text = content.decode(errors="replace")
        strays = text.count("\ufffd") - content.count("\ufffd".encode())
        if 4 * strays <= len(text) - len(text.encode("ascii", "ignore")):
            return "utf-8"
        if WESTERN_SIGN.sub(b"", content).isascii():
            return "cp1252"
    return chardet.detect(content, max_bytes=len(content))["encoding"]


def _from_text(content: bytes, encoding: str, most: int) -> Iterator[str]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding, "replace").read(most + 2)
    yield text.removeprefix("\ufeff")


def _from_pdf(content: bytes) -> Iterator[Piece]:
    from pypdf.errors import DependencyError, FileNotDecryptedError

    try:
        yield from _from_pages(_opened(content))
    except FileNotDecryptedError:
        raise UnusableError("needs a password. Save a copy without one.") from None
    except DependencyError:
        raise UnusableError(f"is encrypted. {how_to_add_extra()}") from None


def _from_pages(pdf: "PdfReader") -> Iterator[Piece]:
    if len(pdf.pages) > MOST_PAGES:
        raise UnusableError(f"is over the limit of {MOST_PAGES} pages. Send a part.")
    scans, has_text = 0, False
    for index, page in enumerate(pdf.pages):
        stop_if_cancelled()
        text = page.extract_text().translate(LIGATURES).strip()
        for scan in range(len(_scans_on(page)) if len(text) < WATERMARK else 0):
            if (scans := scans + 1) > MOST_SCANS:
                raise UnusableError(f"is over the limit of {MOST_SCANS} scans. Send a part.")
            yield index, scan
        if text := "\n".join([text, *_notes_on(page)]).strip():
            has_text = True
            yield f"{text}\n\n"
    if not (has_text or scans):
        raise UnusableError("has neither text nor scans. Send its pages as pictures.")
    for name, field in (pdf.get_fields() or {}).items():
        if isinstance(field.value, str) and field.value:  # what was filled in on a form
            yield f"{name}: {field.value}\n"


def _opened(content: bytes) -> "PdfReader":
    from pypdf import PdfReader  # which tries the empty password by itself

    return PdfReader(io.BytesIO(content))


def _notes_on(page: "PageObject") -> Iterator[str]:
    for annotation in page.annotations or ():
        with suppress(KeyError, TypeError):
            if (note := annotation.get_object())["/Subtype"] in NOTES:
                yield "" + note["/Contents"]


def _scans_on(page: "PageObject") -> list[Any]:
    """Still encoded. A scanner may cut a page into strips, or put both sides of a card on one."""
    # Some programs list every page's images on each, so it counts only what is drawn.
    content, images = page.get_contents(), []
    drawn = dict.fromkeys(
        operands[0]
        for operands, operator in (content.operations if content is not None else ())
        if operator == b"Do"
    )
    paths = [[key] if isinstance(key, str) else key for key in page.images.keys()]  # noqa: SIM118 - iterating would decode them
    for path in (path for name in drawn for path in paths if path[0] == name):
        found: Any = page
        with suppress(KeyError):
            for name in path:
                found = found["/Resources"]["/XObject"][name]
            if found["/Width"] * found["/Height"] >= SMALLEST_SCAN:
                images.append(found)
    return images
