"""From a request to its prompt, sampler and parser. This needs a vocabulary, but no weights."""

from dataclasses import replace

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama import constraints
from keepwarm.engine.runtimes.llama.chat import Template
from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import NativeError
from keepwarm.engine.runtimes.llama.prompts import PLACEHOLDER, Prompter
from keepwarm.engine.runtimes.llama.sampler import LlamaSampler, LogitsOf, Samplers
from keepwarm.engine.runtimes.llama.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.runtimes.truncation import most_counted, require_fit, shortened, too_long
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.request import Message, Request


class Preparer:
    def __init__(self, model: Model, load: Load, logits_of: LogitsOf) -> None:
        self._context = load.context
        template = load_template(model, load)
        self.vocabulary = Vocabulary(model.handle, template.source, most_counted(load.context))
        self._prompter = Prompter(template, self.vocabulary)
        self._samplers = Samplers(model, logits_of, self.vocabulary, load.context)
        self.reads_clock = self._prompter.reads_clock

    def prepare(self, request: Request, now: int, checkpoints: bool) -> Prompt:
        prompter = self._prompter
        constraints.check(request, prompter)
        if request.prompt is not None:
            tokens = require_fit(
                prompter.raw(request.prompt, request.suffix), self._context, "prompt"
            )
            sampler = self._samplers.create(
                constraints.with_schema_as_grammar(request), tokens, None
            )
            return Prompt(tokens, sampler, branch_points=[-1], shortlist=needs(request, sampler))

        for messages in shortened(request, self._context, lambda text: len(prompter.text(text))):
            kept = replace(request, messages=messages)
            chat = prompter.render(kept, now)
            tokens = prompter.tokenize(chat)
            if len(tokens) <= self._context - self._context // 8:  # leaves room for a reply
                break
        require_fit(tokens, self._context, "messages")
        points = [-1]
        if request.max_tokens == 0 and messages[-1].role in ("system", "developer"):
            # Warm what chats under these instructions begin with.
            opening = prompter.beginning(kept, [*messages, Message("user", PLACEHOLDER)], now)
            tokens = require_fit(opening or tokens, self._context, "messages")
        elif checkpoints and request.cache:
            points = prompter.branch_points(kept, chat, tokens, now)
        sampled, chat = constraints.constrain(kept, chat, prompter, now)
        sampler = self._samplers.create(sampled, tokens, chat)
        return Prompt(
            tokens,
            sampler,
            parser=None if sampled.grammar else chat,
            stops=chat.stops,
            dropped_messages=len(request.messages) - len(messages),
            branch_points=points,
            next_turn_prefix=lambda reply: prompter.next_turn_prefix(kept, reply, now),
            shortlist=needs(request, sampler),
        )

    def count(self, request: Request, now: int) -> int:
        if request.prompt is not None:
            length = len(self._prompter.raw(request.prompt, request.suffix))
        else:
            length = len(self._prompter.tokenize(self._prompter.render(request, now)))
        if length > most_counted(self._context):
            raise too_long(length, self._context, "messages")
        return length


def needs(request: Request, sampler: LlamaSampler) -> int:
    """A log probability depends on every logit."""
    return sampler.shortlist if request.logprobs is None else 0


def load_template(model: Model, load: Load) -> Template:
    file = load.settings.template
    try:
        return Template(model.handle, file.read_text("utf-8-sig") if file else "")
    except (OSError, UnicodeError, NativeError) as error:
        raise ModelError(
            f"The chat template {file or 'in ' + load.files[0].name} cannot be used: {error}. "
            "Name a sound one with `template` in the config."
        ) from error
