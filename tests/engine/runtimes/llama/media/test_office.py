import io
from datetime import date, datetime

import openpyxl
import pytest

from keepwarm.engine.runtimes.llama.media import office
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.sources import facts_of
from tests.samples import archive

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
OPEN = "urn:oasis:names:tc:opendocument:xmlns"


def text_of(content):
    return "".join(facts_of(content, 10000, may_be_text=True)["pieces"]).rstrip("\n")


def run(text):
    return f"<r><t>{text}</t></r>"


def paragraph(text):
    return f"<p>{run(text)}</p>"


def word_file(document, **others):
    parts = {"document": document, **others}.items()
    opening = f'<part xmlns="{WORD}" xmlns:w="{WORD}">'
    return archive(**{f"word/{name}.xml": f"{opening}{body}</part>" for name, body in parts})


def open_document(body):
    spaces = f'xmlns="{OPEN}:text:1.0" xmlns:t="{OPEN}:table:1.0" xmlns:o="{OPEN}:office:1.0"'
    return archive(**{"content.xml": f"<o:body {spaces}>{body}</o:body>"})


def open_row(*cells, times=1):
    inside = "".join(
        f'<t:table-cell t:number-columns-repeated="{count}"><p>{text}</p></t:table-cell>'
        for text, count in cells
    )
    return f'<t:table-row t:number-rows-repeated="{times}">{inside}</t:table-row>'


def workbook(*rows, **cells):
    book = openpyxl.Workbook()
    book.active.title = "Costs"
    for row in rows:
        book.active.append(row)
    for name, value in cells.items():
        book.create_sheet(f"Has {name}")[name] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (paragraph("Grüße") + paragraph("a &lt; 2*3 {x}\\_"), "Grüße\na < 2*3 {x}\\_"),
        ("<p><pPr><tabs><tab/></tabs></pPr><t>1</t><br/><t>2</t><tab/><t>3</t></p>", "1\n2\t3"),
        (f'{run(10)}<r><rPr><vertAlign w:val="superscript"/></rPr><t>3</t></r>', "10^3"),
        (f"<f><num>{run(1)}</num><den>{run(2)}</den></f>", "(1)/(2)"),
        (f"<del><r><delText>old</delText></r></del><ins>{run('new')}</ins>", "new"),
        (f"<Choice>{paragraph('box')}</Choice><Fallback>{paragraph('box')}</Fallback>", "box"),
        (
            f"<tbl><tr><tc>{paragraph('tea')}</tc><tc><p/></tc><tc>{paragraph(3)}</tc></tr></tbl>",
            "tea |  | 3",
        ),
        (
            f'<tr><tc><tcPr><gridSpan w:val="2"/></tcPr>{paragraph("sum")}</tc>'
            f"<sdt><sdtContent><tc>{paragraph(3)}</tc></sdtContent></sdt></tr>",
            "sum |  | 3",
        ),
    ],
    ids=["text", "breaks", "power", "fraction", "changes", "text box", "table", "form"],
)  # fmt: skip
def test_a_word_file_keeps_its_words_apart(body, text):
    assert text_of(word_file(body)) == text


def test_a_word_file_gives_its_header_and_footnotes():
    notes = '<footnote w:type="separator" w:id="0"><p/></footnote>'
    notes += f'<footnote w:id="1">{paragraph("Net.")}</footnote>'
    body = f'<p>{run(5)}<footnoteReference w:id="1"/></p>'
    content = word_file(body, footnotes=notes, header1=paragraph("Invoice 42"))
    assert text_of(content) == "Invoice 42\n\n5[1]\n\n[1] Net."


def test_slides_come_in_the_order_shown_with_their_notes():
    def links(kind, **targets):
        each = (f'<l Id="{i}" Type="{LINKS}/{kind}" Target="{to}"/>' for i, to in targets.items())
        return f"<links>{''.join(each)}</links>"

    parts = {
        "presentation.xml": f'<p xmlns:r="{LINKS}"><sldId r:id="b"/><sldId r:id="a"/></p>',
        "_rels/presentation.xml.rels": links("slide", a="slides/1.xml", b="/ppt/slides/2.xml"),
        "slides/_rels/2.xml.rels": links("notesSlide", a="../notes.xml"),
        "slides/1.xml": paragraph("End"),
        "slides/2.xml": paragraph("Start"),
        "notes.xml": paragraph("Smile."),
    }
    content = archive(**{f"ppt/{name}": markup for name, markup in parts.items()})
    assert text_of(content) == "Slide 1\nStart\n\nNotes on slide 1\nSmile.\n\nSlide 2\nEnd"


def test_a_workbook_gives_each_sheets_values_in_their_columns():
    rows = ["tea,\ngreen", None, date(2024, 2, 1)], [0.1 + 0.2, 0, datetime(2024, 2, 1, 9, 30)]
    assert text_of(workbook(*rows, [], ["=A2*2"], B9="far")) == (
        "Costs\ntea, green |  | 2024-02-01\n0.3 | 0 | 2024-02-01 09:30:00\n=A2*2\n\nHas B9\n | far"
    )


def test_an_open_document_gives_its_spaces_and_repeated_cells():
    text = '<h>Head</h><p>a<s c="2"/><span>b</span>c<line-break/>d</p>'
    rows = open_row(("7", 2), ("", 1), ("8", 1), ("", 16380)) + open_row(("", 16384), times=10**6)
    content = open_document(f'{text}<t:table t:name="Costs">{rows}</t:table>')
    assert text_of(content) == "Head\na  bc\nd\nCosts\n7 | 7 |  | 8"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: word_file("<p><r><drawing/></r></p>"), "has no text"),
        (lambda: word_file(" " * office.MOST_MARKUP), "too long"),
        (lambda: word_file("<p>" * 10**4 + "</p>" * 10**4), "damaged"),
        (lambda: archive(**{"content.xml": '<!DOCTYPE p [<!ENTITY a "b">]><t>&a;</t>'}), "damaged"),
        (lambda: open_document(open_row(("a", 999), times=10**12)), "larger --context"),
        (lambda: open_document('<s c="9999"/>' * 10**4), "larger --context"),
        (lambda: workbook(*[["word " * 999]] * 9), "larger --context"),
        (lambda: archive(**{"Index/Document.iwa": "\0"}), "saved as PDF, DOCX"),
    ],
)
def test_a_refusal_names_its_cause(make, words):
    with pytest.raises(UnusableError, match=words):
        text_of(make())
