"""The text of an office suite's files, which are archives of XML.

The libraries that read Word's, PowerPoint's and OpenDocument's text do not install under Termux,
or run its lines and cells together. All three are paragraphs and tables, so one walk reads them.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from posixpath import basename, dirname, join, normpath
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import fromstring

from keepwarm.engine.runtimes.llama.media.files import TOO_MUCH_TEXT, UnusableError, decoding
from keepwarm.engine.runtimes.llama.native import stop_if_cancelled

MOST_MARKUP = 16 << 20  # bytes of XML, which take many times that to parse
MOST_CELLS = 10**7  # of a workbook, with the empty ones
TOO_LONG = "is too long. Send a part."
MAIN_PART = re.compile(r"word/document\d*\.xml|xl/workbook\.xml|ppt/presentation\.xml|content\.xml")
WORD_PARTS = ("header", "document", "footnotes", "endnotes", "comments", "footer")
END_OF_CELL = "\0"  # which XML cannot hold
MOST_BLANKS = 1024  # spaces or empty cells in a run

# Elements, by their names without the namespace.
ROWS, CELLS = ("tr", "table-row"), ("tc", "table-cell", "covered-table-cell")
# Second copies, deleted text, tab stops, slides' numbers, and formats.
LEFT_OUT = ("Fallback", "moveFrom", "tracked-changes", "tabs", "tabLst", "fld", "automatic-styles")
AROUND = {
    **dict.fromkeys(("p", "h", "br", "cr", "line-break", "tbl", "page"), "{text}\n"),
    **dict.fromkeys(("footnoteReference", "endnoteReference"), "[{id}]"),
    **dict.fromkeys(("footnote", "endnote"), "[{id}] {text}"),
    **dict.fromkeys(("note", "annotation", "comment"), " [{text}] "),
    "tab": "\t",
    "noBreakHyphen": "-",
    "numPr": "- ",
    "table": "{name}\n{text}\n",
    "num": "({text})",
    "den": "/({text})",
    "sup": "^({text})",
    "sub": "_({text})",
    "rad": "√({text})",
    "d": "({text})",
}

Parts = dict[str, bytes]


def main_part_of(content: bytes) -> str | None:
    """None if it is no such file."""
    with decoding(), suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as file:
        return next(filter(MAIN_PART.fullmatch, file.namelist()), None)
    return None


def texts_of(content: bytes, main_part: str, most: int) -> Iterator[str]:
    parts, has_text = _markup_in(content), False
    if main_part.startswith("xl/"):
        yield from _sheets(parts)
        return
    if main_part.startswith("word/"):
        names = [n for kind in WORD_PARTS for n in sorted(parts) if _is_of_word(n, kind)]
        headed = [("", name) for name in names]
    else:
        headed = list(_slides(parts)) if main_part.startswith("ppt/") else [("", main_part)]
    for heading, name in headed:
        stop_if_cancelled()
        if (text := _text(fromstring(parts[name]), most).strip("\n")).strip():
            has_text = True
            yield f"{heading}{text}\n\n"
    if not has_text:
        raise UnusableError("has no text. Send its pictures, or save it as a PDF.")


def _markup_in(content: bytes) -> Parts:
    with zipfile.ZipFile(io.BytesIO(content)) as file:
        parts = [
            part
            for part in file.infolist()
            if part.filename.endswith((".xml", ".rels"))
            and part.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        ]
        if sum(part.file_size for part in parts) > MOST_MARKUP:
            raise UnusableError(TOO_LONG)
        # Only with a size, and only by those two methods, does zipfile unpack no more than that.
        return {part.filename: file.open(part).read(part.file_size) for part in parts}


def _is_of_word(name: str, kind: str) -> bool:
    return bool(re.fullmatch(rf"word/{kind}\d*\.xml", name))


def _slides(parts: Parts) -> Iterator[tuple[str, str]]:
    """A heading and a part's name. The names do not follow the order in which they are shown."""
    targets = _links(parts, "ppt/presentation.xml", "slide")
    listed = fromstring(parts["ppt/presentation.xml"]).iterfind(".//{*}sldId")
    ids = dict.fromkeys(value for each in listed for value in each.attrib.values())
    for number, slide in enumerate((targets[each] for each in ids if each in targets), 1):
        yield f"Slide {number}\n", slide
        for notes in _links(parts, slide, "notesSlide").values():
            yield f"Notes on slide {number}\n", notes


