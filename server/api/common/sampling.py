"""The samplers' fields, under the names that llama-server, vLLM and Ollama give them."""

import re
from contextlib import suppress
from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from keepwarm.engine import Sampling
from keepwarm.server.api.common.wire import (
    Amount,
    CountOrAll,
    Name,
    StopStrings,
    Whole,
    Wire,
    also,
    within,
)
from keepwarm.server.http import jsontext, limits, warnings

SEEDS = 2**32 - 1  # llama.cpp's seeds have 32 bits, and the last one means "random"
BANNED = -1e9  # a bias that no logit makes up for
# Each of llama.cpp's samplers, and the letter that stands for it.
SAMPLERS = {
    "penalties": "e",
    "dry": "d",
    "top_n_sigma": "s",
    "top_k": "k",
    "typ_p": "y",
    "top_p": "p",
    "min_p": "m",
    "xtc": "x",
    "temperature": "t",
    "infill": "i",
    "adaptive_p": "a",
}
SAMPLER_ALIASES = {
    "typical_p": "typ_p",
    "typical": "typ_p",
    "temp": "temperature",
    "nucleus": "top_p",
}


def _as_pairs(biases: Any) -> Any:
    """pydantic would count them only after it has reported on each."""
    if isinstance(biases, dict | list) and len(biases) > limits.LOGIT_BIASES:
        raise ValueError(f"should name at most {limits.LOGIT_BIASES} tokens")
    if isinstance(biases, dict):
        biases = [[int(k) if re.fullmatch(r"-?\d{1,18}", k) else k, v] for k, v in biases.items()]
    if not isinstance(biases, list):
        return biases
    return [
        [pair[0], BANNED] if isinstance(pair, list) and pair[1:2] and pair[1] is False else pair
        for pair in biases
    ]


def _sampler_names(order: Any) -> Any:
    if isinstance(order, str):
        names = {letter: name for name, letter in SAMPLERS.items()}
        return re.split("[;,]", order) if set(order) - set(names) else [names[c] for c in order]
    return order


def _from_json(texts: Any) -> Any:
    """SillyTavern may send the list as JSON in a string."""
    with suppress(ValueError):
        return jsontext.parse(texts) if isinstance(texts, str) else texts
    return [texts]


def _without_nulls(texts: Any) -> Any:
    return [text for text in texts if text is not None] if isinstance(texts, list) else texts


Probability = Annotated[float, within(0, 1)]
Modest = Annotated[float, within(-100, 100)]
Positive = Annotated[float, within(0, 100)]
Penalty = Annotated[float, AfterValidator(lambda f: f if f > 0 else 1), within(0.01, 100)]
Bias = Annotated[float, within(BANNED, -BANNED)]
LogitBias = Annotated[
    list[tuple[int | Name, Bias]], Field(fail_fast=True), BeforeValidator(_as_pairs)
]


class SamplingFields(Wire):
    temperature: Positive | None = None
    top_k: CountOrAll | None = None
    top_p: Probability | None = None
    min_p: Probability | None = None
    typical_p: Probability | None = None
    repeat_penalty: Penalty | None = also("repeat_penalty", "repetition_penalty")
    repeat_last_n: CountOrAll | None = None
    presence_penalty: Modest | None = None
    frequency_penalty: Modest | None = None
    seed: Whole | None = None
    dry_multiplier: Positive | None = None
    dry_base: Positive | None = None
    dry_allowed_length: Amount | None = None
    dry_penalty_last_n: CountOrAll | None = None
    dry_sequence_breakers: Annotated[StopStrings, BeforeValidator(_from_json)] | None = None
    xtc_probability: Probability | None = None
    xtc_threshold: Probability | None = None
    mirostat: Annotated[Whole, within(0, 2)] | None = also("mirostat", "mirostat_mode")
    mirostat_tau: Positive | None = None
    mirostat_eta: Positive | None = None
    dynatemp_range: Positive | None = None
    dynatemp_exponent: Positive | None = None
    top_n_sigma: Modest | None = None
    adaptive_target: Annotated[float, within(-100, 1)] | None = None
    adaptive_decay: Probability | None = None
    min_keep: Amount | None = None
    samplers: Annotated[StopStrings, BeforeValidator(_sampler_names)] | None = None
    stop: Annotated[Name | StopStrings, BeforeValidator(_without_nulls)] | None = also(
        "stop", "stop_sequences"
    )

    def sampling(self) -> Sampling:
        given = Sampling(
            **{f.name: getattr(self, f.name) for f in fields(Sampling) if f.name != "max_tokens"}
        )
        seed = None if self.seed is None or self.seed == -1 else self.seed % SEEDS
        return replace(given, seed=seed, samplers=self._known_samplers())

    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or []))

    def _known_samplers(self) -> list[str] | None:
        written = [name.strip().lower().replace("-", "_") for name in self.samplers or ()]
        names = [SAMPLER_ALIASES.get(name, name) for name in written]
        warnings.left_out("sampler", (name for name in names if name not in SAMPLERS))
        return [name for name in names if name in SAMPLERS] or None
