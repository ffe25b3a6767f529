"""A model's Markdown as HTML that runs nothing and fetches nothing.

The server renders it, so that no JavaScript is vendored or built.
markdown-it escapes all of the text, so the only tags are those that it writes itself.
"""

import io
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType

from keepwarm.server.http.errors import invalid
from keepwarm.server.web import formulas, literal, syntax, tables

MOST_TOKENS = 100_000
MOST_NESTING = 90  # at 100, markdown-it drops the text without a word
# Of the processor's time. markdown-it reads text again for each level of brackets or quotation
# around it, so some text costs a hundred times what prose does.
MOST_SECONDS = 1
# More text can change the last block, and can join it to the one before: "1. a\n\n2" + ". b".
OPEN_BLOCKS = 2
LANGUAGE = re.compile(r"\s*[\w+#-]*\s*")


@dataclass(frozen=True)
class Rendering:
    """No text that follows can change `settled`, so only the `rest` needs to come again."""

    settled: list[str]  # the HTML of each block
    open: list[str]
    rest: str  # the source of `open`


class _Renderer(RendererHTML):
    def list_item_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        """It keeps its number, unless that is the 1 that Markdown allows for every item."""
        number = tokens[idx].info
        return "<li>" if number in ("", "1") else f'<li value="{number}">'

    def image(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        """As a link, because an image's address could carry the chat to another host."""
        address = escapeHtml(str(tokens[idx].attrs["src"]))
        return f'<a href="{address}">{escapeHtml(tokens[idx].content) or address}</a>'

    def formula(self, tokens: Sequence[Token], idx: int, _: object, env: EnvType) -> str:
        _check_time(env)
        opening, source = tokens[idx].markup, tokens[idx].content
        mathml = formulas.to_mathml(source, display=opening in syntax.DISPLAY_ENDS)
        return mathml or f"<code>{escapeHtml(opening + source + syntax.ENDS[opening])}</code>"


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return literal.SAFE_LINK.match(url) is not None

    def normalizeLinkText(self, link: str) -> str:  # noqa: N802
        """As it was written: decoded, an address can look like another's."""
        return link


def _refuse_too_much(state: StateBlock, *_: object) -> bool:
    """Short rows are filled out, so a little text can make a vast table."""
    if state.level > MOST_NESTING:
        raise invalid("text", "its lists or quotations are nested too deeply to render.")
    if len(state.tokens) > MOST_TOKENS:
        raise invalid("text", "it has too many table cells or blocks to render.")
    return False


def _refuse_too_slow(state: StateBlock | StateInline, *_: object) -> bool:
    _check_time(state.env)
    return False


def _check_time(env: EnvType) -> None:
    if time.thread_time() > env["deadline"]:
        raise invalid("text", "it takes too long to render.")


_parser = _Parser("js-default", {"html": False, "breaks": True}, renderer_cls=_Renderer)
_parser.disable("reference")  # a late definition would change settled blocks
_parser.block.ruler.before("table", "limit", _refuse_too_much)
# As an "alt" it is also called for each line that a block looks ahead at.
_parser.block.ruler.before("table", "time", _refuse_too_slow, {"alt": ["paragraph", "blockquote"]})
_parser.inline.ruler.after("text", "time", _refuse_too_slow)
for _rules in syntax, literal, tables:
    _rules.extend(_parser)


def render(text: str) -> Rendering:
    env = {"deadline": time.thread_time() + MOST_SECONDS}
    tokens = _parser.parse(text, env)
    for token in tokens:
        if style := token.attrs.pop("style", None):  # the page's policy forbids inline styles
            token.attrs["class"] = str(style).removeprefix("text-align:")
        if token.type == "fence" and not LANGUAGE.fullmatch(token.info):  # it is code, or a name
            token.attrs["title"] = token.info.strip()
    first_lines = {
        i: token.map[0] for i, token in enumerate(tokens) if token.map and not token.level
    }
    blocks = [
        _parser.renderer.render(tokens[start:end], _parser.options, env)
        for start, end in pairwise([*first_lines, len(tokens)])
    ]
    settled = max(0, len(blocks) - OPEN_BLOCKS)
    line = list(first_lines.values())[settled] if settled else 0
    rest = "".join(io.StringIO(text, newline="").readlines()[line:])
    return Rendering(blocks[:settled], blocks[settled:], rest)
