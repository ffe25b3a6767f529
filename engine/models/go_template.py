"""Ollama's chat templates, which are in Go's template language, translated to Jinja."""

import ast
import re
from collections import ChainMap, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

STRING = r'"(?:[^"\\\n]|\\.)*"|`[^`]*`'
ACTION = re.compile(rf"\{{\{{(-\s)?(/\*.*?\*/|(?:{STRING}|[^\"`])*?)(\s-)?\}}\}}", re.DOTALL)
WORD = re.compile(rf"{STRING}|:=|\)[\w.]*|[-\w$.]+|\S")
SPACE = " \t\r\n"
LONGEST = 1 << 16  # characters
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
CONSTANTS = {"true": "true", "false": "false", "nil": "none"}
COMPARISONS = {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Any other field has the same name in OpenAI's messages and tools, in snake case.
FIELDS = {"Thinking": "reasoning_content", "ToolName": "name"}

# As Ollama does, this joins a role's consecutive messages, and all the system messages.
OPENING = r"""
{%- macro json(value) %}
  {{- (value if value is defined else "") | tojson(separators=[",", ":"]) }}
{%- endmacro %}
{%- macro text(value) %}
  {%- if value is string %}{{- value }}
  {%- elif value is defined and value is not none %}{{- json(value) }}{%- endif %}
{%- endmacro %}
{%- set go = namespace() %}
{%- set turns = [] %}
{%- set systems = [] %}
{%- for message in messages %}
  {%- if message.role == "system" %}{%- set _ = systems.append(message.content) %}{%- endif %}
  {%- if turns and turns[-1].role == message.role and message.role != "tool" %}
    {%- set before = turns.pop() %}
    {%- set _ = turns.append({"role": message.role, "tool_calls": message.tool_calls,
      "content": before.content ~ "\n\n" ~ message.content}) %}
  {%- else %}{%- set _ = turns.append(message) %}{%- endif %}
{%- endfor %}
{%- set root = namespace(system=systems | join("\n\n"), messages=turns, tools=tools, prompt="",
  response="", suffix="", think=enable_thinking, is_think_set=true,
  think_level=reasoning_effort or "") %}
"""
# A template without .Messages is of one exchange, and is rendered for each.
EACH_EXCHANGE = """
{%- set root.system = "" %}
{%- for turn in turns %}
  {%- if (turn.role == "system" and root.prompt)
    or (turn.role in ["system", "user"] and root.response) %}
    EXCHANGE
    {%- set root.system = "" %}{%- set root.prompt = "" %}{%- set root.response = "" %}
  {%- endif %}
  {%- if turn.role == "system" %}{%- set root.system = turn.content %}
  {%- elif turn.role == "user" %}{%- set root.prompt = turn.content %}
  {%- elif turn.role == "assistant" %}{%- set root.response = turn.content %}{%- endif %}
{%- endfor %}
"""


class TemplateError(Exception):
    """Why a template cannot be translated, as the end of a sentence about it."""


def to_jinja(source: str) -> str:
    if len(source) > LONGEST:
        raise TemplateError(f"is over {LONGEST} characters")
    try:
        if uses(source, "Messages"):
            return OPENING + Translation().of(source)
        if not uses(source, "Response"):
            source += "{{ .Response }}"
        earlier = EACH_EXCHANGE.replace("EXCHANGE", Translation().of(source))
        return OPENING + earlier + Translation(ends_at_response=True).of(source)
    except (LookupError, ValueError, SyntaxError, RecursionError):
        raise TemplateError("is not a valid Go template") from None


def uses(source: str, *fields: str) -> bool:
    wanted = re.compile(rf"\.({'|'.join(fields)})\b")
    return any(wanted.search(action) for _, action in pieces(source))


def pieces(source: str) -> Iterator[tuple[str, str]]:
    """Each text, and the action after it. A dash trims the space on its side."""
    at = 0
    while (start := source.find("{{", at)) >= 0 and (found := ACTION.match(source, start)):
        text = source[at:start]
        yield text.rstrip(SPACE) if found[1] else text, "" if found[2][:2] == "/*" else found[2]
        at = found.end()
        while found[3] and at < len(source) and source[at] in SPACE:
            at += 1
    yield source[at:], ""


def quoted(text: str) -> str:
    return f'"{text.translate(ESCAPES)}"'


@dataclass
class Block:
    ending: str
    scope: ChainMap[str, str]  # the one around it


class Translation:
    """Each Go variable becomes a field of `go`, as Jinja's own do not outlive a loop's round."""

    def __init__(self, *, ends_at_response: bool = False) -> None:
        self._ends_at_response, self._has_ended = ends_at_response, False
        self._scope = ChainMap({"$": "root", ".": "root"})
        self._blocks: list[Block] = []
        self._names = (f"go.v{number}" for number in count())
        self._lengths: dict[str, str] = {}  # of slices, which are mostly made only to be measured
        self._words: deque[str] = deque()
        self._out: list[str] = []

    def of(self, source: str) -> str:
        for text, action in pieces(source):
            if "{{" in text:
                raise ValueError("an action is not closed")
            if text:
                self._print(quoted(text))
            self._words = deque(WORD.findall(action))
            if self._words:
                self._action()
            if self._words:
                raise ValueError("words are left over")
            self._has_ended |= self._ends_at_response and ".Response" in action
        if self._blocks:
            raise ValueError("a block is not closed")
        return "".join(self._out)

    def _action(self) -> None:
        match keyword := self._words.popleft():
            case "if" | "with" | "range":
                self._open(keyword)
            case "else":
                self._tag("else")
                self._scope["."] = self._blocks[-1].scope["."]
                if self._words:  # `else if` opens a block that ends with this one
                    self._open(self._words.popleft())
                    inner = self._blocks.pop()
                    self._blocks[-1].ending = inner.ending + self._blocks[-1].ending
            case "end":
                block = self._blocks.pop()
                self._out.append(block.ending)
                self._scope = block.scope
            case "break" | "continue":
                self._tag(keyword)
            case _:
                self._words.appendleft(keyword)
                variables, declares = self._targets()
                value = self._pipeline()
                if variables:
                    self._assign(variables[0], value, declares)
                else:
                    self._print(f"text({value})")

    def _open(self, keyword: str) -> None:
        variables, declares = self._targets()
        self._tag(f"set {(value := next(self._names))} = {self._pipeline()}")
        ending = "{%- endfor %}" if keyword == "range" else "{%- endif %}"
        self._blocks.append(Block(ending, self._scope))
        self._scope = self._scope.new_child()
        values = [value]
        if keyword == "range":
            is_map = f"{value} is mapping"
            self._tag(f"for item in (({value}.keys() | sort) if {is_map} else ({value} or []))")
            values = [f"item if {is_map} else loop.index0", f"{value}[item] if {is_map} else item"]
        for variable, own in zip(variables[::-1], values[::-1], strict=False):
            self._assign(variable, own, declares)
        if keyword != "if":
            self._assign(".", values[-1], declares=True)
        if keyword != "range":
            self._tag(f"if {value}")

    def _targets(self) -> tuple[list[str], bool]:
        """The variables before a := or a =, and whether they are new."""
        words = list(self._words)
        for at in 1, 3:
            if words[at : at + 1] in ([":="], ["="]):
                self._words = deque(words[at + 1 :])
                return words[:at:2], words[at] == ":="
        return [], False

    def _assign(self, variable: str, value: str, declares: bool) -> None:
        if declares:
            self._scope[variable] = next(self._names)
        self._tag(f"set {self._scope[variable]} = {value}")

    def _pipeline(self, piped: tuple[str, ...] = ()) -> str:
        is_call = self._words[0].isidentifier() and self._words[0] not in CONSTANTS
        function = self._words.popleft() if is_call else ""
        arguments = []
        while self._words and self._words[0][0] not in "|)":
            arguments.append(self._operand())
        (value,) = [self._call(function, [*arguments, *piped])] if function else arguments
        if self._words and self._words[0] == "|":
            self._words.popleft()
            return self._pipeline((value,))
        return value

    def _operand(self) -> str:
        word = self._words.popleft()
        if word == "(":
            return with_fields(self._pipeline(), self._words.popleft().split(".")[1:])
        if word[0] in '"`':
            return quoted(word[1:-1] if word[0] == "`" else ast.literal_eval(word))
        if word[0] in "$.":
            variable, *fields = word.split(".")
            return with_fields(self._scope[variable or "."], fields)
        if word.isidentifier():
            return CONSTANTS.get(word) or self._call(word, [])
        return f"({int(word)})"

    def _call(self, function: str, arguments: list[str]) -> str:
        match function, arguments:
            case "and" | "or", [_, *_]:
                return f"({f' {function} '.join(arguments)})"
            case "not", [value]:
                return f"(not {value})"
            case "eq", [value, *others] if others:
                return f"({' or '.join(f'{value} == {other}' for other in others)})"
            case _, [left, right] if function in COMPARISONS:
                return f"({left} {COMPARISONS[function]} {right})"
            case "len", [value]:
                return self._lengths.get(value) or f"({value} | length)"
            case "slice", [value, start]:
                self._lengths[f"{value}[{start}:]"] = f"(({value} | length) - {start})"
                return f"{value}[{start}:]"
            case "slice", [value, start, end]:
                return f"{value}[{start}:{end}]"
            case "index", [value, *keys]:
                return value + "".join(f"[{key}]" for key in keys)
            case "json", [value]:
                return f"json({value})"
            case "print", [_, *_]:
                return f"({' ~ '.join(f'text({value})' for value in arguments)})"
            case "printf", [layout, *values] if len(re.findall("%[sdv]", layout)) == len(values):
                rest = iter(values)
                return "(" + re.sub("%[sdv]", lambda _: f'" ~ text({next(rest)}) ~ "', layout) + ")"
            case "currentDate", _:
                return 'strftime_now("%Y-%m-%d")'
        raise TemplateError(f"uses `{function[:40]}`, which keepwarm cannot translate")

    def _print(self, value: str) -> None:
        if not self._has_ended:
            self._out.append(f"{{{{- {value} }}}}")

    def _tag(self, statement: str) -> None:
        self._out.append(f"{{%- {statement} %}}")


def with_fields(value: str, fields: list[str]) -> str:
    for field in filter(None, fields):
        value += "." + (FIELDS.get(field) or re.sub("(?<=[a-z])(?=[A-Z])", "_", field).lower())
    return value
