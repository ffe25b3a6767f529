"""TeX as MathML, which browsers draw without a script or a font of ours.

latex2mathml's own output is unsafe: it passes on \\href, \\style and any markup in \\text. So its
tree is written out here, with all text escaped and only the attributes of layout.
"""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from latex2mathml.walker import Node, walk

LONGEST = 2000  # characters
MOST_NODES = 4000  # \sideset draws its operator twice, so a short formula can have billions
MACRO = re.compile(r"\\(def|newcommand|newenvironment)")  # a short one can expand without end
ESCAPED = re.compile(r"\\.", re.DOTALL)
# What latex2mathml would drop or draw wrongly, in words that it gets right.
RESPELLINGS = {
    r"(?<!\\)%": r"\\%",
    r"\\(begin|end)\s*\{(?:align(?:ed)?|gather(?:ed)?|eqnarray)\*?\}": r"\\\1{align*}",
    r"\\mathrm\{(\w)\}": r"\\mathrm{{\1}}",
    r"(?s)\A(?!.*\\begin)(.*(?:\\\\|(?<!\\)&).*)": r"\\begin{matrix}\1\\end{matrix}",
}
ATTRIBUTES = {
    *("accent", "columnalign", "display", "displaystyle", "form", "linethickness", "lspace"),
    *("mathvariant", "maxsize", "minsize", "movablelimits", "notation", "rspace", "scriptlevel"),
    *("stretchy", "width"),
}
VALUE = re.compile(r"[a-z-]+|\d(\.\d+)?(em)?")  # a word, or a small size
ENTITY = re.compile(r"&#x[0-9A-Fa-f]+;")
OPERATORS = "±:;"  # it takes these for letters, which get no space around them
LIMITS = ("lim", "max", "min", "sup", "inf")


def to_mathml(source: str, *, display: bool) -> str | None:
    """None for a formula that is unfinished, or has a command that is not known."""
    bare = ESCAPED.sub("", source)
    if len(source) > LONGEST or MACRO.search(source) or bare.count("{") != bare.count("}"):
        return None
    for pattern, respelling in RESPELLINGS.items():
        source = re.sub(pattern, respelling, source)
    try:
        if any(islice(_nodes(walk(source)), MOST_NODES, None)):
            return None
        return _written(convert_to_element(source, display="block" if display else "inline"))
    except Exception:  # its errors have no base class, and bad input raises Python's own too
        return None


def _nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from _nodes(node.children or ())


def _written(element: Element) -> str:
    tag, text = element.tag, ENTITY.sub(lambda found: html.unescape(found[0]), element.text or "")
    attributes = {k: v for k, v in element.items() if k in ATTRIBUTES and VALUE.fullmatch(v)}
    if tag == "mtext":
        text = re.sub(r"\\([\s,%$&#_])", lambda found: found[1].replace(",", " "), text)
    if re.search(r"\\.", text) or (tag == "mfrac" and len(element) != 2):
        raise ValueError("an unknown command, or a part is missing")
    if tag in ("mi", "mo") and len(text) > 1 and text.isalpha():  # a function, as in "sin x"
        tag, attributes = "mo", attributes | {"lspace": "0.1em", "rspace": "0.15em"}
        attributes |= {"movablelimits": "true"} if text in LIMITS else {}
    elif tag == "mi" and len(text) == 1 and text in OPERATORS:
        tag = "mo"
    elif tag == "msub" and element[0].text in LIMITS:
        tag = "munder"
    listed = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<{tag}{listed}>{html.escape(text)}{''.join(map(_written, element))}</{tag}>"
