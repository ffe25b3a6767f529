"""A Messages request, and the engine request that it means."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from keepwarm.engine import Message, Request, Tool, ToolCall
from keepwarm.server.api.common.content import (
    Content,
    Part,
    Result,
    as_part,
    holding,
    joined,
    parts_of,
)
from keepwarm.server.api.common.options import Options, OutputFormat, limit
from keepwarm.server.api.common.tools import ToolChoice, parameters_of, with_tools
from keepwarm.server.api.common.wire import (
    Count,
    CountOrAll,
    Ignored,
    Many,
    Name,
    ToolName,
    Tools,
    Wire,
)
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import Json, dump

TOOL_REFERENCE = re.compile(r"\[tool ([^][]+)]")  # as `as_part` writes it


class TextBlock(Part):
    type: Literal["text"]


class ThinkingBlock(Wire):
    """Redacted thinking is another provider's cipher, and holds nothing that a model could read."""

    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUseBlock(Wire):
    type: Literal["tool_use"]
    id: str
    name: ToolName
    input: object = Field(default_factory=dict)


class ToolResultBlock(Wire):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Result = ""
    is_error: bool = False

    def to_message(self) -> Message:
        first, *others = parts_of(self.content) or [Part(text="")]
        if self.is_error:
            first, others = Part(text=f"Error: {first.text}"), [first] * bool(first.medium) + others
        return holding(Message("tool", tool_call_id=self.tool_use_id), [first, *others])


def _as_known_block(block: Any) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    is_known = kind in ("thinking", "redacted_thinking", "tool_use", "tool_result")
    return block if is_known else as_part(block)


ContentBlock = Annotated[
    TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock,
    Field(discriminator="type"),
    BeforeValidator(_as_known_block),
]


class Turn(Wire):
    role: Literal["system", "user", "assistant"]
    content: str | Many[ContentBlock]

    def to_messages(self) -> Iterator[Message]:
        """Each tool result is a message of its own, ahead of what the turn says."""
        if isinstance(self.content, str):
            yield Message(self.role, self.content)
            return
        texts: list[Part] = []
        thoughts, calls, results = [], [], []
        for block in self.content:
            match block:
                case TextBlock():
                    texts.append(block)
                case ThinkingBlock() if self.role == "assistant":
                    thoughts.append(block.thinking)
                case ToolUseBlock():
                    arguments = json.dumps(block.input, ensure_ascii=False)
                    calls.append(ToolCall(block.id, block.name, arguments))
                case ToolResultBlock():
                    results.append(block.to_message())
                case _:
                    warnings.warn(f"Thinking in a {self.role} turn is left out.")
        said = holding(Message(self.role, "", "\n".join(filter(None, thoughts)), calls), texts)
        if calls or not results:
            yield from [said, *results]
        else:
            yield from [*results, said] if texts else results


class MessagesTool(Wire):
    type: str = "custom"
    name: Name = ""
    description: str = ""
    input_schema: object = None
    input_examples: Many[Json] = Field(default_factory=list)
    defer_loading: bool = False

    @property
    def is_the_clients_own(self) -> bool:
        """Anthropic runs or defines the others."""
        return bool(self.name) and (self.type == "custom" or bool(self.input_schema))

    def to_tool(self) -> Tool:
        examples = [f"Example input: {dump(example)}" for example in self.input_examples]
        description = "\n".join([self.description, *examples])
        return Tool(self.name, description, parameters_of(self.name, self.input_schema))


class MessagesToolChoice(Wire):
    type: Literal["auto", "any", "tool", "none"]
    name: Name = ""
    disable_parallel_tool_use: bool = False

    def to_choice(self) -> ToolChoice:
        if self.type == "auto" or self.type == "none":
            return ToolChoice(self.type)
        return ToolChoice("required", [self.name] if self.type == "tool" else None)


class Thinking(Wire):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Count | None = None


class OutputConfig(Wire):
    effort: Name | None = None
    format: OutputFormat | None = None


class MessagesBody(Options):
    ignored: ClassVar[Ignored] = {
        **Options.ignored,
        "container": (),
        "mcp_servers": ([],),
    }

    messages: Annotated[Many[Turn], Field(min_length=1)]
    system: Content = ""
    max_tokens: CountOrAll | None = None
    tools: Tools[MessagesTool] = Field(default_factory=list)
    tool_choice: MessagesToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None  # the older place of `output_config.format`

    def to_request(self) -> Request:
        messages = [message for turn in self.messages for message in turn.to_messages()]
        if system := joined(self.system):
            messages.insert(0, Message("system", system))
        config = self.output_config or OutputConfig()
        output = config.format or self.output_format
        schema = output.to_schema("output_config.format") if output else self.guided_schema()
        # This API thinks only when asked to: its clients take the first block for the answer.
        thinks = self.thinking is not None and self.thinking.type != "disabled"
        base = self.base_request(config.effort if thinks else "none")
        budget = self.thinking.budget_tokens if self.thinking else None
        request = replace(
            base,
            messages=messages,
            max_tokens=limit(self.max_tokens),
            json_schema=schema,
            thinking=thinks if base.thinking is None else base.thinking,
            thinking_budget=base.thinking_budget if budget is None else budget,
            continue_final_message=messages[-1].role == "assistant" and not messages[-1].tool_calls,
        )
        choice = self.tool_choice or MessagesToolChoice(type="auto")
        tools = [tool.to_tool() for tool in self._loaded_tools(messages, choice)]
        hosted = [tool for tool in self.tools if not tool.is_the_clients_own]
        warnings.left_out("tool", (tool.name or tool.type for tool in hosted))
        if choice.name in (tool.name for tool in hosted):
            choice = MessagesToolChoice(type="auto")
        return with_tools(request, tools, choice.to_choice(), not choice.disable_parallel_tool_use)

    def _loaded_tools(
        self, messages: list[Message], choice: MessagesToolChoice
    ) -> list[MessagesTool]:
        """A deferred one waits for the chat to name it, if the client has a tool to find it."""
        own = [tool for tool in self.tools if tool.is_the_clients_own]
        is_search_hosted = any(tool.type.startswith("tool_search") for tool in self.tools)
        if is_search_hosted or len({tool.defer_loading for tool in own}) < 2:
            return own
        named = {choice.name, *(call.name for message in messages for call in message.tool_calls)}
        named.update(
            name for message in messages for name in TOOL_REFERENCE.findall(message.content)
        )
        return [tool for tool in own if not tool.defer_loading or tool.name in named]
