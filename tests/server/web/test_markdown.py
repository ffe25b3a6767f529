"""The renderer and the page's routes, without a browser."""

import html
import re
import subprocess
import sys
import time
import timeit
from html.parser import HTMLParser

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.server.http.errors import ApiError
from keepwarm.server.web import markdown
from keepwarm.server.web.routes import MOST_CHARACTERS
from tests.server.common import refusal
from tests.server.web.script import ATTACK, TEXT

FRAGMENTS = (
    *("\n", "\n\n", "\r\n", "\r", "\N{LINE SEPARATOR}", " ", "    ", "word", "\N{FOX FACE}"),
    *("1", ". ", "- ", "> ", "# ", "```", "`", "**", "~~", "|", "a|b\n", "-|:-\n", "---", "==="),
    *("[a]", "![", "]", "(", ")", ": ", "<", ">", '"', "'", "\\", "&#106;", "&lt;", "\0"),
    *(
        "](https://a.example",
        "https://a.example",
        "javascript:a",
        "data:image/png;a",
        "//a.example",
    ),
    *("\\(", "\\)", "\\[", "\\]", "$", "$$", "^", "{", "}", "\\frac", "\\text{", "<br>"),
    *("*", "_", "+ ", "C:", "\\|"),
    *(ATTACK, "</pre>", "<!--", '" onclick="a'),
)
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)

TAGS = re.compile("a|blockquote|br|code|em|h[1-6r]|li|[ou]l|p|pre|s|strong|t(able|body|head|[dhr])")
MATH_TAGS = re.compile(
    "m(ath|[ino]|row|text|space|frac|sqrt|root|sub|sup|subsup|under|over|underover|table|t[dr]"
    "|style|padded|phantom|enclose)"
)
MATH_ATTRIBUTES = {"accent", "display", "linethickness", "lspace", "movablelimits", "rspace"}
MATH_ATTRIBUTES |= {"stretchy", "width", "columnalign", "displaystyle", "form", "mathvariant"}
MATH_ATTRIBUTES |= {"maxsize", "minsize", "notation", "scriptlevel"}
FORMULA_PARTS = (
    *("x", "12", "^", "_", "{", "}", "&", "<", '"', "[", "]", "\\\\", "\\", r"\frac", r"\sqrt"),
    *(r"\left", r"\right", r"\text{", r"\begin{cases}", r"\end{cases}", r"\mathbb", ATTACK),
    *(r"\href{javascript:a}", r"\style{color:red}", r"\class{notice}", r"\unicode{x3c}", "&#x3c;"),
    *(r"\hspace{", r"\color{", r"\verb|", "|", r"\operatorname{", r"\tag{", r"\hbox{", "$"),
)
FRACTIONS = "$$" + r"\frac12" * 250 + "$$\n\n"


class Harmless(HTMLParser):
    def handle_starttag(self, tag, attrs):
        if MATH_TAGS.fullmatch(tag):
            assert dict(attrs).keys() <= MATH_ATTRIBUTES
            return
        assert TAGS.fullmatch(tag)
        assert dict(attrs).keys() <= {"class", "href", "start", "title", "value"}
        assert dict(attrs).get("href", "https://").startswith(("https://", "http://", "mailto:"))


def blocks(text):
    rendering = markdown.render(text)
    return rendering.settled + rendering.open


def streamed(pieces):
    settled, rendering = [], markdown.render("")
    for piece in pieces:
        rendering = markdown.render(rendering.rest + piece)
        settled += rendering.settled
    return settled + rendering.open


@given(texts)
def test_any_text_gives_only_harmless_tags(text):
    Harmless().feed("".join(blocks(text)))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "[a](JavaScript:alert(1)) [b](&#106;avascript:alert(1)) <vbscript:a>",
        "[a](/v1/sessions) [b](//a.example) [c]() ![d]()",
        "![a](data:image/png;base64,AAAA)",
        '![" onload="a](https://a.example/"><b>)',
        r"\(\href{javascript:alert(1)}{a} \style{position:fixed}{b} \class{notice}{c}\)",
        r"\(\text{<img src=x onerror=alert(1)>} \text{&lt;b&gt;&#x3c;b&#x3e;} \verb|<b>|\)",
        r'\(\color{a" onclick="b}c \hspace{1" onclick="b} \unicode{x3c}b\unicode{x3e}\)',
        '```"><script>\n</pre><script>\n```',
    ],
)
def test_known_attacks_give_only_harmless_tags(text):
    Harmless().feed("".join(blocks(text)))


@given(texts)
def test_rendering_a_character_at_a_time_gives_the_same_blocks(text):
    assert streamed(text) == blocks(text)


@given(st.lists(st.sampled_from(FORMULA_PARTS), max_size=12).map("".join))
def test_any_formula_gives_only_harmless_tags(source):
    Harmless().feed("".join(blocks(rf"\({source}\)")))


