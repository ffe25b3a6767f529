"""The grammar and the parser of calls in the format of `prompt/generic_tools.py`."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile

from keepwarm.engine.runtimes.llama.grammar import gbnf
from keepwarm.engine.runtimes.llama.grammar.schema import grammar_of
from keepwarm.engine.runtimes.llama.prompt.generic_tools import CLOSE, OPEN
from keepwarm.engine.runtimes.protocol import Parsed, Parser
from keepwarm.engine.types.request import Message, Tool

NO_CALL = "root ::= [^<] [^\\x00]*"
HEAD = re.compile(r'\s*\{"name": ("(?:\\.|[^"\\])*"), "arguments": ')
# Up to the closing tag, or the part of it that has come. A string may hold anything.
ARGUMENTS = re.compile(r'(?:[^"<]|"(?:\\.|[^"\\])*(?:"|\\?\Z))*', re.DOTALL)


def stuck_on(messages: Sequence[Message]) -> str | None:
    """The tool that has just been called twice with the same arguments."""
    since_user = takewhile(lambda message: message.role != "user", reversed(messages))
    calls = [(c.name, c.arguments) for message in since_user for c in reversed(message.tool_calls)]
    return calls[0][0] if calls and calls[0] in calls[1:] else None


def calls_grammar(tools: Sequence[Tool]) -> str:
    """For one call: a model that was not trained for tools would repeat it without end."""
    heads = [json.dumps(f'{{"name": {json.dumps(t.name)}, "arguments": ') for t in tools]
    choice = " | ".join(f"{head} t{i}-root" for i, head in enumerate(heads))
    rules = [
        f'root ::= "{OPEN}\\n" ({choice}) "}}\\n{CLOSE}"',
        *(gbnf.renamed(grammar_of(tool.parameters), f"t{i}") for i, tool in enumerate(tools)),
    ]
    return "\n".join(rules)


class CallParser:
    """Finds the calls in a reply's text, after the template's parser if there is one."""

    def __init__(self, inner: Parser | None) -> None:
        self._inner, self._text = inner, ""
        self._given: int | None = None  # the text of a continued message

    def parse(self, pieces: Sequence[tuple[str, int]], last: bool) -> Parsed | None:
        self._text += "".join(text for text, _ in pieces)
        parsed = self._inner.parse(pieces, last) if self._inner else Parsed(content=self._text)
        if parsed is None:
            return None
        self._given = len(parsed.content) if self._given is None else self._given
        text, calls = parsed.content, []
        end = at = text.find(OPEN, self._given)
        while at >= 0 and (head := HEAD.match(text, at + len(OPEN))):
            body = ARGUMENTS.match(text, head.end())
            assert body
            # The last brace closes the call, or may yet turn out to.
            calls.append((json.loads(head[1]), body[0].rstrip().removesuffix("}")))
            at = text.find(OPEN, body.end())
        if end < 0 and not last:
            end = next(
                i
                for i in range(max(0, len(text) - len(OPEN)), len(text) + 1)
                if OPEN.startswith(text[i:])
            )
        elif not calls and last:
            end = len(text)
        return Parsed(parsed.reasoning, text[:end], calls)
