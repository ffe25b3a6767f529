"""llama.cpp's sampler chain, grammar and reasoning budget, for one request."""

import json
import weakref
from collections.abc import Callable
from dataclasses import asdict

from keepwarm.engine.runtimes.llama.grammar.constraints import Constraint
from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import NativeError, bridge, checked, from_json, to_json
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.events import Logprob
from keepwarm.engine.types.request import Request, Sampling
from keepwarm.engine.types.settings import overlay

# From a row of the last step, to a pointer to its floats, and their number if they are a shortlist.
LogitsOf = Callable[[int], tuple[object, int]]

SEEDS = 0xFFFFFFFF  # seeds are taken modulo this, as llama.cpp takes this value to mean random
PENALTY_WINDOW = 64
ADVICE_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repeat_penalty": "penalty_repeat",
    "repeat_last_n": "penalty_last_n",
}


def advised_sampling(model: Model) -> Sampling:
    """What the model's makers recommend in its header."""
    advice = {name: model.metadata(f"general.sampling.{key}") for name, key in ADVICE_KEYS.items()}
    numbers = {name: from_json(text.encode()) for name, text in advice.items() if text}
    return Sampling(**numbers)


class Samplers:
    def __init__(
        self, model: Model, logits_of: LogitsOf, vocabulary: Vocabulary, size: int
    ) -> None:
        self.model, self.vocabulary, self.logits_of = model, vocabulary, logits_of
        self._size, self._advice = size, advised_sampling(model)

    def create(self, constraint: Constraint, prompt: list[int]) -> "LlamaSampler":
        request, chat = constraint.request, constraint.chat
        self.vocabulary.require_ids(request.stop_tokens, "stop_token_ids")
        sampling = overlay(self._advice, request.sampling)
        window, dry_window = map(
            self._window, (sampling.repeat_last_n, sampling.dry_penalty_last_n)
        )
        history = max(window, dry_window if sampling.dry_multiplier else 0)
        unending = self._size if request.ignore_eos else min(request.min_tokens, self._size)
        options = asdict(sampling) | {
            "seed": None if sampling.seed is None else sampling.seed % SEEDS,
            "top_k": sampling.top_k and min(sampling.top_k, self.vocabulary.size),
            "repeat_last_n": window,
            "dry_penalty_last_n": dry_window,
            "prompt_end": prompt[max(0, len(prompt) - history) :],
            "logit_bias": self._biases(request),
            "min_tokens": 0 if constraint.is_strict else unending,
            "stop_tokens": request.stop_tokens,
            "grammar": request.grammar or None,
            "trigger": constraint.trigger,
            "chat_grammar": constraint.chat_grammar,
            "thinking_budget": request.thinking_budget and min(request.thinking_budget, self._size),
        }
        given = {name: value for name, value in options.items() if value is not None}
        try:
            handle = bridge.kw_sampler_new(self.model.handle, chat and chat.handle, to_json(given))
            shown = chat.preserved_tokens if chat else set()
            return LlamaSampler(checked(handle), self, shown, request)
        except NativeError as error:
            param = "grammar" if request.grammar else None
            raise InvalidRequestError(f"Sampling cannot be set up: {error}", param) from error

    def _window(self, tokens: int | None) -> int:
        tokens = PENALTY_WINDOW if tokens is None else tokens
        return self._size if tokens < 0 else min(tokens, self._size)

    def _biases(self, request: Request) -> list[tuple[int, float]]:
        biases = [
            (token, bias)
            for key, bias in request.logit_bias
            for token in (
                self.vocabulary.tokenize(key, whole=False) if isinstance(key, str) else [key]
            )
        ]
        return [(token, bias) for token, bias in biases if 0 <= token < self.vocabulary.size]


class LlamaSampler:
    def __init__(
        self, handle: int, samplers: Samplers, shown_controls: set[int], request: Request
    ) -> None:
        self.handle, self._shown_controls = handle, shown_controls
        self._stop_tokens = set(request.stop_tokens)
        self._after_sampling = request.logprobs_after_sampling and not request.prompt_logprobs
        self._logits_of, self._vocabulary = samplers.logits_of, samplers.vocabulary
        self.shortlist: int = bridge.kw_sampler_shortlist(handle)
        weakref.finalize(self, bridge.kw_sampler_free, handle)

    def sample(self, row: int) -> int:
        if (token := bridge.kw_sample(self.handle, *self._logits_of(row))) < 0:
            raise self.failure()
        return int(token)

    def failure(self) -> InvalidRequestError:
        cause = bridge.kw_sampler_failure(self.handle).decode(errors="replace")
        return InvalidRequestError(f"No token could be sampled: {cause}")

    def forced(self) -> list[int]:
        if self.shortlist:  # then it has no grammar
            return []
        # If the grammar fails while we look ahead, sampling reports that when it gets there.
        text = json.loads(bridge.kw_forced_text(self.handle, self._vocabulary.handle) or "null")
        return self._vocabulary.tokenize(text, whole=False) if text else []

    def logprob(self, row: int, token: int, alternatives: int) -> Logprob:
        if self._after_sampling:
            found = from_json(bridge.kw_sampled_probabilities(self.handle, token, alternatives))
        else:
            logits, _ = self._logits_of(row)
            found = from_json(bridge.kw_log_probabilities(self.handle, logits, token, alternatives))
        own, *top = (
            Logprob(self._vocabulary.piece(id_), logprob, token=id_) for id_, logprob in found
        )
        return Logprob(own.piece, own.logprob, top, token)

    def text(self, token: int) -> bytes | None:
        if self._vocabulary.ends_turn(token) or token in self._stop_tokens:
            return None
        hidden = token in self._vocabulary.controls and token not in self._shown_controls
        return b"" if hidden else self._vocabulary.piece(token)
