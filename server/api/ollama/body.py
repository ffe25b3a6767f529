"""Ollama's chat and generate requests, and the engine requests that they mean."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from keepwarm.engine import Engine, Message, Request
from keepwarm.server.api.common.content import Images, Part, holding
from keepwarm.server.api.common.options import CacheFields
from keepwarm.server.api.common.prompts import TokenId
from keepwarm.server.api.common.sampling import SamplingFields
from keepwarm.server.api.common.tools import Function, ToolChoice, call_of, with_tools
from keepwarm.server.api.common.wire import (
    Ignored,
    Many,
    Name,
    Role,
    Schema,
    Tools,
    TopLogprobs,
    Wire,
)
from keepwarm.server.http import jsontext
from keepwarm.server.http.jsontext import Json

UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "": 1}
SPAN = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h|$)")


def _seconds(duration: Any) -> Any:
    """As Go writes one, such as 1h30m."""
    if not (duration and isinstance(duration, str)):
        return None if duration == "" else duration
    if len(duration) > 64 or not duration.strip("+-") or SPAN.sub("", duration.lstrip("+-")):
        raise ValueError("should be a number of seconds, or a duration such as 10m")
    seconds = sum(float(number) * UNITS[unit] for number, unit in SPAN.findall(duration))
    return -seconds if duration.startswith("-") else seconds


def _format(given: Any) -> Any:
    return jsontext.parse(given) if isinstance(given, str) and given.startswith("{") else given


def _think(given: Any) -> Any:
    words = {"true": True, "false": False, "none": False, "off": False}
    return words.get(given.lower(), given) if isinstance(given, str) else given


class Named(Wire):
    """The `ollama` command sends both fields, and leaves one of them empty."""

    model: Name = ""
    name: Name = ""
    stream: bool = True

    @property
    def model_name(self) -> str:
        return self.model or self.name


class ModelBody(Wire):
    model: Name = ""
    keep_alive: Annotated[float | None, BeforeValidator(_seconds)] = None

    @property
    def has_tag(self) -> bool:
        """Then it means that very model, and no other may stand in for it."""
        return ":" in self.model.removesuffix(":latest")

    def keep(self, engine: Engine, model: str) -> None:
        if self.keep_alive is not None:
            engine.keep_loaded(model, math.inf if self.keep_alive < 0 else self.keep_alive)


class RunOptions(SamplingFields, CacheFields):
    ignored: ClassVar[Ignored] = {"tfs_z": (1,)}

    num_predict: Annotated[int, Field(le=2**31 - 1)] = -1
    num_ctx: int = 0


class Generating(ModelBody, CacheFields):
    stream: bool = True
    options: Annotated[RunOptions, BeforeValidator(lambda given: given or {})] = Field(
        default_factory=RunOptions
    )
    format: Annotated[Literal["", "json"] | Schema, BeforeValidator(_format)] = ""
    think: Annotated[bool | Name | None, BeforeValidator(_think)] = None
    truncate: bool = True  # Ollama's clients send the whole chat, and expect it to be cut
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0

    def base_request(self) -> Request:
        effort = self.think if isinstance(self.think, str) else None
        schema = {"type": "object"} if self.format == "json" else self.format
        request = Request(
            model=self.model or None,
            max_tokens=self.options.num_predict if self.options.num_predict > 0 else None,
            stop=self.options.stops(),
            sampling=self.options.sampling(),
            logprobs=self.top_logprobs if self.logprobs else None,
            json_schema=schema if isinstance(schema, dict) else None,
            thinking=None if self.think is None else bool(self.think),
            template_kwargs={"reasoning_effort": effort} if effort else {},
            truncate=self.truncate,
        )
        return self.over(self.options.over(request))


class Called(Wire):
    name: Name = ""
    arguments: Json | str = Field(default_factory=dict)


class Call(Wire):
    id: str = ""
    function: Called


class ChatMessage(Wire):
    role: Role
    content: str = ""
    thinking: str = ""
    images: Images = Field(default_factory=list)
    tool_calls: Tools[Call] = Field(default_factory=list)
    tool_name: Name = ""
    tool_call_id: str = ""

    def to_message(self) -> Message:
        calls = [call_of(c.id, c.function.name, c.function.arguments) for c in self.tool_calls]
        message = Message(self.role, "", self.thinking, calls, self.tool_call_id, self.tool_name)
        return holding(message, self.images, self.content)


class ChatTool(Wire):
    function: Function


class ChatBody(Generating):
    messages: Many[ChatMessage] = Field(default_factory=list)
    tools: Tools[ChatTool] = Field(default_factory=list)

    def to_request(self) -> Request | None:
        """None only loads the model, or unloads it."""
        if not self.messages:
            return None
        messages = [message.to_message() for message in self.messages]
        continues = messages[-1].role == "assistant" and not messages[-1].tool_calls
        request = replace(self.base_request(), messages=messages, continue_final_message=continues)
        tools = [tool.function.to_tool() for tool in self.tools]
        return with_tools(request, tools, ToolChoice(), parallel=True)


class GenerateBody(Generating):
    ignored: ClassVar[Ignored] = {"template": ("",)}

    prompt: str = ""
    suffix: str = ""
    system: str = ""
    images: Images = Field(default_factory=list)
    raw: bool = False
    context: Annotated[list[TokenId], Field(fail_fast=True)] = Field(default_factory=list)

    @property
    def is_chat(self) -> bool:
        return not (self.raw or self.suffix)

    def _with_images(self) -> list[Part]:
        """Each stands where the prompt has its tag, such as [img-0], or else at the start."""
        tags = {f"[img-{number}]": image for number, image in enumerate(self.images)}
        pieces = (
            re.split(f"({'|'.join(map(re.escape, tags))})", self.prompt) if tags else [self.prompt]
        )
        untagged = [image for tag, image in tags.items() if tag not in pieces]
        return [*untagged, *(tags.get(piece) or Part(text=piece) for piece in pieces)]

    def to_request(self, earlier: Sequence[Message] = ()) -> Request | None:
        if not (self.prompt or self.suffix or self.images):
            return None
        if not self.is_chat:
            whole = holding(Message("user"), self._with_images())
            request = replace(self.base_request(), prompt=whole.content, media=whole.media)
            return replace(request, suffix=self.suffix or None)
        system = [Message("system", self.system)] if self.system else []
        question = holding(Message("user"), self.images, self.prompt)
        return replace(self.base_request(), messages=[*system, *earlier, question])
