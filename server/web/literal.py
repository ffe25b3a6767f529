"""Text that CommonMark would take for markup, and so lose: 2*3*4, __init__.py, C:\\dir\\_files.

Where a character could be either, it is text. A stray asterisk costs less than a wrong product.
"""

import re
from types import SimpleNamespace

from markdown_it import MarkdownIt, helpers
from markdown_it.rules_block import StateBlock, paragraph
from markdown_it.rules_inline import StateInline, emphasis

NAME = re.compile(r"__\w{1,99}__|_\w{1,99}_(?=\.\w|\()")
ESCAPE = re.compile(r"\\[*_`#$|~<>]|(?<=\d)\\\.(?!\S)")
# In a word, these mark a path or a pattern, whose backslashes are its own.
PATH = re.compile(r"\\[^\W_]|\\\\|[^\W_]\\(?:[_$]\w|\*\.[\w*])|¯")
DRIVE = re.compile(r"\b[A-Za-z]:\\.*\Z")  # its folders' names may have spaces
REACH = 200  # characters to each side in which those are looked for
# A number that is the whole answer, a comparison, Python's prompt, a line of a sum, or cron's.
NO_BLOCK = re.compile(
    r"\d+[.)]\s*$|>[=\d]|>>> |\+ +\d[\d.,]*\s*$|[-+*#>]\s*$|\* +([\d*][\d*,/-]* +){2}(\* +){2}\S"
)
SAFE_LINK = re.compile("https?://|mailto:", re.IGNORECASE)
DESTINATION = re.compile(rf"\]\(\s*<?(?:{SAFE_LINK.pattern})", re.IGNORECASE)
LAST_SPACED_LETTER = "\u058f"  # later scripts, such as Chinese, have bold in mid-sentence


def extend(parser: MarkdownIt) -> None:
    parser.disable("entity")  # HTML is shown as text, so its entities are too
    parser.inline.ruler.at("escape", _backslash)
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.block.ruler.before("blockquote", "no block", _no_block)
    parser.helpers = SimpleNamespace(**vars(helpers) | {"parseLinkLabel": _label_end})  # type: ignore[assignment]


def _as_text(state: StateInline, silent: bool, text: str, end: int) -> bool:
    if not silent:
        state.pending += text
    state.pos = end
    return True


def _backslash(state: StateInline, silent: bool) -> bool:
    source, at = state.src, state.pos
    if not ESCAPE.match(source, at, state.posMax):
        return False
    before, after = source[max(0, at - REACH) : at + 1], source[at : at + REACH]
    word = before.split()[-1] + after.split()[0][1:]
    if PATH.search(word) or DRIVE.search(before):
        return False
    return _as_text(state, silent, source[at + 1], at + 2)


def _emphasis(state: StateInline, silent: bool) -> bool:
    source, start, known = state.src, state.pos, len(state.delimiters)
    if name := NAME.match(source, start, state.posMax):
        return _as_text(state, silent, name[0], name.end())
    if not emphasis.tokenize(state, silent):
        return False
    before, after = source[start - 1 : start] or " ", source[state.pos : state.pos + 2] or " "
    is_single = state.pos - start == 1
    follows_word = before.isalnum() and (is_single or before <= LAST_SPACED_LETTER)
    is_operator = follows_word or before in ")]}./\\^"
    is_wildcard = re.match(r"[,/)\]]|\.(?!\.)", after) or before == after[0] in "'\""
    has_operand = after[0].isalnum() if is_single else after[0].isdigit() and follows_word
    for delimiter in state.delimiters[known:]:
        delimiter.open &= not (is_operator or is_wildcard)
        delimiter.close &= not (has_operand or (is_single and before in "/("))
    return True


def _no_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    line = state.src[state.bMarks[start] + state.tShift[start] : state.eMarks[start]]
    return not state.level and bool(NO_BLOCK.match(line)) and paragraph(state, start, end, silent)


def _label_end(state: StateInline, start: int, is_flat: bool = False) -> int:
    """Only an address makes a link. `calls[0]()` is none."""
    end = helpers.parseLinkLabel(state, start, is_flat)
    return end if end >= 0 and DESTINATION.match(state.src, end) else -1
