"""A request and its parts. They are plain data, so that they can be sent to a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Modality = Literal["image", "audio"]
Reuse = Literal["exact", "loose"]
LARGEST_SCALE = 100  # of an adapter


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text


@dataclass(frozen=True)
class Media:
    """An image or audio in a message."""

    data: bytes | str = field(repr=False)  # a file's content, that in base64, or a data: URL
    position: int = 0  # how many characters of the message's text come before it
    kind: Modality = "image"


@dataclass(frozen=True)
class Message:
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str = ""
    name: str = ""
    media: Sequence[Media] = ()

    def preceded_by(self, text: str) -> "Message":
        media = tuple(replace(each, position=each.position + len(text)) for each in self.media)
        return replace(self, content=text + self.content, media=media)


def placeholder(medium: str) -> str:
    """What a model gets for a file that it cannot take."""
    return f"[{medium} not shown]"


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # a JSON schema
    strict: bool = False  # changes nothing: every schema is enforced as far as it can be


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """None falls back to the model's setting, then its file's value, then llama.cpp's default."""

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
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: int | None = None
    dry_penalty_last_n: int | None = None
    dry_sequence_breakers: Sequence[str] | None = None
    xtc_probability: float | None = None
    xtc_threshold: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    dynatemp_range: float | None = None
    dynatemp_exponent: float | None = None
    top_n_sigma: float | None = None
    adaptive_target: float | None = None
    adaptive_decay: float | None = None
    min_keep: int | None = None
    samplers: Sequence[str] | None = None  # their order
    max_tokens: int | None = None  # for a request that sets no limit


@dataclass(frozen=True, kw_only=True)
class Request:
    """One reply to generate, to `messages` through the chat template or to a raw `prompt`."""

    model: str | None = None  # None: the one named at start, else used last, else the only one
    messages: Sequence[Message] = ()
    prompt: str | Sequence[int] | None = None
    suffix: str | None = None  # with `prompt`: fill in the middle
    snippets: Sequence[tuple[str, str]] = ()  # with `suffix`: other files' names and texts

    max_tokens: int | None = None  # 0 only prefills the prompt and stores it
    default_max_tokens: int | None = None  # if neither this request nor the settings have one
    min_tokens: int = 0
    ignore_eos: bool = False
    stop: Sequence[str] = ()
    stop_tokens: Sequence[int] = ()
    sampling: Sampling = Sampling()
    logit_bias: Sequence[tuple[int | str, float]] = ()  # a text stands for each of its tokens
    logprobs: int | None = None  # how many alternatives to report beside each token
    logprobs_after_sampling: bool = False  # by what the samplers left, not the model's own
    prompt_logprobs: bool = False  # report the prompt's tokens first; it then uses no session

    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    required_tool: str | None = None  # the reply must call this tool
    parallel_tool_calls: bool = True
    json_schema: Mapping[str, Any] | None = None
    grammar: str | None = None  # GBNF
    pattern: str | None = None  # a regular expression for the whole reply

    thinking: bool | None = None
    thinking_budget: int | None = None  # in tokens
    split_reasoning: bool = True  # False leaves it in the content, with its tags
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    continue_final_message: bool = False  # extend the last assistant message
    truncate: bool | None = None  # drop the oldest turns of a chat that outgrows the context

    # Adapters by number, with their scales. Those not listed are off. Empty: as in the settings.
    lora: Sequence[tuple[int, float]] = ()

    priority: int = 0  # lower runs sooner
    cache: bool = True  # False reuses no session and stores none
    cache_salt: str | None = None  # requests with different salts share nothing
    is_owner: bool = True  # False: it cannot tell how far a guess matches another's stored text
    reuse: Reuse | None = None  # loose: stay cached when old turns are dropped, or a clock ticks
    label: str | None = None  # names the session in listings
    user: str | None = None  # loose reuse never joins the chats of two users