def _links(parts: Parts, name: str, kind: str) -> dict[str, str]:
    links = fromstring(parts.get(f"{dirname(name)}/_rels/{basename(name)}.rels", b"<none/>"))
    return {
        link.attrib["Id"]: normpath(join(dirname(name), link.attrib["Target"])).lstrip("/")
        for link in links
        if link.attrib["Type"].endswith(f"/{kind}")
    }


def _text(element: Element, most: int) -> str:
    space, _, name = element.tag.rpartition("}")
    fields = _fields(element)
    if name in LEFT_OUT or (name in ("footnote", "endnote") and "type" in fields):  # a separator
        return ""
    text = _joined(_inside(element, name == "t" or space.endswith(":text:1.0"), most), most)
    if name in ROWS:
        stop_if_cancelled()
        text = _line(text)
    elif name in CELLS:
        spans = (_fields(span)["val"] for span in element.iterfind("{*}tcPr/{*}gridSpan"))
        text = _cell(text) + END_OF_CELL * min(MOST_BLANKS, int(next(spans, 1)) - 1)
    elif name == "s":
        text = " "
    elif name == "vertAlign" and fields.get("val") == "superscript":
        text = "^"  # or a power would join its number
    elif name in AROUND:
        text = AROUND[name].format(text=text, id=fields.get("id"), name=fields.get("name", ""))
    # OpenDocument counts its spaces and like cells. A row ends with thousands that are empty.
    counts = (fields.get(key) for key in ("c", "number-columns-repeated", "number-rows-repeated"))
    times = int(next(filter(None, counts), 1))
    if times > 1 and not text.replace(END_OF_CELL, "").strip():
        times = min(times, MOST_BLANKS // (len(text) or 1) + 1)
    if len(text) * times > most:
        raise UnusableError(TOO_MUCH_TEXT)
    return text * times


def _fields(element: Element) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _inside(element: Element, has_text: bool, most: int) -> Iterator[str]:
    yield (element.text or "") * has_text
    for child in element:
        yield _text(child, most)
        yield (child.tail or "") * has_text


def _joined(texts: Iterable[str], most: int) -> str:
    kept, length = [], 0
    for text in filter(None, texts):
        if (length := length + len(text)) > most:
            raise UnusableError(TOO_MUCH_TEXT)
        kept.append(text)
    return "".join(kept)


def _cell(text: str) -> str:
    return text.strip().replace("\n", " ") + END_OF_CELL


def _line(cells: str) -> str:
    return (text := cells.rstrip(END_OF_CELL).replace(END_OF_CELL, " | ")) and f"{text}\n"


def _sheets(parts: Parts) -> Iterator[str]:
    """A formula is shown only where no program has worked out its value."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(file := io.BytesIO(), "w") as checked:
        for name, markup in parts.items():
            checked.writestr(name, markup)
    books = [
        load_workbook(file, read_only=True, data_only=only, keep_links=False)
        for only in (True, False)
    ]
    cells = 0
    for pair in zip(*(book.worksheets for book in books), strict=True):
        yield f"{pair[0].title}\n"
        for sheet in pair:
            sheet.reset_dimensions()  # some programs give them wrong
        for values, formulas in zip(*(sheet.iter_rows() for sheet in pair), strict=True):
            stop_if_cancelled()
            if (cells := cells + len(values) + 1) > MOST_CELLS:
                raise UnusableError(TOO_LONG)
            shown = (
                formula.value if cell.value is None and cell.data_type == "n" else cell.value
                for cell, formula in zip(values, formulas, strict=True)
            )
            if line := _line(_joined((_cell(_shown(value)) for value in shown), MOST_MARKUP)):
                yield line
        yield "\n"


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as a spreadsheet shows
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
