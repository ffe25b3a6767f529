"""From a request to its prompt, sampler and parser. This needs a vocabulary, but no weights."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models.footprint import BATCH
from keepwarm.engine.runtimes.inputs import MediaCache
from keepwarm.engine.runtimes.llama.adapters import Adapters
from keepwarm.engine.runtimes.llama.grammar import constraints
from keepwarm.engine.runtimes.llama.grammar.constraints import Constraint
from keepwarm.engine.runtimes.llama.media.attachments import Attachments
from keepwarm.engine.runtimes.llama.media.projector import Projector
from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import NativeError
from keepwarm.engine.runtimes.llama.prompt.chat import Template
from keepwarm.engine.runtimes.llama.prompt.prompter import PLACEHOLDER, Prompter
from keepwarm.engine.runtimes.llama.prompt.shown_schema import schema_instruction, without_schema
from keepwarm.engine.runtimes.llama.prompt.special_tokens import without_breaks
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.runtimes.llama.sampler import LogitsOf, Samplers
from keepwarm.engine.runtimes.llama.splicer import Splicer
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.runtimes.truncation import (
    Cut,
    cut_at,
    cuts_of,
    is_nearly_full,
    most_counted,
    require_fit,
    room_for_reply,
    too_long,
)
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.request import Message, Request

GENERIC_TOOLS = (
    "This model's chat template has no tools, so they are described in a generic format, "
    "on which the model may not have been trained."
)
SCHEMA_NOT_SHOWN = (
    "The response's schema is enforced, but the context has no room to show it to the model."
)


class Preparer:
    def __init__(
        self, model: Model, load: Load, logits_of: LogitsOf, adapters: Adapters | None = None
    ) -> None:
        self._context, self._adapters = load.context, adapters
        self._batch = load.settings.batch or BATCH
        template = load_template(model, load)
        self.vocabulary = Vocabulary(model.handle, template.source, most_counted(load.context))
        self._format_warnings = load.chat_format.warnings
        # A special token may never reach a reply's text, so it stops the reply as a token.
        special, stops = self.vocabulary.special_tokens, load.chat_format.stops
        self._stops = [stop for stop in stops if stop not in special.values()]
        self._stop_tokens = [token for token, text in special.items() if text in stops]
        self._prompter = Prompter(template, self.vocabulary)
        self._samplers = Samplers(model, logits_of, self.vocabulary, load.context)
        self._projector = Projector(model.handle, load) if load.projector else None
        self.reads_clock = self._prompter.reads_clock

    def prepare(
        self, request: Request, now: int, checkpoints: bool, cache: MediaCache | None = None
    ) -> Prompt:
        splicer = self._splicer(request, cache)
        request = splicer.attachments.marked(request)
        prompter = self._prompter if splicer.is_plain else self._prompter.tokenizing_with(splicer)
        schemas = constraints.enforceable_schemas(request, self.vocabulary.handle)
        if request.prompt is not None:
            tokens = splicer.opened(prompter.raw(request))
            require_fit(tokens, self._context, "prompt")
            constraint = constraints.for_raw_prompt(schemas.request)
            return self._prompt(tokens, splicer, constraint, schemas.warnings)

        limit = self._context - room_for_reply(request, self._context)
        for kept, later_cuts in self._ways_to_fit(request, prompter):  # noqa: B007
            chat = prompter.prompt(kept, now)
            if len(tokens := prompter.tokenize(chat)) <= limit:
                break
        messages = kept.messages
        require_fit(tokens, self._context, "messages")
        is_cut_due = request.truncate and is_nearly_full(messages, len(tokens), limit)
        points = [-1]
        if request.max_tokens == 0 and messages[-1].role in ("system", "developer"):
            # Warm what chats under these instructions begin with.
            opening = prompter.beginning(kept, [*messages, Message("user", PLACEHOLDER)], now)
            tokens = require_fit(opening or tokens, self._context, "messages")
        elif checkpoints and request.cache:
            points = prompter.branch_points(kept, chat, tokens, now)
        constraint = constraints.for_chat(
            replace(schemas.request, messages=messages), chat, prompter, now
        )
        warnings = [
            *self._format_warnings,
            *schemas.warnings,
            *([GENERIC_TOOLS] if schemas.request.tools and not prompter.has_tools else []),
            *([SCHEMA_NOT_SHOWN] if kept.json_schema is not request.json_schema else []),
            *constraints.unenforced_strings(schemas.request.tools, prompter),
        ]
        return replace(
            prompt := self._prompt(tokens, splicer, constraint, warnings),
            stops=[*(constraint.chat or chat).stops, *prompt.stops],
            dropped_messages=len(request.messages) - len(messages),
            branch_points=points,
            reply_opening=self._prompter.reply_opening,
            empty_thinking=() if request.reuse == "exact" else self._prompter.empty_thinking,
            next_cut=next((c.first for c in later_cuts if c.is_lasting), 0) if is_cut_due else 0,
            next_turn_prefix=lambda reply: prompter.next_turn_prefix(kept, reply, now),
        )

    def _ways_to_fit(
        self, request: Request, prompter: Prompter
    ) -> Iterator[tuple[Request, Iterator[Cut]]]:
        """As it is, then with fewer turns, then without showing its schema. With the later cuts."""
        # A token has a few characters, so a schema gets up to about a third of the context.
        is_shown = 0 < len(schema_instruction(request)) <= self._context
        plain = without_schema(request) if schema_instruction(request) else request
        for way in [request, plain] if is_shown else [plain]:
            cuts = cuts_of(request.messages, self._context, lambda text: len(prompter.text(text)))
            for first in chain([0], (cut.first for cut in cuts) if request.truncate else ()):
                yield replace(way, messages=cut_at(request.messages, first)), cuts

    def _prompt(
        self, tokens: list[int], splicer: Splicer, constraint: Constraint, warnings: list[str]
    ) -> Prompt:
        request = constraint.request
        ending = replace(request, stop_tokens=[*request.stop_tokens, *self._stop_tokens])
        constraint = replace(constraint, request=ending)
        sampler = self._samplers.create(constraint, splicer.text_of(tokens))
        if constraint.is_strict and (request.ignore_eos or request.min_tokens):
            warnings = [
                *warnings,
                "ignore_eos and min_tokens are left out: a grammar ends this reply.",
            ]
        size = self.vocabulary.size
        if any(isinstance(key, int) and not 0 <= key < size for key, _ in request.logit_bias):
            warnings = [*warnings, f"Ids in logit_bias are left out unless from 0 to {size - 1}."]
        # A log probability depends on every logit.
        shortlist = sampler.shortlist if request.logprobs is None else 0
        return Prompt(
            tokens,
            sampler,
            constraint.parser,
            stops=() if request.stop else self._stops,  # as in Ollama, a request's replace them
            branch_points=[-1],
            shortlist=shortlist,
            warnings=[*splicer.attachments.warnings, *warnings],
            spans=splicer.spans,
            adapters=splicer.scales,
        )

    def render(self, request: Request, now: int) -> str:
        attachments = self._splicer(request).attachments
        prompt = self._prompter.prompt(attachments.marked(request), now).prompt
        return attachments.shown(without_breaks(prompt))

    def count(self, request: Request, now: int) -> int:
        attachments = self._splicer(request).attachments
        request = attachments.marked(request)
        if request.prompt is not None:
            length = len(self._prompter.tokenizing_with(attachments.tokenize).raw(request))
        else:
            length = len(attachments.tokenize(self._prompter.prompt(request, now).prompt))
        if length > most_counted(self._context):
            raise too_long(length, self._context, "messages")
        return length

    def _splicer(self, request: Request, cache: MediaCache | None = None) -> Splicer:
        scales = tuple((number, scale) for number, scale in request.lora)
        # A request that uses no session needs no ids of its own.
        identity = self._adapters.identity(scales) if self._adapters and request.cache else ""
        if request.cache and request.cache_salt:
            identity += json.dumps(request.cache_salt)
        attachments = Attachments(self._projector, self.vocabulary, cache, identity, self._batch)
        return Splicer(attachments, scales, identity)


def load_template(model: Model, load: Load) -> Template:
    file = load.settings.template
    try:
        source = file.read_text("utf-8-sig") if file else load.chat_format.template
        return Template(model.handle, source)
    except (OSError, UnicodeError, NativeError) as error:
        raise ModelError(
            f"The chat template {file or 'in ' + load.files[0].name} cannot be used: {error}. "
            "Name a sound one with `template` in the config."
        ) from error
