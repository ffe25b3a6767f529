"""What a reply must look like: its calls, its schema and its thinking."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from keepwarm.engine.runtimes.llama.grammar import gbnf, generic_calls
from keepwarm.engine.runtimes.llama.grammar.schema import (
    Enforceable,
    enforceable,
    grammar_of,
    grammar_of_pattern,
)
from keepwarm.engine.runtimes.llama.prompt.chat import Chat
from keepwarm.engine.runtimes.llama.prompt.generic_tools import OPEN
from keepwarm.engine.runtimes.llama.prompt.prompter import Prompter
from keepwarm.engine.runtimes.protocol import Parsed, Parser
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.request import Request, Tool

ANY_OBJECT = {"type": "object"}
STRING_KEYWORDS = {"enum", "pattern", "format", "minLength", "maxLength"}
LONGEST_BARE_ENUM = 256  # patches/0403-enums.patch


@dataclass
class Constraint:
    """`request` is the one for the sampler. Its grammar rules the reply from the first token."""

    request: Request
    chat: Chat | None = None  # for its grammar and its reasoning tags
    parser: Parser | None = None
    chat_grammar: str | None = None  # in place of the chat's own
    trigger: str | None = None  # the request's grammar waits for this text

    @property
    def is_strict(self) -> bool:
        """Whether a grammar decides where the reply ends."""
        return bool(
            (self.request.grammar and not self.trigger) or (self.chat and self.chat.constrained)
        )


@dataclass
class Schemas:
    """A request's schemas, as a grammar can enforce them."""

    request: Request
    warnings: list[str] = field(default_factory=list)


def enforceable_schemas(request: Request, vocabulary: int) -> Schemas:
    found = Schemas(request)
    if request.pattern is not None:
        found.request = replace(request, grammar=grammar_of_pattern(request.pattern))
    if request.json_schema is not None:
        answer = enforceable(request.json_schema, vocabulary)
        if answer.faults:
            raise InvalidRequestError(f"The schema's {answer.faults[0]}.", "response_format")
        found.request = replace(found.request, json_schema=answer.schema)
        found.warnings += answer.warnings("The response's schema")
    tools = []
    for tool in request.tools if request.tool_choice != "none" else ():
        own = enforceable({**ANY_OBJECT, **tool.parameters}, vocabulary)
        if own.schema.get("type") != "object":  # a call's arguments are one object
            own = own._replace(schema=ANY_OBJECT, relaxed=["`everything` at #"])
        tools.append(Tool(tool.name, parameters=own.schema))
        found.warnings += own.warnings(f"The tool {tool.name!r}")
    found.request = replace(found.request, tools=tools)
    return found


def unenforced_strings(tools: Sequence[Tool], prompter: Prompter) -> list[str]:
    """Warnings for a template whose calls have no JSON around their strings."""

    def keywords(schema: Mapping[str, Any], root: Mapping[str, Any]) -> set[str]:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        if "anyOf" in schema:
            return {word for each in schema["anyOf"] for word in each.keys() & STRING_KEYWORDS}
        values = schema.get("enum", ())
        is_plain_choice = len(values) <= LONGEST_BARE_ENUM and all(
            isinstance(v, str) for v in values
        )
        is_kept = not any(isinstance(v, str) for v in values) or (
            is_plain_choice and prompter.enforces("enum")
        )
        return set(schema.keys() & STRING_KEYWORDS) - ({"enum"} if is_kept else set())

    if not (tools and prompter.has_tools) or prompter.enforces("pattern"):
        return []
    found = []
    for tool in tools:
        relaxed = [
            f"`{keyword}` at #/properties/{name}"
            for name, schema in tool.parameters.get("properties", {}).items()
            for keyword in sorted(keywords(schema, tool.parameters))
        ]
        found += Enforceable({}, relaxed, []).warnings(f"The tool {tool.name!r}")
    return found


