"""The TeX that models write, as MathML, which browsers draw without a script or a font of ours.

It covers school and college formulas. Any other formula is shown as its source.
"""

import re
from html import escape

from keepwarm.server.web import tex_symbols as symbols

MOST_DEPTH = 40
TOKEN = re.compile(
    r"\\(?:text(?:bf|it|rm|tt)?|mbox|mathrm|operatorname|begin|end)\s*\{[^{}]*\}"
    r"|\\[a-zA-Z]+|\\.|\S",
    re.DOTALL,
)
CELL_ENDS = ("&", r"\\")


class _UnknownError(Exception):
    pass


def to_mathml(source: str, *, display: bool) -> str | None:
    """None for a formula that is unfinished, or has a command that is not known here."""
    try:
        body = _Parser(source).table(end="")
    except _UnknownError:
        return None
    return f'<math display="{"block" if display else "inline"}">{body}</math>'


def _tag(name: str, *children: str, **attributes: str) -> str:
    listed = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<{name}{listed}>{''.join(children)}</{name}>"


def _fenced(left: str, body: str, right: str) -> str:
    return _tag(
        "mrow", left and _tag("mo", escape(left)), body, right and _tag("mo", escape(right))
    )


class _Parser:
    def __init__(self, source: str) -> None:
        self._unread: list[str] = TOKEN.findall(source)[::-1]
        self._depth = 0

    def table(self, end: str, kind: str = "matrix") -> str:
        rows: list[list[str]] = [[]]
        while True:
            rows[-1].append(self._row(end, *CELL_ENDS))
            if (separator := self._take()) == end:
                break
            if separator != "&":
                rows.append([])
        if len(rows) == len(rows[0]) == 1:
            return rows[0][0]
        lines = (_tag("mtr", *(_tag("mtd", cell) for cell in row)) for row in rows)
        return _tag("mtable", *lines, **{"class": kind})

    def _peek(self) -> str:
        return self._unread[-1] if self._unread else ""

    def _take(self) -> str:
        return self._unread.pop() if self._unread else ""

    def _row(self, *ends: str) -> str:
        items = []
        while self._peek() not in ends:
            items.append(self._scripted())
        return _tag("mrow", *items)

    def _until(self, end: str) -> str:
        row = self._row(end)
        self._take()
        return row

    def _scripted(self) -> str:
        has_limits = self._peek().removeprefix("\\") in symbols.WITH_LIMITS
        if self._peek().isdecimal():
            base = self._number()
        else:
            base = _tag("mrow") if self._peek() in ("^", "_") else self._atom()
        scripts: dict[str, str] = {}
        while (mark := self._peek()) in ("^", "_") and mark not in scripts:
            self._take()
            scripts[mark] = self._atom()
        if not scripts:
            return base
        below, above = ("under", "over") if has_limits else ("sub", "sup")
        name = "m" + below * ("_" in scripts) + above * ("^" in scripts)
        return _tag(name, base, scripts.get("_", ""), scripts.get("^", ""))

    def _number(self) -> str:
        digits = ""
        while self._peek().isdecimal() or self._peek() == ".":
            digits += self._take()
        return _tag("mn", digits)

    def _atom(self) -> str:
        token = self._take()
        if token in ("", "}", *CELL_ENDS) or self._depth > MOST_DEPTH:
            raise _UnknownError
        self._depth += 1
        if token == "{":
            atom = self._until("}")
        elif token.startswith("\\"):
            atom = self._worded(token) if token[2:].endswith("}") else self._command(token[1:])
        else:
            atom = _symbol(symbols.TYPED.get(token, token))
        self._depth -= 1
        return atom

    def _worded(self, token: str) -> str:
        """A command whose argument is words, and not a formula."""
        name, _, words = token[1:-1].partition("{")
        if name.strip() == "begin" and words in symbols.ENVIRONMENTS:
            left, right, kind = symbols.ENVIRONMENTS[words]
            return _fenced(left, self.table(rf"\end{{{words}}}", kind), right)
        words = re.sub(r"\\([ ,%$&#_])", lambda match: match[1].replace(",", " "), words)
        if name.strip() in ("begin", "end") or "\\" in words:
            raise _UnknownError
        return _tag("mtext", escape(words).replace(" ", "\N{NO-BREAK SPACE}"))

    def _command(self, name: str) -> str:
        match name:
            case "frac" | "dfrac" | "tfrac" | "cfrac":
                return _tag("mfrac", self._atom(), self._atom())
            case "binom":
                pair = _tag("mfrac", self._atom(), self._atom(), linethickness="0")
                return _fenced("(", pair, ")")
            case "sqrt" if self._peek() == "[":
                self._take()
                index = self._until("]")
                return _tag("mroot", self._atom(), index)
            case "sqrt":
                return _tag("msqrt", self._atom())
            case "left":
                return _fenced(self._fence(), self._until(r"\right"), self._fence())
            case _ if name in symbols.STYLES:
                return _tag("mrow", self._atom(), **{"class": symbols.STYLES[name]})
            case _ if name in symbols.ALPHABETS:
                alphabet = symbols.ALPHABETS[name]
                return re.sub(r"(?<=>)[A-Z](?=<)", lambda m: alphabet[ord(m[0]) - 65], self._atom())
            case _ if name in symbols.ACCENTS:
                return _tag("mover", self._atom(), _tag("mo", symbols.ACCENTS[name]), accent="true")
        return _named(name)

    def _fence(self) -> str:
        token = self._take()
        fence = symbols.SIGNS.get(token[1:], "") if token.startswith("\\") else token
        if not fence:
            raise _UnknownError
        return fence.strip(".")


def _named(name: str) -> str:
    if name in symbols.SPACES:
        return _tag("mspace", width=f"{symbols.SPACES[name]}em")
    if name in symbols.FUNCTIONS:
        limits = {"movablelimits": "true"} if name in symbols.WITH_LIMITS else {}
        return _tag("mo", name, lspace="0.1em", rspace="0.15em", **limits)
    if name not in symbols.SIGNS:
        raise _UnknownError
    return _symbol(symbols.SIGNS[name])


def _symbol(character: str) -> str:
    if character.isdecimal():
        return _tag("mn", character)
    if character.isalpha() or character in symbols.ORDINARY:
        return _tag("mi", escape(character))
    # As in TeX, only \left and \right make a bracket grow.
    return _tag("mo", escape(character), stretchy="false")
