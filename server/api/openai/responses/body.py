"""A Responses request, and the engine request that it means."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import ConfigDict, Field

from keepwarm.engine import Message, Request
from keepwarm.server.api.common.options import Options, OutputFormat, limit
from keepwarm.server.api.common.tools import Mode, with_tools
from keepwarm.server.api.common.wire import CountOrAll, Many, Name, Tools, TopLogprobs, Wire, also
from keepwarm.server.api.openai.responses.items import (
    InputItem,
    Item,
    MessageItem,
    Reference,
    ToolsItem,
    to_messages,
)
from keepwarm.server.api.openai.responses.tools import (
    AllowedToolList,
    AnyTool,
    NamedTool,
    Toolbox,
    to_choice,
)
from keepwarm.server.http import warnings
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json


class Reasoning(Wire):
    effort: Name | None = None


class TextFormat(OutputFormat):
    model_config = ConfigDict(extra="allow")  # the response repeats its name and the rest


class TextOptions(Wire):
    ignored: ClassVar[Mapping[str, Sequence[object]]] = {"verbosity": ("medium",)}

    format: TextFormat | None = None


class ResponsesBody(Options):
    ignored: ClassVar[Mapping[str, Sequence[object]]] = {
        **Options.ignored,
        "background": (False,),
        "context_management": ([],),
        "moderation": (),
    }
    refused: ClassVar[Mapping[str, str]] = {
        "conversation": "Send `previous_response_id`, or the whole history in `input`.",
        "prompt": "Send its text in `instructions`.",
        "messages": "Send them as `input`, or use /v1/chat/completions.",
    }

    input: str | Many[InputItem] = Field(default_factory=list)
    instructions: str | None = None
    previous_response_id: Name | None = None
    store: bool = True
    max_output_tokens: CountOrAll | None = also("max_output_tokens", "max_tokens")
    response_format: OutputFormat | None = None
    tools: Tools[AnyTool] = Field(default_factory=list)
    tool_choice: Mode | NamedTool | AllowedToolList = "auto"
    parallel_tool_calls: bool = True
    reasoning: Reasoning | None = None
    text: TextOptions | None = None
    truncation: Literal["auto", "disabled"] | None = None
    include: Many[Name] = Field(default_factory=list)
    top_logprobs: TopLogprobs = 0
    metadata: Json = Field(default_factory=dict)

    def items(self) -> Sequence[Item | Reference]:
        if isinstance(self.input, str):
            return [MessageItem(type="message", role="user", content=self.input)]
        return self.input

    def toolbox(self, conversation: Sequence[Item]) -> Toolbox:
        added = [t for item in conversation if isinstance(item, ToolsItem) for t in item.tools]
        return Toolbox([*self.tools, *added])

    def to_request(self, conversation: Sequence[Item], toolbox: Toolbox) -> Request:
        messages = list(to_messages(conversation))
        if self.instructions:
            messages.insert(0, Message("system", self.instructions))
        if not (messages or conversation):
            raise invalid("input", "there is no message to answer")
        output = (self.text and self.text.format) or self.response_format
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        request = replace(
            self.base_request(self.reasoning.effort if self.reasoning else None),
            messages=messages or [Message("user")],
            max_tokens=limit(self.max_output_tokens),
            logprobs=self.top_logprobs if wants_logprobs else None,
            json_schema=output.to_schema("text.format") if output else self.guided_schema(),
            truncate=None if self.truncation is None else self.truncation == "auto",
        )
        warnings.left_out("tool of type", toolbox.left_out)
        choice = to_choice(self.tool_choice)
        return with_tools(request, toolbox.functions, choice, self.parallel_tool_calls)
