"""The fields that every generating route takes, whichever API it speaks."""

import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasPath, BeforeValidator, Field

from keepwarm.engine import Request
from keepwarm.engine.types.request import Reuse
from keepwarm.server.api.common.sampling import LogitBias, SamplingFields
from keepwarm.server.api.common.wire import (
    Amount,
    Count,
    CountOrAll,
    Ignored,
    Many,
    Name,
    Schema,
    TopLogprobs,
    Wire,
    also,
)
from keepwarm.server.http import jsontext, limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json
from keepwarm.server.http.warnings import warn

Source = Annotated[str, Field(max_length=limits.SCHEMA_CHARACTERS)]  # of a grammar or a pattern


def parsed(schema: Any) -> Any:
    return jsontext.parse(schema) if isinstance(schema, str) else schema


class Guide(Wire):
    """vLLM's and SGLang's ways to constrain a reply."""

    definition: Annotated[Schema, BeforeValidator(parsed)] | None = also("guided_json", "json")
    regex: Source | None = also("guided_regex", "regex")
    choice: Many[str] | None = also("guided_choice", "choice")
    grammar: Source | None = also("grammar", "guided_grammar", "ebnf")
    json_object: bool = False

    def pattern(self) -> str | None:
        return "|".join(map(re.escape, self.choice)) if self.choice else self.regex or None


class Lora(Wire):
    id: int
    scale: float = 1


class CacheFields(Wire):
    """How a request is cached, in every API."""

    cache_salt: Annotated[Name, Field(min_length=1)] | None = None
    reuse: Reuse | None = None
    prompt_cache_key: Name | None = None
    user: Any = also("user", AliasPath("metadata", "user_id"))

    def over(self, request: Request) -> Request:
        """The fields that are given replace the request's."""
        return replace(
            request,
            cache_salt=self.cache_salt or request.cache_salt,
            reuse=self.reuse or request.reuse,
            label=self.prompt_cache_key or request.label,
            user=str(self.user) if self.user else request.user,
            is_owner=False,  # until `Generation.start` has seen the key
        )


class Options(SamplingFields, Guide, CacheFields):
    ignored: ClassVar[Ignored] = {
        # llama-server's
        "grammar_lazy": (False,),
        "n_indent": (0,),
        "reasoning_budget_message": ("",),
        "t_max_predict_ms": (-1, 0),
        # vLLM's
        "bad_words": ([],),
        "chat_template": ("",),
        "include_stop_str_in_output": (False,),
        "use_beam_search": (False,),
    }

    model: Name = ""
    stream: bool = False
    logit_bias: LogitBias = Field(default_factory=list)
    ignore_eos: bool = False
    min_tokens: Amount = 0
    stop_token_ids: list[Count] = Field(default_factory=list, max_length=limits.STOP_STRINGS)
    n_probs: TopLogprobs = 0
    post_sampling_probs: bool = False
    structured_outputs: Guide | None = None
    reasoning_format: Literal[
        "auto", "deepseek", "deepseek-legacy", "none", "parsed", "raw", "hidden"
    ] = "auto"
    chat_template_kwargs: Json = Field(default_factory=dict)
    thinking_budget_tokens: CountOrAll | None = also(
        "thinking_budget_tokens",
        "reasoning_budget_tokens",
        "thinking_budget",
        "thinking_token_budget",
    )
    lora: Many[Lora] = Field(default_factory=list)
    priority: int = 0
    cache_prompt: bool = True

    def base_request(self, effort: str | bool | None = None) -> Request:
        thinking, template_kwargs = self._thinking(effort)
        guide = self.structured_outputs or self
        if self.reasoning_format in ("deepseek-legacy", "hidden"):
            warn(f"The reasoning_format {self.reasoning_format} is taken as deepseek.")
        request = Request(
            model=self.model or None,
            stop=self.stops(),
            stop_tokens=self.stop_token_ids,
            ignore_eos=self.ignore_eos,
            min_tokens=self.min_tokens,
            sampling=self.sampling(),
            logit_bias=self.logit_bias,
            logprobs_after_sampling=self.post_sampling_probs,
            grammar=guide.grammar or None,
            pattern=guide.pattern(),
            thinking=thinking,
            thinking_budget=limit(self.thinking_budget_tokens),
            split_reasoning=self.reasoning_format not in ("none", "raw"),
            template_kwargs=template_kwargs,
            lora=[(each.id, each.scale) for each in self.lora],
            priority=self.priority,
            cache=self.cache_prompt,
        )
        return self.over(request)

    def guided_schema(self) -> Json | None:
        guide = self.structured_outputs or self
        any_object = guide.json_object and guide.definition is None
        return {"type": "object"} if any_object else guide.definition

    def alternatives(self, wanted: bool, count: int = 0) -> int | None:
        """How many tokens to report beside each one. None: no log probabilities."""
        count = max(count, self.n_probs)
        return count if wanted or count else None

    def _thinking(self, effort: str | bool | None) -> tuple[bool | None, Json]:
        kwargs = dict(self.chat_template_kwargs)
        thinking = kwargs.pop("enable_thinking", None)
        if not isinstance(thinking, bool | None):
            raise invalid("chat_template_kwargs.enable_thinking", "should be true or false")
        if thinking is None and effort not in (None, ""):
            thinking = effort not in ("none", False)
        if thinking and isinstance(effort, str) and effort not in ("", "none"):
            kwargs.setdefault("reasoning_effort", effort)
        return thinking, kwargs


class NamedSchema(Wire):
    definition: Schema | None = Field(None, alias="schema")
    description: str | None = None

    def described(self) -> Json | None:
        """The schema is what the model is shown, so the description goes into it."""
        if self.definition is None or not self.description:
            return self.definition
        texts = filter(None, [self.description, self.definition.get("description")])
        return self.definition | {"description": " ".join(map(str, dict.fromkeys(texts)))}


class OutputFormat(NamedSchema):
    """Chat nests the schema under `json_schema`. Responses and Messages give it directly."""

    type: Literal["", "text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    def to_schema(self, param: str) -> Json | None:
        schema = (self.json_schema or self).described()
        if schema is None and self.type == "json_schema":
            warn(f"{param} gives no schema, so the reply is any JSON object.")
        if self.type == "json_object" or (schema is None and self.type == "json_schema"):
            return schema or {"type": "object"}
        return schema


def limit(count: int | None) -> int | None:
    return None if count == -1 else count
