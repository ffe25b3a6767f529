"""A request and its parts. They are plain data, so that they can be sent to a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

Modality = Literal["image", "audio"]
MediaKind = Literal["image", "audio", "file"]
Reuse = Literal["auto", "exact", "loose"]
LARGEST_SCALE = 100  # of an adapter


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text


@dataclass(frozen=True)
class Media:
    """A picture, a recording or a document. Its bytes decide which, but text must be a `file`."""

    data: bytes | str = field(repr=False)  # a file's content, that in base64, or a data: URL
    position: int = 0  # how many characters of the message's text come before it
    kind: MediaKind = "image"
    name: str = ""  # the model is told a document's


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


@dataclass(frozen=True)
class About:
    """What a setting is for, and the least and greatest values that it takes."""

    help: str
    minimum: float | None = None
    maximum: float | None = None


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """None falls back to the model's setting, then its file's value, then llama.cpp's default."""

    temperature: Annotated[float | None, About("randomness; 0 takes the likeliest token", 0)] = None
    top_k: Annotated[int | None, About("choose among this many tokens; 0 all", 0)] = None
    top_p: Annotated[float | None, About("choose within this much probability", 0, 1)] = None
    min_p: Annotated[float | None, About("drop tokens below this share of the top", 0, 1)] = None
    typical_p: Annotated[float | None, About("locally typical sampling; 1 off", 0, 1)] = None
    repeat_penalty: Annotated[
        float | None, About("divide the logits of repeated tokens by this; 1 off", 0)
    ] = None
    repeat_last_n: Annotated[int | None, About("tokens that penalties look back over", 0)] = None
    presence_penalty: Annotated[float | None, About("taken off a token that has appeared")] = None
    frequency_penalty: Annotated[float | None, About("taken off for each appearance")] = None
    seed: Annotated[int | None, About("seed of the random choices", 0, 2**32 - 1)] = None
    dry_multiplier: Annotated[
        float | None, About("DRY's penalty on repeated phrases; 0 off", 0)
    ] = None
    dry_base: Annotated[float | None, About("how fast it grows with a phrase's length", 1)] = None
    dry_allowed_length: Annotated[int | None, About("tokens that may repeat without it", 0)] = None
    dry_penalty_last_n: Annotated[int | None, About("tokens that it looks back over", 0)] = None
    dry_sequence_breakers: Annotated[Sequence[str] | None, About("ends a phrase for DRY")] = None
    xtc_probability: Annotated[
        float | None, About("how often XTC leaves out the likeliest tokens; 0 off", 0, 1)
    ] = None
    xtc_threshold: Annotated[float | None, About("how likely a token must be for that", 0)] = None
    mirostat: Annotated[
        int | None, About("version of Mirostat, which replaces the other samplers; 0 off", 0, 2)
    ] = None
    mirostat_tau: Annotated[float | None, About("the entropy that Mirostat aims at", 0)] = None
    mirostat_eta: Annotated[float | None, About("how fast it learns", 0)] = None
    dynatemp_range: Annotated[
        float | None, About("how far the temperature follows the entropy; 0 off", 0)
    ] = None
    dynatemp_exponent: Annotated[float | None, About("the curve by which it does", 0)] = None
    top_n_sigma: Annotated[
        float | None, About("keep logits within this many deviations of the highest; 0 off", 0)
    ] = None
    adaptive_target: Annotated[float | None, About("probability to favour; negative off")] = None
    adaptive_decay: Annotated[float | None, About("how long that remembers", 0)] = None
    min_keep: Annotated[int | None, About("tokens that each sampler leaves at least", 0)] = None
    samplers: Annotated[Sequence[str] | None, About("a sampler's name, in their order")] = None
    max_tokens: Annotated[int | None, About("limit of a reply that sets none", 1)] = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """One reply to generate, to `messages` through the chat template or to a raw `prompt`."""

    model: str | None = None  # None: the one named at start, else used last, else the only one
    messages: Sequence[Message] = ()
    prompt: str | Sequence[int] | None = None
    media: Sequence[Media] = ()  # with a `prompt` that is text: the pictures and recordings in it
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
    listed_tools: Sequence[Tool] = ()  # what the template lists, if that is not `tools`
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
    reuse: Reuse | None = None  # how far a chat may stay as it was first told; the default is auto
    label: str | None = None  # names the session in listings
    user: str | None = None  # a request never continues the transcript of another user