def for_raw_prompt(request: Request) -> Constraint:
    return Constraint(with_schema_as_grammar(request))


def for_chat(request: Request, chat: Chat, prompter: Prompter, now: int) -> Constraint:
    """The request's schemas must be enforceable ones. `chat` is its prompt, without a grammar."""
    if request.required_tool:
        # Only the grammar is narrowed. The prompt still lists every tool, and so stays cached.
        only = [tool for tool in request.tools if tool.name == request.required_tool]
        request = replace(request, tools=only, parallel_tool_calls=False)
    if request.tool_choice == "required":
        request = replace(request, json_schema=None)
    if request.tools and not prompter.has_tools:
        found = with_generic_tools(request, chat)
    elif request.tools and request.json_schema is not None:
        found = call_or_answer(request, prompter, now)
    else:
        if request.tools or request.json_schema is not None:
            chat = prompter.rules(request, now)
        sampled = request if chat.constrained else with_schema_as_grammar(request)
        found = Constraint(sampled, chat, None if sampled.grammar else chat)
    # Some templates cannot turn thinking off. There, a budget of 0 ends it as soon as it begins.
    switched_off = any(tag in chat.generation_prompt for tag in chat.thinking_ends)
    is_free = found.trigger or not found.request.grammar
    if request.thinking is False and chat.thinking_ends and not switched_off and is_free:
        found.request = replace(found.request, thinking_budget=0)
    return found


def with_generic_tools(request: Request, chat: Chat) -> Constraint:
    stuck_on = generic_calls.stuck_on(request.messages)
    tools = [tool for tool in request.tools if tool.name != stuck_on]
    if not tools and request.tool_choice == "auto":
        answer = with_schema_as_grammar(replace(request, grammar=generic_calls.NO_CALL))
        return Constraint(answer, chat)
    grammar = generic_calls.calls_grammar(tools or request.tools)
    if request.json_schema is not None:
        grammar = gbnf.either(grammar, grammar_of(request.json_schema))
    elif request.tool_choice == "auto":
        parser = generic_calls.CallParser(chat)
        return Constraint(replace(request, grammar=grammar), chat, parser, trigger=OPEN)
    return Constraint(replace(request, grammar=grammar), chat, generic_calls.CallParser(None))


def call_or_answer(request: Request, prompter: Prompter, now: int) -> Constraint:
    """llama.cpp makes a grammar for either, and drops the tools if it is given both."""
    calls = replace(request, json_schema=None)
    forced = prompter.rules(replace(calls, tool_choice="required"), now)
    answer = prompter.rules(replace(request, tool_choice="none"), now)
    free = prompter.rules(calls, now)
    if not answer.constrained:  # this template's parser knows no schemas
        assert request.json_schema is not None
        opening = json.dumps(forced.generation_prompt, ensure_ascii=False)
        bare = gbnf.renamed(grammar_of(request.json_schema), "json")
        grammar = gbnf.either(forced.grammar, f"root ::= {opening} json-root\n{bare}")
        return Constraint(request, forced, free, chat_grammar=grammar)
    grammar = gbnf.either(forced.grammar, answer.grammar)
    return Constraint(request, forced, CallOrAnswer(free, answer), chat_grammar=grammar)


class CallOrAnswer:
    def __init__(self, calls: Parser, answer: Parser) -> None:
        self._calls, self._answer = calls, answer

    def parse(self, pieces: Sequence[tuple[str, int]], last: bool) -> Parsed | None:
        calls, answer = self._calls.parse(pieces, last), self._answer.parse(pieces, last)
        if calls and calls.calls:
            return calls._replace(content="")
        # Where a call is bare JSON, an answer may begin as one does.
        if calls and not (last or calls.content.strip()):
            return Parsed(calls.reasoning)
        return answer or calls


def with_schema_as_grammar(request: Request) -> Request:
    if request.json_schema is None:
        return request
    return replace(request, grammar=grammar_of(request.json_schema))