@pytest.mark.parametrize(("depth", "is_drawn"), [(2, True), (14, False)])
def test_a_formula_that_doubles_at_each_level_stays_text(depth, is_drawn):
    (block,) = blocks("$$" + r"\sideset{_a}{_b}" * depth + "x$$")
    assert ("<math" in block) == is_drawn


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("(https://a.example/b_(c)).", '(<a href="https://a.example/b_(c)">'),
        ("**https://a.example/?a&b**", '<strong><a href="https://a.example/?a&amp;b">'),
        ("[https://a.example](https://b.example)", '"https://b.example">https://a.example</a></p>'),
        ("`https://a.example <br> $x$`", "<code>https://a.example &lt;br&gt; $x$</code>"),
        ("$5 or $6, and $HOME/$USER", "<p>$5 or $6, and $HOME/$USER</p>"),
        (r"$\frac12$", "<mfrac><mn>1</mn><mn>2</mn></mfrac>"),
        (r"\(a_i^{2.5}\)", "<msubsup><mi>a</mi><mi>i</mi><mrow><mn>2.5</mn></mrow></msubsup>"),
        (r"$$\sqrt[3]\pi$$", "<mroot><mi>π</mi><mn>3</mn></mroot>"),
        (r"\[\sum_i \text{if a}\]", "</munder><mtext>if\N{NO-BREAK SPACE}a</mtext>"),
        ("So:\n\\[\na\n+ b\n\\]", '<math display="block"><mrow><mi>a</mi><mo>+'),
        (r"\(\begin{pmatrix}a&b\\c&d\end{pmatrix}\)", "<mi>b</mi></mtd></mtr><mtr>"),
        (r"\(\unheard{of} < 1\)", r"<code>\(\unheard{of} &lt; 1\)</code>"),
        (rf"\[{'{' * 990}{'}' * 990}\]", r"<code>\[{{{"),
        (r"$\frac{a}$ $a^{b$", r"<code>$\frac{a}$</code> <code>$a^{b$</code>"),
        (r"\(\def\a{\a\a}\a\)", r"<code>\(\def"),
        (r"$5% + x$", "<mn>5</mn><mi>%</mi><mo>+</mo><mi>x</mi>"),
        (r"$\text{<b>50\%&amp;}$", "<mtext>&lt;b&gt;50%&amp;amp;</mtext>"),
        (r"$\hspace{999em}\rule{1em}{999em}$", '<mspace></mspace><mspace width="1em"></mspace>'),
        (r"$\begin{aligned}a&=b\\c&=d\end{aligned}$", '</mtr><mtr><mtd columnalign="right"><mi>c'),
        (r"$a\\b$", "<mtr><mtd><mi>a</mi></mtd></mtr><mtr>"),
        (
            r"$\mathrm{d}\sin x$",
            '"normal">d</mi></mrow></mrow><mo lspace="0.1em" rspace="0.15em">sin',
        ),
        ("main.py, a@b.example, ftp://a.example", "<p>main.py, a@b.example, ftp://a.example</p>"),
        ("https://a.example/%41\N{IDEOGRAPHIC FULL STOP}b", ">https://a.example/%41</a>"),
        ("_https://a.example/b_", '<em><a href="https://a.example/b">'),
    ],
    ids=lambda text: text[:20],
)
def test_what_models_write_beyond_commonmark(text, wanted):
    assert wanted in "".join(blocks(text))


def shown(text):
    return html.unescape(re.sub("<[^>]*>", "", "".join(blocks(text)))).strip()


