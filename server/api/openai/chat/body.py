"""A chat completion request, and the engine requests that it means."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from keepwarm.engine import Message, Request
from keepwarm.server.api.common.content import Content, Images, Part, as_result, holding, media_part
from keepwarm.server.api.common.options import limit
from keepwarm.server.api.common.tools import Function, Mode, ToolChoice, call_of, with_tools
from keepwarm.server.api.common.wire import (
    Count,
    Ignored,
    Many,
    Name,
    Role,
    Tools,
    TopLogprobs,
    Wire,
    also,
)
from keepwarm.server.api.openai.choices import ChoiceOptions
from keepwarm.server.http import warnings
from keepwarm.server.http.errors import invalid


class CalledFunction(Wire):
    name: Name = ""
    arguments: object = also("arguments", "input")


class ChatToolCall(Wire):
    id: str = ""
    function: CalledFunction = Field(validation_alias=AliasChoices("function", "custom"))


class ChatMessage(Wire):
    role: Role
    content: Content | None = None
    refusal: str = ""
    reasoning_content: str | None = also("reasoning_content", "reasoning")
    tool_calls: Tools[ChatToolCall] = Field(default_factory=list)
    function_call: CalledFunction | None = None
    tool_call_id: str = ""
    name: Name = ""
    images: Images = Field(default_factory=list)
    audio: object = None

    @model_validator(mode="before")
    @classmethod
    def _result_as_text(cls, data: Any) -> Any:
        is_result = isinstance(data, dict) and data.get("role") in ("tool", "function")
        return data | {"content": as_result(data.get("content"))} if is_result else data

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.content is None and not self.images and self.role not in ("assistant", "tool"):
            raise ValueError(f"a {self.role} message needs `content`")
        return self

    def to_message(self) -> Message:
        audio = [Part(**media_part("audio", self.audio))] if self.audio else []
        calls = self.tool_calls or [ChatToolCall(function=c) for c in [self.function_call] if c]
        made = [call_of(c.id, c.function.name, c.function.arguments or "{}") for c in calls]
        reasoning = self.reasoning_content or ""
        message = Message(self.role, "", reasoning, made, self.tool_call_id, self.name)
        return holding(message, self.images, audio, self.content or self.refusal)


class ChatTool(Wire):
    type: Literal["function"] = "function"
    function: Function


def _only_functions(tools: Any) -> Any:
    if not isinstance(tools, list):
        return tools
    kinds = [
        str(tool.get("type") or "function") if isinstance(tool, dict) else "function"
        for tool in tools
    ]
    warnings.left_out("tool of type", (kind for kind in kinds if kind != "function"))
    return [tool for tool, kind in zip(tools, kinds, strict=True) if kind == "function"]


class Thinking(Wire):
    """The objects in which Anthropic, DeepSeek and OpenRouter ask for reasoning."""

    type: Name | None = None
    enabled: bool | None = None
    effort: Name | None = None
    budget: Count | None = also("budget_tokens", "max_tokens")

    def to_effort(self) -> str | bool:
        return self.type != "disabled" and self.enabled is not False and (self.effort or True)


class AllowedTools(Wire):
    mode: Mode = "auto"
    tools: Tools[ChatTool]


class AllowedToolsChoice(Wire):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class ChatBody(ChoiceOptions):
    ignored: ClassVar[Ignored] = {
        **ChoiceOptions.ignored,
        "audio": (),
        "echo": (False,),
        "modalities": (["text"],),
        "moderation": (),
        "verbosity": ("medium",),
        "web_search_options": (),
    }

    messages: Annotated[Many[ChatMessage], Field(min_length=1)]
    verbose: bool = False
    tools: Annotated[Tools[ChatTool], BeforeValidator(_only_functions)] = Field(
        default_factory=list
    )
    tool_choice: Mode | Literal["any"] | ChatTool | AllowedToolsChoice = "auto"
    functions: Tools[Function] = Field(default_factory=list)
    function_call: Mode | Function | None = None
    parallel_tool_calls: bool = True
    reasoning_effort: Name | None = None
    thinking: bool | Name | Thinking | None = also(
        "thinking", "reasoning", "think", "enable_thinking"
    )
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    @property
    def is_legacy(self) -> bool:
        return bool(self.functions and not self.tools)

    def to_requests(self) -> list[Request]:
        asked = self.thinking
        effort = asked.to_effort() if isinstance(asked, Thinking) else asked
        budget = asked.budget if isinstance(asked, Thinking) else None
        base = self.base_request(effort if effort is False else self.reasoning_effort or effort)
        request = replace(
            base,
            messages=[message.to_message() for message in self.messages],
            max_tokens=limit(self.max_tokens),
            logprobs=self.alternatives(self.logprobs, self.top_logprobs),
            json_schema=self.output_schema(),
            thinking_budget=base.thinking_budget if budget is None else budget,
            continue_final_message=self._continues(),
        )
        functions = self.functions if self.is_legacy else [tool.function for tool in self.tools]
        tools = [function.to_tool() for function in functions]
        parallel = self.parallel_tool_calls and not self.is_legacy
        return self.each_choice(with_tools(request, tools, self._tool_choice(), parallel))

    def _tool_choice(self) -> ToolChoice:
        match self.function_call or self.tool_choice:
            case "any":
                return ToolChoice("required")
            case Function(name=name):
                return ToolChoice("required", [name])
            case ChatTool(function=function):
                return ToolChoice("required", [function.name])
            case AllowedToolsChoice(allowed_tools=allowed):
                return ToolChoice(allowed.mode, [tool.function.name for tool in allowed.tools])
            case mode:
                return ToolChoice(mode)

    def _continues(self) -> bool:
        """A last assistant message goes on, as in llama-server, unless the request says not."""
        last = self.messages[-1]
        possible = last.role == "assistant" and not (last.tool_calls or last.function_call)
        wanted = self.continue_final_message
        if wanted is None and self.add_generation_prompt is not None:
            wanted = not self.add_generation_prompt
        if wanted and self.add_generation_prompt:
            raise invalid("add_generation_prompt", "a message that is continued cannot get one")
        if wanted and not possible:
            warnings.warn("Only an assistant's text can be continued, so a new reply begins.")
        return possible and wanted is not False
