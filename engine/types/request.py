"""What goes down to a model. Plain data, so that it can cross to a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text


@dataclass(frozen=True)
class Message:
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    name: str = ""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # a JSON schema
    strict: bool = False  # refuse a schema that cannot be enforced whole


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """None takes the model's setting, then the model file's advice, then llama.cpp's default."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """One reply to generate, to `messages` through the chat template or to a raw `prompt`."""

    model: str | None = None  # None: the only chat model, or the one named or used last
    messages: Sequence[Message] = ()
    prompt: str | Sequence[int] | None = None
    suffix: str | None = None  # with `prompt`: fill in the middle

    max_tokens: int | None = None  # 0 only warms the cache
    stop: Sequence[str] = ()
    sampling: Sampling = Sampling()
    logit_bias: Sequence[tuple[int, float]] = ()
    logprobs: int | None = None  # how many alternatives to report beside each token

    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    required_tool: str | None = None  # the reply must call this tool
    parallel_tool_calls: bool = True
    json_schema: Mapping[str, Any] | None = None
    grammar: str | None = None  # GBNF

    thinking: bool | None = None
    thinking_budget: int | None = None  # in tokens
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    continue_final_message: bool = False  # go on with a last assistant message
    truncate: bool | None = None  # drop the oldest turns of a chat that outgrows the context

    cache: bool = True  # False neither reads nor writes a session
    label: str | None = None  # names the session in listings