@pytest.mark.parametrize(
    "text",
    [
        *("2*3*4 = 24", "5*x + 3*y", "(a+b)*(c+d)*e", "x**2 + y**2", "a[i]*b[j]*c", "长*宽*高"),
        *("f(*args, **kwargs) is x*y or x**2", "COUNT(*) and COUNT(*)", "'*' or '*'", ".*a.*"),
        *("src/*.py and lib/*.js", '"*.py" or "*.js"', "**/*.ts and a/**/b", "*p = dir/*"),
        *("__init__.py", 'if __name__ == "__main__":', "a.__dict__", "_version_.py", "a_b_c"),
        *(r"C:\Users\me\_files", r"C:\Program Files\#1", r"\\host\share\$x", r"dir\_a", r"D:\*.*"),
        *(r"\d+\.\d+\$", r"¯\_(ツ)_/¯", r"\"quoted\" \{a\} \\", "C:\\temp\\\nand make \\\nall"),
        *("&nbsp; or &lt; or &#65;", "the <br> tag", "calls[0]()", 'calls[0]("a")', "![a]()"),
        *("1984.", ">= 5", ">5 years", ">>> 1 + 1", "+ 34", "*", "* * * * * backup.sh"),
    ],
)
def test_text_that_only_looks_like_markup_is_shown_as_written(text):
    assert shown(text) == text


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("*a* (**b**), _c_ __d e__", "<em>a</em> (<strong>b</strong>), <em>c</em> <strong>d e<"),
        ("***a*** **b *c***", "<em><strong>a</strong></em> <strong>b <em>c</em></strong>"),
        ('**"A":** *...b* **C**at', "&quot;:</strong> <em>...b</em> <strong>C</strong>at"),
        ("这是**重点**内容", "这是<strong>重点</strong>内容"),
        ("**2*3*4** **__init__.py**", "<strong>2*3*4</strong> <strong>__init__.py</strong>"),
        (r"**C:\dir\**", "<strong>C:\\dir\\</strong>"),
        (r"1\. \*a\* \_b\_ \$5 \#1", "<p>1. *a* _b_ $5 #1</p>"),
        ("3. a\n7. b", '<li value="7">b'),
        ("1. a\n1. b", "<li>a</li>\n<li>b"),
        ("```print(1)\n```", 'title="print(1)"'),
        ("```sh rm -r a\n```", 'title="sh rm -r a"'),
        ("a<br>b", "a<br>\nb"),
    ],
)
def test_markup_is_still_markup(text, wanted):
    assert wanted in "".join(blocks(text))


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| $P(A|B)$ | last |", ["P(A|B)", "last"]),
        (r"| $P(A\|B)$ | \(|x|\) |", ["P(A|B)", "|x|"]),
        (r"| $\|x\|$ | a \| b |", ["‖x‖", "a | b"]),
        ("| `a || b` | `c \\| d` |", ["a || b", "c | d"]),
        ("| $5 | 6$ |", ["$5", "6$"]),
        ("| <br> | a <br> b |", ["<br>", "a\n b"]),
    ],
)
@pytest.mark.parametrize("table", ["| a | b |\n|-|-|\n{}", "> {}\n> |-|-|"], ids=["body", "head"])
def test_a_bar_in_code_or_a_formula_ends_no_cell(table, row, cells):
    found = re.findall("<t[dh]>(.*?)</t[dh]>", "".join(blocks(table.format(row))), re.DOTALL)
    assert [html.unescape(re.sub("<[^>]*>", "", cell)) for cell in found[-2:]] == cells


@given(st.lists(st.sampled_from(["|", " ", "\\|", "`", "w", "w", "*"]), max_size=20).map("".join))
def test_no_row_loses_a_word(row):
    assert shown(f"a|b\n-|-\n|{row}").count("w") == row.count("w")


def test_the_page_is_served_without_the_renderers_libraries():
    code = "import sys, keepwarm.server.web.routes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "keepwarm.server.web" in loaded
    assert not {"latex2mathml", "linkify_it", "markdown_it", "mdit_py_plugins"} & set(loaded)


def test_only_the_last_blocks_come_again():
    assert streamed(TEXT) == blocks(TEXT)
    assert markdown.render(f"{TEXT}\n\nOne.\r\n\r\nTwo").rest == "One.\r\n\r\nTwo"


@pytest.mark.parametrize(
    "text",
    [
        "a" * (MOST_CHARACTERS + 1),
        ("a|" * 200 + "\n" + "-|" * 200 + "\na" * 200 + "\n\n") * 99,
        "> " * 120 + "lost",
        "[" * MOST_CHARACTERS,
    ],
    ids=["long", "vast-tables", "deep", "slow"],
)
def test_text_past_the_limits_is_refused(server, text):
    response = httpx.post(f"{server.url}/page/markdown", json={"text": text}, timeout=60)
    assert refusal(response)["param"] == "text"


@pytest.mark.parametrize(
    "piece",
    ["[", "![", "http://a[", "[ http://a ", "\\[\n", ">" * 80 + "a\n" + "b\n" * 100, FRACTIONS],
    ids=lambda piece: piece[:12],
)
def test_slow_text_is_refused_in_time(monkeypatch, piece):
    # About a twentieth of a second, and longer on a slower machine.
    moment = timeit.timeit("str(1).strip()", timer=time.thread_time, number=750_000)
    monkeypatch.setattr(markdown, "MOST_SECONDS", moment)
    began = time.thread_time()
    with pytest.raises(ApiError, match="too long"):
        markdown.render(piece * (MOST_CHARACTERS // len(piece)))
    assert time.thread_time() - began < 20 * moment


@pytest.mark.parametrize("name", ["", "views", "absent.js", "..%2f__init__.py", "%00", "a" * 300])
def test_nothing_but_the_pages_files_is_served(server, name):
    assert httpx.get(f"{server.url}/page/{name}").status_code == 404


def test_a_file_is_checked_each_time_and_sent_once(server):
    first = httpx.get(f"{server.url}/page/main.js")
    again = httpx.get(first.url, headers={"if-none-match": first.headers["etag"]})
    assert (first.headers["cache-control"], again.status_code) == ("no-cache", 304)
