"""llama.cpp's chat template and reply parser."""

import re
import weakref
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from keepwarm.engine.runtimes.llama.native import (
    NativeError,
    bridge,
    checked,
    from_json,
    llama,
    to_json,
)
from keepwarm.engine.runtimes.llama.prompt.special_tokens import after_rendering
from keepwarm.engine.runtimes.protocol import Parsed
from keepwarm.engine.types.request import Message, Request, Tool

# For each message, Gemma 4's template goes through all the others to find the nearest that is no
# tool's result. That takes seconds in a long chat, so we tell it how far it has to look.
REACH = "(reach | default(loop_messages | length))"
SHORTER_LOOPS = {
    r"(range\(loop.index0 - 1, )-1(, -1\) -%}\s*{%- if not prev_nt.found)": (
        rf"\1[loop.index0 - 1 - {REACH}, -1] | max\2"
    ),
    r"(range\(loop.index0 \+ 1, )(loop_messages \| length)(\) -%}\s*{%- if ns_tool_scan.stopped)": (
        rf"\1[loop.index0 + 1 + {REACH}, \2] | min\3"
    ),
}


class Template:
    def __init__(self, model: int, override: str = "") -> None:
        """`override` if it is given, else the model's own template, else ChatML."""
        self._vocabulary = llama.llama_model_get_vocab(model)
        self._handle = checked(bridge.kw_templates_new(model, override.encode()))
        self.source: str = bridge.kw_templates_source(self._handle).decode(errors="replace")
        quicker = self.source
        for loop, shorter in SHORTER_LOOPS.items():
            quicker = re.sub(loop, shorter, quicker)
        self._wants_reach = quicker != self.source
        if self._wants_reach:
            self._handle = checked(bridge.kw_templates_new(model, quicker.encode()))

    def render(self, request: Request, now: int = 0) -> "Chat":
        """Does not escape the request's text. Raises NativeError if the template refuses it."""
        schema, kwargs = request.json_schema, dict(request.template_kwargs)
        if self._wants_reach:
            runs = groupby(message.role for message in request.messages)
            results = (len(list(run)) for role, run in runs if role == "tool")
            kwargs["reach"] = 1 + max(results, default=0)
        inputs = {
            "messages": [message_json(message) for message in request.messages],
            "tools": [tool_json(tool) for tool in request.tools],
            "tool_choice": request.tool_choice,
            "parallel_tool_calls": request.parallel_tool_calls,
            "json_schema": "" if schema is None else to_json(schema).decode(),
            "thinking": request.thinking is not False,
            "split_reasoning": request.split_reasoning,
            "continue_final_message": request.continue_final_message,
            "template_kwargs": kwargs,
            "now": now,
        }
        return Chat(checked(bridge.kw_chat_new(self._handle, self._vocabulary, to_json(inputs))))


class Chat:
    """A rendered conversation, and the parser of the reply to it."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        weakref.finalize(self, bridge.kw_chat_free, handle)
        described = from_json(bridge.kw_chat_describe(handle))
        self.prompt = after_rendering(described["prompt"])
        self.generation_prompt: str = described["generation_prompt"]
        self.thinking_start: str = described["thinking_start"]
        self.thinking_ends: list[str] = described["thinking_ends"]
        self.stops: list[str] = described["stops"]
        self.preserved_tokens: set[int] = set(described["preserved_tokens"])
        self.constrained: bool = described["constrained"]  # by a grammar, from the first token

    @property
    def grammar(self) -> str:
        return str(from_json(bridge.kw_chat_grammar(self.handle)))

    def parse(self, pieces: Sequence[tuple[str, int]], last: bool) -> Parsed | None:
        try:
            return Parsed(*from_json(bridge.kw_chat_parse(self.handle, to_json(pieces), last)))
        except NativeError:
            return None


def tool_json(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def message_json(message: Message) -> dict[str, Any]:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    optional = {
        "reasoning_content": message.reasoning,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
        "name": message.name,
    }
    given = {key: value for key, value in optional.items() if value}
    return {"role": message.role, "content": message.content, **given}
