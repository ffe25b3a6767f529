"""What a file is, by its bytes alone: names and media types are too often wrong or missing.

The libraries are slow to import, so each is imported by the first file that needs it.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from keepwarm.engine.runtimes.llama.media import recordings
from keepwarm.engine.runtimes.llama.media.files import UnusableError, how_to_add_extra
from keepwarm.engine.types.request import Modality

if TYPE_CHECKING:
    from keepwarm.engine.runtimes.llama.media.pictures import Pixels

KNOWN = "a photo, a recording, plain text, or a document saved as PDF, DOCX, XLSX or PPTX"


class Facts(TypedDict, total=False):
    """A file has either a `kind` or `pieces`."""

    kind: Modality
    is_video: bool
    pieces: list[str | tuple[int, int]]  # of a document: its text, and where its scans are


class Source(NamedTuple):
    """What a projector encodes."""

    content: bytes
    kind: Modality
    scan: tuple[int, ...] = ()  # in a PDF: the indices of its page, and of the image on that

    def pixels(self, longest: int) -> "Pixels":
        from keepwarm.engine.runtimes.llama.media import pictures

        if not self.scan:
            return pictures.pixels_of(partial(pictures.opened, self.content), longest)
        from keepwarm.engine.runtimes.llama.media import documents

        return pictures.pixels_of(partial(documents.scan_of, self.content, *self.scan), longest)


def facts_of(content: bytes, most_characters: int, may_be_text: bool) -> Facts:
    """Text that was sent as a picture is a mistake, such as a web server's error page."""
    from keepwarm.engine.runtimes.llama.media import pictures

    if pictures.is_picture(content):
        return {"kind": "image"}
    if recordings.mtmd_reads(content):
        return {"kind": "audio"}
    from keepwarm.engine.runtimes.llama.media import documents

    if (pieces := documents.pieces_of(content, most_characters, may_be_text)) is not None:
        return {"pieces": pieces}
    try:
        tracks = recordings.tracks_of(content)
    except ImportError:
        raise UnusableError(
            "cannot be read without keepwarm[media], which adds HEIC photos and most recordings. "
            + how_to_add_extra()
        ) from None
    if "audio" not in tracks:
        raise UnusableError(f"is damaged, or in a format that cannot be read. Send {KNOWN}.")
    return {"kind": "audio", "is_video": "video" in tracks}
