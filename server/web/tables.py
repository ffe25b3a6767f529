"""Tables that keep all their text. GitHub's end a cell at any bar, and drop the cells left over."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table

from keepwarm.server.web.syntax import FORMULAS

SPAN = re.compile("|".join([r"``.{1,500}?``|`[^`]{1,500}`", *FORMULAS.values()]))
BAR = re.compile(r"(?<!\\)\|")
EDGES = re.compile(r"^\||(?<!\\)\|$")
SPACE_BEFORE_BREAK = re.compile(rf"({SPAN.pattern})|(?<=\S) (?=<br)")
HIDDEN_BAR = "\0"  # markdown-it has replaced any that the text had


def extend(parser: MarkdownIt) -> None:
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    first = len(state.tokens)
    if not (table(state, start, end, silent) or _with_bars_hidden(state, start, end, silent)):
        return False
    tokens = state.tokens[first:]
    columns = sum(token.type == "th_open" for token in tokens)
    cells = [token for token in tokens if token.type == "inline"]
    for row, line in enumerate(t.map[0] for t in tokens if t.type == "tr_open" and t.map):
        texts = _cells(state.src[state.bMarks[line] : state.eMarks[line]], columns)
        for column, text in enumerate(texts):
            cells[row * columns + column].content = text
    return True


def _with_bars_hidden(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """For a heading with a bar in its code or formula."""
    source, left, right = state.src, state.bMarks[start], state.eMarks[start]
    if HIDDEN_BAR not in (heading := _hide_bars(source[left:right])):
        return False
    state.src = source[:left] + heading + source[right:]
    is_table = table(state, start, end, silent)
    state.src = source
    return is_table


def _hide_bars(row: str) -> str:
    return SPAN.sub(lambda span: BAR.sub(HIDDEN_BAR, span[0]), row) if "|" in row else row


def _cells(row: str, columns: int) -> list[str]:
    """Any that are left over stay in the last one."""
    row = EDGES.sub("", row.strip())
    if len(BAR.findall(row)) >= columns:
        row = _hide_bars(row)
    cells = BAR.split(row, columns - 1) if columns > 1 else [row]
    return [_unescaped(cell.strip()).replace(HIDDEN_BAR, "|") for cell in cells]


def _unescaped(cell: str) -> str:
    cell = SPACE_BEFORE_BREAK.sub(lambda found: found[1] or "", cell)
    is_norm = ("$" in cell or "\\(" in cell) and cell.count("\\|") % 2 == 0  # as in $\|x\|$
    return cell if is_norm else cell.replace("\\|", "|")
