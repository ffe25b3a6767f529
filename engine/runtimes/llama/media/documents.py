"""A document's text, and its pages that are only scans."""

import codecs
import io
import logging
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import chardet
from PIL import Image

from keepwarm.engine.runtimes.llama.media.files import UnusableError, decoding, how_to_add_extra
from keepwarm.engine.runtimes.llama.native import stop_if_cancelled

if TYPE_CHECKING:
    from pypdf import PageObject, PdfReader

Piece = str | int  # some text, or the index of a scanned page

MOST_PAGES, MOST_SCANS = 2000, 100
WATERMARK = 100  # characters, which a scanning app may put on each page
SMALLEST_SCAN = 300 * 300  # pixels
MOST_MARKUP = 16 << 20  # bytes of XML in a Word file, which takes many times that to parse

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it would quote the document in the log


def pieces_of(content: bytes, most: int, may_be_text: bool) -> list[Piece] | None:
    """None if it is no document. It is refused as soon as it has over `most` characters."""
    encoding = chardet.detect(content, max_bytes=4 * most + 4)["encoding"]
    before, is_marked, _ = content[:1024].partition(b"%PDF-")
    if is_marked and not (encoding and before.strip(b"\r\n " + codecs.BOM_UTF8)):
        found = _from_pdf(content)
    elif encoding and may_be_text:
        found = _from_text(content, encoding, most)
    elif _is_word_file(content):
        found = _from_word_file(content)
    else:
        return None
    pieces, length = [], 0
    with decoding():
        for piece in found:
            if isinstance(piece, str):
                piece = piece.replace("\0", "").encode(errors="replace").decode()
                length += len(piece)
            if length > most:
                raise UnusableError(
                    "has far more text than the model's context holds. "
                    "Send a part, or start the server with a larger --context."
                )
            pieces.append(piece)
    return pieces


def scan_of(content: bytes, index: int) -> Image.Image:
    page = _opened(content).pages[index]
    image: Image.Image = _largest_image(page).decode_as_image()
    return image.rotate(-page.rotation, expand=True) if page.rotation else image


def _from_text(content: bytes, encoding: str, most: int) -> Iterator[str]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding, "replace").read(most + 2)
    yield text.removeprefix("\ufeff")


def _is_word_file(content: bytes) -> bool:
    with decoding(), suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as file:
        return any(name.startswith("word/") for name in file.namelist())
    return False


def _from_word_file(content: bytes) -> Iterator[str]:
    import mammoth

    parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
    if sum(p.file_size for p in parts if p.filename.endswith((".xml", ".rels"))) > MOST_MARKUP:
        raise UnusableError("is too long. Send a part.")
    yield mammoth.extract_raw_text(io.BytesIO(content)).value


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
        text = page.extract_text().strip()
        if len(text) < WATERMARK and _largest_image(page) is not None:
            if (scans := scans + 1) > MOST_SCANS:
                raise UnusableError(f"is over the limit of {MOST_SCANS} scans. Send a part.")
            yield index
        if text:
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


def _largest_image(page: "PageObject") -> Any:
    """Still encoded. None if the page has none that could be a scan."""
    images = []
    for key in page.images.keys():  # noqa: SIM118 - iterating would decode them
        found: Any = page
        with suppress(KeyError):  # one that is drawn inline, as only small ones are
            for name in [key] if isinstance(key, str) else key:
                found = found["/Resources"]["/XObject"][name]
            images.append((found["/Width"] * found["/Height"], found))
    pixels, image = max(images, key=lambda each: each[0], default=(0, None))
    return image if pixels >= SMALLEST_SCAN else None
