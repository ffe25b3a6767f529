"""The fields that every generating route takes, whichever API it speaks."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from keepwarm.engine import Request, Sampling
from keepwarm.server.api.common.wire import Count, CountOrAll, Name, Schema, StopStrings, Wire, also
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json

SEEDS = 2**32 - 1  # llama.cpp's seeds have 32 bits, and the last one means "random"


def _few_enough(biases: Any) -> Any:
    """pydantic would count them only after it has reported on each."""
    if isinstance(biases, dict) and len(biases) > limits.LOGIT_BIASES:
        raise ValueError(f"should name at most {limits.LOGIT_BIASES} tokens")
    return biases


Probability = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
LogitBias = Annotated[dict[Count, Bias], BeforeValidator(_few_enough)]


class Options(Wire):
    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        # llama-server's
        "adaptive_target": (-1,),
        "dry_multiplier": (0,),
        "dynatemp_range": (0,),
        "grammar_lazy": (False,),
        "ignore_eos": (False,),
        "lora": ([],),
        "mirostat": (0,),
        "n_indent": (0,),
        "n_probs": (0,),
        "post_sampling_probs": (False,),
        "reasoning_budget_message": ("",),
        "reasoning_format": ("auto", "deepseek"),
        "samplers": (),
        "t_max_predict_ms": (-1, 0),
        "top_n_sigma": (-1, 0),
        "xtc_probability": (0,),
        # vLLM's
        "bad_words": ([],),
        "chat_template": (),
        "guided_choice": (),
        "guided_grammar": (),
        "guided_json": (),
        "guided_regex": (),
        "include_stop_str_in_output": (False,),
        "min_tokens": (0,),
        "stop_token_ids": ([],),
        "structured_outputs": (),
        "use_beam_search": (False,),
    }

    model: Name = ""
    stream: bool = False
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_k: CountOrAll | None = None
    top_p: Probability | None = None
    min_p: Probability | None = None
    typical_p: Probability | None = None
    repeat_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = also(
        "repeat_penalty", "repetition_penalty"
    )
    repeat_last_n: CountOrAll | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: int | None = None
    logit_bias: LogitBias = Field(default_factory=dict)
    stop: Name | StopStrings | None = also("stop", "stop_sequences")
    grammar: Annotated[str, Field(max_length=limits.SCHEMA_CHARACTERS)] = ""
    chat_template_kwargs: Json = Field(default_factory=dict)
    thinking_budget_tokens: CountOrAll | None = also(
        "thinking_budget_tokens", "reasoning_budget_tokens"
    )
    cache_prompt: bool = True
    prompt_cache_key: Name | None = None

    def base_request(self, effort: str | None = None) -> Request:
        sampling = Sampling(**{f.name: getattr(self, f.name) for f in fields(Sampling)})
        seed = None if self.seed is None or self.seed == -1 else self.seed % SEEDS
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        thinking, template_kwargs = self._thinking(effort)
        return Request(
            model=self.model or None,
            stop=[text for text in stop if text],
            sampling=replace(sampling, seed=seed),
            logit_bias=list(self.logit_bias.items()),
            grammar=self.grammar or None,
            thinking=thinking,
            thinking_budget=limit(self.thinking_budget_tokens),
            template_kwargs=template_kwargs,
            cache=self.cache_prompt,
            label=self.prompt_cache_key,
        )

    def _thinking(self, effort: str | None) -> tuple[bool | None, Json]:
        kwargs = dict(self.chat_template_kwargs)
        thinking = kwargs.pop("enable_thinking", None)
        if not isinstance(thinking, bool | None):
            raise invalid("chat_template_kwargs.enable_thinking", "should be true or false")
        if thinking is None and effort:
            thinking = effort != "none"
        if thinking and effort and effort != "none":
            kwargs.setdefault("reasoning_effort", effort)
        return thinking, kwargs


class NamedSchema(Wire):
    definition: Schema = Field(alias="schema")


class OutputFormat(Wire):
    """Chat nests the schema under `json_schema`. Responses and Messages give it directly."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None
    definition: Schema | None = Field(None, alias="schema")

    def to_schema(self, param: str) -> Json | None:
        schema = self.json_schema.definition if self.json_schema else self.definition
        if schema is None and self.type == "json_schema":
            raise invalid(param, "the type is json_schema, but no schema is given")
        if schema is not None and self.type == "text":
            raise invalid(param, "a schema is given, so the type should be json_schema")
        return schema or {"type": "object"} if self.type == "json_object" else schema


def limit(count: int | None) -> int | None:
    return None if count == -1 else count
