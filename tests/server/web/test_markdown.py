"""The renderer and the page's routes, without a browser."""

import re
import time
from html.parser import HTMLParser

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.server.http.errors import ApiError
from keepwarm.server.web import markdown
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
    *(ATTACK, "</pre>", "<!--", '" onclick="a'),
)
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)

TAGS = re.compile("a|blockquote|br|code|em|h[1-6r]|li|[ou]l|p|pre|s|strong|t(able|body|head|[dhr])")
MATH_TAGS = re.compile(
    "m(ath|[ino]|row|text|space|frac|sqrt|root|sub|sup|subsup|under|over|underover|table|t[dr])"
)
MATH_ATTRIBUTES = {"accent", "class", "display", "linethickness", "lspace", "movablelimits"}
MATH_ATTRIBUTES |= {"rspace", "stretchy", "width"}
FORMULA_PARTS = (
    *("x", "12", "^", "_", "{", "}", "&", "<", '"', "[", "]", "\\\\", "\\", r"\frac", r"\sqrt"),
    *(r"\left", r"\right", r"\text{", r"\begin{cases}", r"\end{cases}", r"\mathbb", ATTACK),
)


class Harmless(HTMLParser):
    def handle_starttag(self, tag, attrs):
        if MATH_TAGS.fullmatch(tag):
            assert dict(attrs).keys() <= MATH_ATTRIBUTES
            return
        assert TAGS.fullmatch(tag)
        assert dict(attrs).keys() <= {"class", "href", "start", "title"}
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
        (r"$$\sqrt[3]\pi$$", "<mroot><mi>π</mi><mrow><mn>3</mn></mrow></mroot>"),
        (r"\[\sum_i \text{if a}\]", "</munder><mtext>if\N{NO-BREAK SPACE}a</mtext>"),
        ("So:\n\\[\na\n+ b\n\\]", '<math display="block"><mrow><mi>a</mi><mo stretchy="false">+'),
        (r"\(\begin{pmatrix}a&b\\c&d\end{pmatrix}\)", "<mi>b</mi></mrow></mtd></mtr><mtr>"),
        (r"\(\unheard{of} < 1\)", r"<code>\(\unheard{of} &lt; 1\)</code>"),
        (rf"\({'{' * 400}{'}' * 400}\)", r"<code>\({{{"),
    ],
    ids=lambda text: text[:20],
)
def test_what_models_write_beyond_commonmark(text, wanted):
    assert wanted in "".join(blocks(text))


def test_only_the_last_blocks_come_again():
    assert streamed(TEXT) == blocks(TEXT)
    assert markdown.render(f"{TEXT}\n\nOne.\r\n\r\nTwo").rest == "One.\r\n\r\nTwo"


@pytest.mark.parametrize(
    "text",
    [
        "a" * (markdown.MOST_CHARACTERS + 1),
        ("a|" * 200 + "\n" + "-|" * 200 + "\na" * 200 + "\n\n") * 99,
        "> " * 120 + "lost",
        "[" * markdown.MOST_CHARACTERS,
    ],
    ids=["long", "vast-tables", "deep", "slow"],
)
def test_text_past_the_limits_is_refused(server, text):
    response = httpx.post(f"{server.url}/page/markdown", json={"text": text}, timeout=60)
    assert refusal(response)["param"] == "text"


@pytest.mark.parametrize(
    "piece",
    ["[", "![", "http://a[", "[ http://a ", "\\[\n", ">" * 80 + "a\n" + "b\n" * 100],
    ids=lambda piece: piece[:12],
)
def test_slow_text_is_refused_in_time(monkeypatch, piece):
    monkeypatch.setattr(markdown, "MOST_SECONDS", 0.05)
    began = time.thread_time()
    with pytest.raises(ApiError, match="too long"):
        markdown.render(piece * (markdown.MOST_CHARACTERS // len(piece)))
    assert time.thread_time() - began < 1


@pytest.mark.parametrize("name", ["", "views", "absent.js", "..%2f__init__.py", "%00", "a" * 300])
def test_nothing_but_the_pages_files_is_served(server, name):
    assert httpx.get(f"{server.url}/page/{name}").status_code == 404


def test_a_file_is_checked_each_time_and_sent_once(server):
    first = httpx.get(f"{server.url}/page/main.js")
    again = httpx.get(first.url, headers={"if-none-match": first.headers["etag"]})
    assert (first.headers["cache-control"], again.status_code) == ("no-cache", 304)
