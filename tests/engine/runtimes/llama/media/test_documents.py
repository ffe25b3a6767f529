import io

import numpy as np
import pytest
from PIL import Image

from keepwarm.engine.runtimes.llama.media import documents
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.sources import Source, facts_of
from tests.companions import picture
from tests.samples import pdf

TABLE = "name;city;price\nMüller;Köln;3,50 €\nJosé;Málaga;4\n"
SCAN = Image.open(io.BytesIO(picture(1, (400, 600))))


def pieces(content, most=10000):
    return facts_of(content, most, may_be_text=True)["pieces"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_is_the_same_however_it_was_saved(encoding, newline):
    assert pieces(TABLE.replace("\n", newline).encode(encoding)) == [TABLE]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет, это заметка про погоду на завтра.", "cp1251"),
        ("明日の天気についてのメモです。よろしくお願いします。", "shift_jis"),
        *((text, "utf-8") for text in ("", "a", "é", "\x1b[31mfailed\x1b[0m ✓\n" * 9, "<svg/>")),
        ("# -*- coding: latin-1 -*-\nprint('é🦊')", "utf-8"),
        ('<meta charset="iso-8859-1"><p>é</p>', "utf-8"),
        ('if head == b"%PDF-1.7":\n\treturn', "utf-8"),
        *(
            (f"{start} is how this note begins, and it goes on.", "utf-8")
            for start in ("BM", "ID3")
        ),
        ("x = 1\n" * 1000 + "é", "utf-8"),
        ("10%\b\b\b20%\b\b\b\a" * 9, "utf-8"),
        ("~{ab~} is a format string", "utf-8"),
        ("GIF89a is how this note begins.", "utf-8"),
        *(
            (f"item,amount\n{row * 40}", "cp1252")
            for row in ("TEA,£5.20\n", "A1,5 €\n", "x,5 µm\n")
        ),
        ("id;imię\n1;Łukasz\n2;Paweł", "cp1250"),
        ("id,name\n1,张三\n2,李四", "gbk"),
        ("明日の天気についてのメモです。", "iso2022_jp"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_text_stays_as_it_was_written(text, encoding):
    assert pieces(text.encode(encoding)) == [text]


def test_a_stray_byte_spoils_only_itself():
    assert pieces(TABLE.encode() + b"\xe9" + TABLE.encode()) == [f"{TABLE}\ufffd{TABLE}"]


@pytest.mark.parametrize("algorithm", [None, "RC4-128", "AES-128", "AES-256"])
def test_a_pdf_gives_its_text_also_under_an_empty_password(algorithm):
    assert pieces(pdf("One", "Two", password="", algorithm=algorithm)) == ["One\n\n", "Two\n\n"]


@pytest.mark.parametrize(
    ("before", "after"), [(b"\r\n", b""), (b"", bytes(99)), (b"\xef\xbb\xbf", b"")]
)
def test_a_pdf_may_have_stray_bytes_around_it(before, after):
    assert pieces(before + pdf("One") + after) == ["One\n\n"]


def test_a_ligature_is_its_letters():
    assert pieces(pdf(r"\256nal")) == ["final\n\n"]


def test_a_form_gives_what_was_filled_in():
    from pypdf import PdfWriter
    from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

    form = PdfWriter(io.BytesIO(pdf("Form")))
    field = {NameObject("/T"): TextStringObject("city"), NameObject("/V"): TextStringObject("Köln")}
    fields = {NameObject("/Fields"): ArrayObject([form._add_object(DictionaryObject(field))])}
    form.root_object[NameObject("/AcroForm")] = DictionaryObject(fields)
    form.write(file := io.BytesIO())
    assert pieces(file.getvalue())[-1] == "city: Köln\n"


def test_what_a_reader_typed_on_a_page_is_read():
    from pypdf import PdfWriter
    from pypdf.annotations import FreeText, Link

    form = PdfWriter(io.BytesIO(pdf("Name:")))
    form.add_annotation(0, FreeText(text="José", rect=(0, 0, 99, 99)))
    form.add_annotation(0, Link(url="https://tea.example", rect=(0, 0, 9, 9)))
    form.write(file := io.BytesIO())
    assert pieces(file.getvalue()) == ["Name:\nJosé\n\n"]


def test_each_scan_on_a_page_is_seen():
    content = pdf((SCAN, SCAN.rotate(90, expand=True)))
    sizes = [Source(content, "image", scan).pixels(2048)[:2] for scan in pieces(content)]
    assert sizes == [(400, 600), (600, 400)]


def test_pages_that_share_a_list_of_images_each_give_their_own():
    from pypdf import PdfWriter
    from pypdf.generic import ContentStream

    out = PdfWriter(io.BytesIO(pdf((SCAN, SCAN.rotate(90, expand=True)))))
    names = list(out.pages[0]["/Resources"]["/XObject"])
    out.add_blank_page().update(
        {key: value for key, value in out.pages[0].items() if key == "/Resources"}
    )
    for page, name in zip(out.pages, reversed(names), strict=True):
        (drawing := ContentStream(None, None)).set_data(f"{name} Do".encode())
        page.replace_contents(drawing)
    out.write(file := io.BytesIO())
    sizes = [
        Source(file.getvalue(), "image", scan).pixels(2048)[:2] for scan in pieces(file.getvalue())
    ]
    assert sizes == [(600, 400), (400, 600)]


def test_a_page_with_next_to_no_text_is_a_scan():
    content = pdf("One", SCAN, ("Scanned by an app", SCAN), ("word " * 50, SCAN))
    assert pieces(content)[:4] == ["One\n\n", (1, 0), (2, 0), "Scanned by an app\n\n"]
    assert (3, 0) not in pieces(content)


@pytest.mark.parametrize(("mode", "rotation"), [("RGB", 0), ("L", 90), ("CMYK", 0), ("1", 270)])
def test_a_scan_is_seen_as_a_viewer_shows_it(mode, rotation):
    scan = SCAN.convert(mode)
    width, height, rgb = Source(pdf(scan, rotation=rotation), "image", (0, 0)).pixels(2048)
    shown = np.asarray(scan.convert("RGB").rotate(-rotation, expand=True), int)
    assert abs(np.frombuffer(rgb, np.uint8).reshape(height, width, 3) - shown).mean() < 4


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pdf("One", password="secret", algorithm="AES-128"), "needs a password"),
        (lambda: pdf("One")[:200], "damaged"),
        (lambda: pdf(""), "neither text nor scans"),
        (lambda: b"word " * 10**6, "larger --context"),
    ],
)
def test_a_refusal_names_its_cause(make, words):
    with pytest.raises(UnusableError, match=words):
        pieces(make())


def test_a_huge_pdf_is_read_no_further_than_the_context_goes(monkeypatch):
    content, pages = pdf(*["word " * 200] * 100), []
    monkeypatch.setattr(documents, "stop_if_cancelled", lambda: pages.append(1))
    with pytest.raises(UnusableError, match="larger --context"):
        pieces(content, 2500)
    assert len(pages) == 3
