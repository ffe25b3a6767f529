"""From a request to the tokens of its prompt."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import dropwhile
from typing import Protocol, Self

from keepwarm.engine.runtimes.llama.native import NativeError, llama
from keepwarm.engine.runtimes.llama.prompt.chat import Chat, Template, tool_json
from keepwarm.engine.runtimes.llama.prompt.generic_tools import with_instructions
from keepwarm.engine.runtimes.llama.prompt.history import reshape
from keepwarm.engine.runtimes.llama.prompt.openings import LEAST_APART, spread, with_mark
from keepwarm.engine.runtimes.llama.prompt.shown_schema import (
    schema_instruction,
    told_last,
    without_schema,
)
from keepwarm.engine.runtimes.llama.prompt.special_tokens import Escaper, keep_breaks
from keepwarm.engine.runtimes.llama.prompt.template_caps import NOTHING, PROBE_NAME, TemplateCaps
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.request import Message, Request, Tool, ToolCall
from keepwarm.engine.types.tokens import common_length

PLACEHOLDER = "Placeholder7c1e"
GREETING = Request(messages=[Message("user", "Hello.")])
PROBE_TOOL = Tool(
    PROBE_NAME,
    "Probes.",
    {"type": "object", "properties": {"topic": {"type": "string", "description": "Of what."}}},
)
NO_PARAMETERS = {"type": "object", "properties": {}}
# A reply that opens with a tag, or has one at the start or the end of a line.
REASONING_ENDS = re.compile(r"\A\s*[<\[]|\n[<\[]/|>\n")
MOST_TOOLS = 1024
A_YEAR_AND_A_BIT = 400 * 86400 + 3661


class Tokenize(Protocol):
    def __call__(self, text: str, *, whole: bool = True) -> list[int]: ...


class Prompter:
    def __init__(self, template: Template, vocabulary: Vocabulary) -> None:
        self._template, self._vocabulary = template, vocabulary
        self._tokenize: Tokenize = vocabulary.tokenize
        self._escaper = Escaper(vocabulary.special_tokens.values())
        # A template may take other paths, or be another one, when there are tools.
        self._caps = TemplateCaps(lambda messages: self._try_render(Request(messages=messages)))
        self._caps_with_tools = TemplateCaps(
            lambda messages: self._try_render(Request(messages=messages, tools=[PROBE_TOOL]))
        )
        self._shown = lru_cache(MOST_TOOLS)(self._show)
        self._reply_escaper = cache(self._escaper_for_replies)
        self.enforces = cache(self._enforces)
        now = int(time.time())
        self.reads_clock = any(
            self._try_render(request, now) != self._try_render(request, now + A_YEAR_AND_A_BIT)
            for request in (GREETING, replace(GREETING, tools=[Tool("tool")]))
        )

    def tokenizing_with(self, tokenize: Tokenize) -> Self:
        """For one request, whose chat has more than text."""
        own = copy(self)
        own._tokenize = tokenize
        return own

    def raw(self, request: Request) -> list[int]:
        prompt, suffix = request.prompt or "", request.suffix
        if not isinstance(prompt, str):
            if suffix is not None:
                raise InvalidRequestError("A suffix needs the prompt as text.", "suffix")
            self._vocabulary.require_ids(prompt, "prompt")
            return list(prompt)
        if suffix is None:
            return self._tokenize(keep_breaks(prompt))
        handle = self._vocabulary.handle
        special_tokens = (
            llama.llama_vocab_fim_pre,
            llama.llama_vocab_fim_suf,
            llama.llama_vocab_fim_mid,
        )
        before, after, middle = (special_token(handle) for special_token in special_tokens)
        if min(before, after, middle) < 0:
            raise InvalidRequestError(
                "This model has no fill-in-the-middle tokens, so it cannot take a suffix.", "suffix"
            )
        start = [llama.llama_vocab_bos(handle)] if llama.llama_vocab_get_add_bos(handle) else []
        start += [token for snippet in request.snippets for token in self._snippet(*snippet)]
        return [*start, before, *self.text(prompt), after, *self.text(suffix), middle]

    def _snippet(self, name: str, text: str) -> list[int]:
        separator = llama.llama_vocab_fim_sep(self._vocabulary.handle)
        if separator < 0:
            return self.text(f"--- {name} ---\n{text}\n\n")
        return [separator, *self.text(f"{name}\n{text}")]

    def text(self, text: str) -> list[int]:
        return self._tokenize(self._escaper.text(text), whole=False)

    @cached_property
    def has_tools(self) -> bool:
        """Whether the template shows tools to the model, and llama.cpp can parse their calls."""
        with suppress(NativeError):
            chat = self._template.render(
                replace(GREETING, tools=[PROBE_TOOL], tool_choice="required")
            )
            return PROBE_NAME in chat.prompt and chat.constrained
        return False

    @cached_property
    def reply_opening(self) -> list[int]:
        """The generation prompt, from its first special token on."""
        with suppress(NativeError):
            text = self._template.render(GREETING).generation_prompt
            tokens = self._vocabulary.tokenize(text, whole=False)
            return list(dropwhile(self._vocabulary.token_bytes, tokens))
        return []

    @cached_property
    def empty_thinking(self) -> list[int]:
        """What opens a reply without thinking, if the template leaves it out of earlier turns."""
        asked = replace(GREETING, thinking=False)
        later = [*asked.messages, Message("assistant", PLACEHOLDER), *asked.messages]
        history = self._try_render(replace(asked, messages=later)) or PLACEHOLDER
        with suppress(NativeError):
            chat, before = self._template.render(asked), history.partition(PLACEHOLDER)[0]
            block = chat.prompt.removeprefix(before)
            if block != chat.prompt and any(end.strip() in block for end in chat.thinking_ends):
                return self._vocabulary.tokenize(block, whole=False)
        return []

    def _enforces(self, keyword: str) -> bool:
        """Whether the grammar of a call has that keyword of a string parameter."""
        constraint = {"enum": [PLACEHOLDER], "pattern": f"^{PLACEHOLDER}$"}[keyword]
        parameter = {"type": "string", keyword: constraint}
        tool = Tool(PROBE_NAME, parameters={"type": "object", "properties": {"topic": parameter}})
        request = replace(GREETING, tools=[tool], tool_choice="required")
        return PLACEHOLDER in self.rules(request, 0).grammar

    def prompt(self, request: Request, now: int) -> Chat:
        """What the model sees. It has no grammar, for which schemas must be simplified first."""
        tools = [
            self._shown(json.dumps([tool.name, tool.description, tool.parameters]))
            for tool in request.listed_tools or request.tools
        ]
        if tools and not self.has_tools and request.tool_choice == "none":
            tools = []
        if instruction := schema_instruction(request):
            request = replace(request, messages=told_last(request, instruction))
        shown = replace(request, tools=tools, tool_choice="none", json_schema=None)
        return self.render(shown, now)

    def rules(self, request: Request, now: int) -> Chat:
        """The grammar and parser of a reply. Its prompt is not for the model."""
        if request.tools:  # a template may raise on their schemas, and need not see them here
            hidden = {**request.template_kwargs, "tools": [tool_json(PROBE_TOOL)]}
            request = replace(request, template_kwargs=hidden)
        return self.render(request, now)

    def render(self, request: Request, now: int) -> Chat:
        escape = self._escaper
        tools = [
            Tool(
                escape.text(tool.name), escape.text(tool.description), escape.json(tool.parameters)
            )
            for tool in request.tools
        ]
        messages = [self._escaped(message) for message in request.messages]
        if request.continue_final_message and (last := messages[-1]).content and last.reasoning:
            reasoning = last.reasoning.removesuffix(self._space_after_reasoning)
            messages[-1] = replace(last, reasoning=reasoning)
        if tools and request.reuse != "exact" and self.has_tools:
            space = self._space_before_calls
            messages = [
                replace(m, content=m.content.removesuffix(space)) if m.tool_calls else m
                for m in messages
            ]
        if tools and not self.has_tools:
            messages, tools = with_instructions(messages, tools), []
        safe = replace(request, tools=tools, template_kwargs=escape.json(request.template_kwargs))
        caps = self._caps_with_tools if tools else self._caps
        # The second is for a history that is odd in a way that no probe foresaw.
        for can in caps, NOTHING:
            shaped = reshape(messages, can, calls_as_text=len(tools) < len(request.tools))
            try:
                return self._template.render(replace(safe, messages=shaped), now)
            except NativeError as error:
                cause = str(error).rpartition("^ Error: ")[2]  # after a trace through the template
        raise InvalidRequestError(
            f"The model's chat template refused this request: {cause}", "messages"
        )

    def _show(self, described: str) -> Tool:
        """The tool as it is or, if the template would raise on its schema, with that as text."""
        name, description, parameters = json.loads(described)
        tool = Tool(name, description, parameters)
        if not self.has_tools or self._try_render(
            replace(GREETING, tools=[tool], tool_choice="none")
        ):
            return tool
        schema = json.dumps(parameters, ensure_ascii=False)
        return Tool(
            name, f"{description}\nIts arguments follow this JSON schema: {schema}", NO_PARAMETERS
        )

    def tokenize(self, chat: Chat) -> list[int]:
        return self._tokenize(chat.prompt)

    def beginning(self, request: Request, messages: Sequence[Message], now: int) -> list[int]:
        """The tokens before the placeholder in `messages`, whatever text takes its place."""
        plain = replace(without_schema(request), continue_final_message=False)
        try:
            prompt = self.prompt(replace(plain, messages=messages), now).prompt
        except InvalidRequestError:
            return []
        before, found, _ = prompt.partition(PLACEHOLDER)
        # The last token may merge with the text that comes.
        return self._tokenize(before)[:-1] if found else []

    def next_turn_prefix(self, request: Request, reply: Message, now: int) -> list[int]:
        history = list(request.messages[: -1 if request.continue_final_message else None])
        replies = [message for message in history if message.role == "assistant"]
        # Clients either always send reasoning back or never do. Agents mostly do.
        if not (any(earlier.reasoning for earlier in replies) if replies else reply.tool_calls):
            reply = replace(reply, reasoning="")
        results = [Message("tool", PLACEHOLDER, tool_call_id=call.id) for call in reply.tool_calls]
        following = results or [Message("user", PLACEHOLDER)]
        return self.beginning(request, [*history, reply, *following], now)

    def branch_points(self, request: Request, chat: Chat, tokens: list[int], now: int) -> list[int]:
        """Where the client's messages end, before its first and last two questions, and earlier."""
        messages = request.messages
        users = [index for index, message in enumerate(messages) if message.role == "user"]

        def shared(index: int, text: str = "") -> int:
            other = [*messages[:index], Message("user", text + PLACEHOLDER)]
            return common_length(self.beginning(request, other, now), tokens)

        points = [-max(1, len(self._vocabulary.tokenize(chat.generation_prompt, whole=False)))]
        if schema_instruction(request):  # the next turn will not have it
            plain = self.tokenize(self.prompt(without_schema(request), now))[: points[0]]
            points = [min(-1, common_length(plain, tokens) - len(tokens))]
        if users:
            points.append(opening := shared(users[0]))
            points += self._in_opening(request, users[0], now) if opening > 2 * LEAST_APART else []
        # A client may put the files that it is working on just before the question.
        points += [shared(index) - len(tokens) for index in users[1:][-2:]]
        if users and request.max_tokens == 0:  # a document, to which questions may be appended
            points.append(shared(users[-1], messages[users[-1]].content) - len(tokens))
        return points

    def _in_opening(self, request: Request, first_question: int, now: int) -> list[int]:
        """Where other chats may part from it, for want of a tool or with another date."""
        tools = [
            replace(t, name=PLACEHOLDER + t.name) for t in request.listed_tools or request.tools
        ]
        messages = [with_mark(m, PLACEHOLDER) for m in request.messages[:first_question]]
        marked = replace(
            without_schema(request),
            messages=[*messages, *GREETING.messages],
            listed_tools=tools,
            continue_final_message=False,
        )
        with suppress(InvalidRequestError):
            pieces = self.prompt(marked, now).prompt.split(PLACEHOLDER)[:-1]
            return spread([len(self._tokenize(piece, whole=False)) for piece in pieces])
        return []

    def _escaped(self, message: Message) -> Message:
        own_words = self._escaper
        if message.role == "assistant":
            own_words = self._reply_escaper(bool(REASONING_ENDS.search(message.content)))
        escape = self._escaper.text
        return Message(
            message.role,
            own_words.text(message.content),
            own_words.text(message.reasoning),
            [
                ToolCall(escape(c.id), escape(c.name), self._arguments(c))
                for c in message.tool_calls
            ],
            escape(message.tool_call_id),
            escape(message.name),
        )

    def _arguments(self, call: ToolCall) -> str:
        """The template may parse them, and JSON has many ways to write a special token."""
        with suppress(ValueError, RecursionError):
            parsed = json.loads(call.arguments)
            if (escaped := self._escaper.json(parsed)) != parsed:
                return json.dumps(escaped, ensure_ascii=False)
        return self._escaper.text(call.arguments)

    @cached_property
    def _space_after_reasoning(self) -> str:
        """The template adds it to a continued reply, whose reasoning was streamed with it too."""
        messages = [*GREETING.messages, Message("assistant", "Hi", PLACEHOLDER)]
        return self._space_after_placeholder(
            Request(messages=messages, continue_final_message=True)
        )

    @cached_property
    def _space_before_calls(self) -> str:
        """The template adds it to a reply's text, which was streamed with it too."""
        call = ToolCall("call00001", PROBE_NAME, "{}")
        reply = Message("assistant", PLACEHOLDER, tool_calls=[call])
        messages = [*GREETING.messages, reply, Message("tool", "Done.", tool_call_id=call.id)]
        return self._space_after_placeholder(Request(messages=messages, tools=[PROBE_TOOL]))

    def _space_after_placeholder(self, request: Request) -> str:
        after = (self._try_render(request) or "").partition(PLACEHOLDER)[2]
        return after.removesuffix(after.lstrip())

    def _escaper_for_replies(self, has_reasoning: bool) -> Escaper:
        """Templates look for reasoning and calls in an assistant's own text, so those tags stay.

        But they drop all before a closing tag, so one that the text only speaks of is escaped.
        """
        tags, ends = "", []
        with suppress(NativeError):
            chat = self._template.render(GREETING)
            tags, ends = " ".join([chat.thinking_start, *chat.thinking_ends]), chat.thinking_ends
        controls = [
            text
            for token, text in self._vocabulary.controls.items()
            if text not in tags or self._vocabulary.ends_turn(token)
        ]
        return Escaper([*controls, *(() if has_reasoning else map(str.strip, ends))])

    def _try_render(self, request: Request, now: int = 0) -> str | None:
        try:
            return self._template.render(request, now).prompt
        except NativeError:
            return None
