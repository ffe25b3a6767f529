"""A chat completion request, and the engine requests that it means."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from keepwarm.engine import Message, Request, ToolCall
from keepwarm.server.api.common.options import limit
from keepwarm.server.api.common.tools import Function, Mode, ToolChoice, with_tools
from keepwarm.server.api.common.wire import (
    Many,
    Name,
    Text,
    ToolName,
    Tools,
    TopLogprobs,
    Wire,
    also,
    joined,
)
from keepwarm.server.api.openai.choices import ChoiceOptions
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json


class CalledFunction(Wire):
    name: ToolName
    arguments: str | Json = ""


class ChatToolCall(Wire):
    id: Name = ""
    function: CalledFunction

    def to_call(self) -> ToolCall:
        arguments = self.function.arguments or "{}"
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return ToolCall(self.id, self.function.name, arguments)


class ChatMessage(Wire):
    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        "audio": (),
        "function_call": (),
        "images": ([],),
    }

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | None = None
    refusal: str = ""
    reasoning_content: str | None = also("reasoning_content", "reasoning")
    tool_calls: Tools[ChatToolCall] | None = None
    tool_call_id: Name = ""
    name: Name = ""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.content is None and self.role not in ("assistant", "tool"):
            raise ValueError(f"a {self.role} message needs `content`")
        return self

    def to_message(self) -> Message:
        return Message(
            role=self.role,
            content=joined(self.content or self.refusal),
            reasoning=self.reasoning_content or "",
            tool_calls=[call.to_call() for call in self.tool_calls or ()],
            tool_call_id=self.tool_call_id,
            name=self.name,
        )


class ChatTool(Wire):
    type: Literal["function"] = "function"
    function: Function


class AllowedTools(Wire):
    mode: Mode = "auto"
    tools: Tools[ChatTool]


class AllowedToolsChoice(Wire):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class ChatBody(ChoiceOptions):
    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        **ChoiceOptions.unsupported,
        "audio": (),
        "echo": (False,),
        "function_call": ("none", "auto"),
        "functions": ([],),
        "modalities": (["text"],),
        "moderation": (),
        "verbosity": ("medium",),
        "web_search_options": (),
        # other servers' ways to say `reasoning_effort`
        "enable_thinking": (),
        "reasoning": (),
        "think": (),
        "thinking": (),
    }

    messages: Annotated[Many[ChatMessage], Field(min_length=1)]
    tools: Tools[ChatTool] = Field(default_factory=list)
    tool_choice: Mode | ChatTool | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Name | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    def to_requests(self) -> list[Request]:
        request = replace(
            self.base_request(self.reasoning_effort),
            messages=[message.to_message() for message in self.messages],
            max_tokens=limit(self.max_tokens),
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            json_schema=self.output_schema(),
            continue_final_message=self._continues(),
        )
        tools = [tool.function.to_tool() for tool in self.tools]
        choice = self._tool_choice()
        return self.each_choice(with_tools(request, tools, choice, self.parallel_tool_calls))

    def _tool_choice(self) -> ToolChoice:
        match self.tool_choice:
            case ChatTool(function=function):
                return ToolChoice("required", [function.name])
            case AllowedToolsChoice(allowed_tools=allowed):
                return ToolChoice(allowed.mode, [tool.function.name for tool in allowed.tools])
            case mode:
                return ToolChoice(mode)

    def _continues(self) -> bool:
        """A last assistant message goes on, as in llama-server, unless the request says not."""
        last = self.messages[-1]
        possible = last.role == "assistant" and not last.tool_calls
        wanted = self.continue_final_message
        if wanted is None and self.add_generation_prompt is not None:
            wanted = not self.add_generation_prompt
        if wanted and not possible:
            raise invalid("messages", "to be continued, the last one must be an assistant's text")
        return possible and wanted is not False
