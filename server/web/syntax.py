"""What models write and CommonMark lacks, as markdown-it rules: bare addresses, <br> and TeX."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

SCHEME = re.compile(r"(?<![a-z0-9])https?\Z", re.IGNORECASE)
# Brackets belong to an address only in pairs, and the punctuation after it never does.
AFTER_SCHEME = re.compile(
    r"://(?=[\w\[])(?:[^\s<>()\[\]`\"\u2018-\u201f\u3000-\u303f\uff00-\uff20]"
    r"|\([^\s<>()]{0,200}\)|\[[^\s<>\[\]]{0,200}\]){1,2000}(?<![.,:;!?'*_~\\])"
)
BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
# A formula's length is bounded, so that many unclosed ones take linear time.
FORMULA = re.compile(
    r"\\\((?P<inline>(?:(?!\\\().){1,1000}?)\\\)"
    r"|\\\[(?P<display>(?:(?!\\\[).){1,2000}?)\\\]"
    r"|\$\$(?P<display_dollars>[^$]{1,2000})\$\$"
    # Pandoc's rule, which leaves "$5 or $6" alone; nor is "$HOME/$USER" a formula.
    r"|(?<![\w$])\$(?P<dollars>(?!\s)[^$`\n]{1,500})(?<![\s\\])\$(?![a-zA-Z0-9_{(])",
    re.DOTALL,
)
DISPLAY_ENDS = {r"\[": r"\]", "$$": "$$"}


def extend(parser: MarkdownIt) -> None:
    for rule in _address, _break, _formula:
        parser.inline.ruler.before("escape", rule.__name__, rule)
    parser.block.ruler.before("fence", "formula", _formula_block, {"alt": ["paragraph"]})


def _address(state: StateInline, silent: bool) -> bool:
    """Rules run at punctuation, so the scheme has already been taken as text."""
    if silent or state.linkLevel:
        return False
    scheme = SCHEME.search(state.pending[-6:])
    rest = scheme and AFTER_SCHEME.match(state.src, state.pos, state.posMax)
    if not (scheme and rest):
        return False
    address = scheme[0] + rest[0]
    state.pending = state.pending.removesuffix(scheme[0])
    state.push("link_open", "a", 1).attrs["href"] = state.md.normalizeLink(address)
    state.push("text", "", 0).content = address
    state.push("link_close", "a", -1)
    state.pos = rest.end()
    return True


def _break(state: StateInline, silent: bool) -> bool:
    if not (match := BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = match.end()
    return True


def _formula(state: StateInline, silent: bool) -> bool:
    if not (match := FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        kind = str(match.lastgroup)
        token = state.push("formula", "math", 0)
        token.content, token.markup, token.block = match[kind], match[0], "display" in kind
    state.pos = match.end()
    return True


def _formula_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Its lines may look like a list or a heading. A blank line ends one that is not closed."""

    def text(line: int) -> str:
        return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].strip()

    if state.is_code_block(start) or not (closing := DISPLAY_ENDS.get(text(start))):
        return False
    if silent:
        return True
    lines = [text(start)]
    for line in range(start + 1, end):
        if not text(line) or state.sCount[line] < state.blkIndent:
            break
        lines.append(text(line))
        if closing in lines[-1]:
            break
    state.line = start + len(lines)
    state.push("paragraph_open", "p", 1).map = [start, state.line]
    inline = state.push("inline", "", 0)
    inline.content, inline.children = "\n".join(lines), []
    state.push("paragraph_close", "p", -1)
    return True
