"""What models write and CommonMark lacks, as markdown-it rules: bare addresses, <br> and TeX."""

import re

from linkify_it import LinkifyIt  # type: ignore[import-untyped]
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.texmath.index import RuleDictType, make_inline_func

# linkify-it would read on through code, quotation marks and Chinese punctuation.
ADDRESS = re.compile(r"[^\s`\u2018-\u201f\u3000-\u303f\uff00-\uff20]{0,2000}")
# One that stands apart is being spoken of: "the <br> tag".
BREAK = re.compile(r"""(?<=[^\s"'(])<br ?/?>|<br ?/?>(?=\w)""", re.IGNORECASE)
# By their opening. texmath's own patterns take "$HOME/$USER" for a formula, and miss one that is
# displayed within a line. Lengths are bounded, so that many unclosed ones take linear time.
FORMULAS = {
    r"\(": r"\\\(((?:(?!\\\().){1,1000}?)\\\)",
    r"\[": r"\\\[((?:(?!\\\[).){1,2000}?)\\\]",
    "$$": r"\$\$([^$]{1,2000})\$\$",
    "$": r"(?<![\w$\\])\$((?!\s)[^$`\n]{1,500})(?<![\s\\])\$(?![a-zA-Z0-9_{(])",  # Pandoc's rule
}
DISPLAY_ENDS = {r"\[": r"\]", "$$": "$$"}
ENDS = {**DISPLAY_ENDS, r"\(": r"\)", "$": "$"}


class _Addresses(LinkifyIt):  # type: ignore[misc]
    def match_at_start(self, text: str) -> object:
        found = ADDRESS.match(text)
        return super().match_at_start(found[0].rstrip("*_~") if found else "")


def extend(parser: MarkdownIt) -> None:
    parser.options["linkify"], parser.linkify = True, _Addresses()
    parser.core.ruler.disable("linkify")  # it takes "main.py" for an address, and has no deadline
    parser.inline.ruler.before("escape", "break", _break)
    for opening, pattern in FORMULAS.items():
        rex = re.compile(pattern, re.DOTALL)
        rule = RuleDictType(name="formula", rex=rex, tag=opening, tmpl="")
        parser.inline.ruler.before("escape", opening, make_inline_func(rule))
    parser.block.ruler.before("fence", "formula", _formula_block, {"alt": ["paragraph"]})


def _break(state: StateInline, silent: bool) -> bool:
    if not (match := BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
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
