"""A request's way into the scheduler: checked, completed from the settings, and rendered."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import Runtime
from keepwarm.engine.sessions.cache.identity import session_of
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.request import LARGEST_SCALE, Message, Request
from keepwarm.engine.types.settings import ModelSettings, overlay
from keepwarm.engine.types.status import Adapter
from keepwarm.engine.worker.scheduler.request import Conversation, Job, RequestHandle
from keepwarm.engine.worker.transcripts.chats import Chats

Value = TypeVar("Value")

RESERVED_KWARGS = {"messages", "tools", "add_generation_prompt"}
# Claude Code opens its system prompt with this line, and changes it in every request.
BILLING_HEADER = re.compile(r"\A\s*x-anthropic-billing-header:(?: *[\w.-]+=[^;\n]*;)* *\n*")


class Preprocessor:
    def __init__(
        self,
        runtime: Runtime,
        load: Load,
        store: Store,
        aside: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._runtime, self._load, self._settings, self._store = runtime, load, load.settings, store
        self._fingerprint, self._aside = runtime.kv_cache.spec.fingerprint, aside
        self.chats = Chats(runtime, store)

    def job(self, handle: RequestHandle, request: Request) -> Job:
        request, warnings = without_conflicts(completed(request, self._settings))
        request, unknown = with_scales(request, self._load.adapters)
        session = session_of(request, self._fingerprint) if request.cache else None
        now, conversation = int(time.time()), Conversation()
        inquiries, inquiry = self._store.inquiries, None
        if session and self._load.is_shared:
            with self._aside():
                inquiry = inquiries.begin(handle.id, request, session)
        if session and request.messages:
            prompt, session, conversation = self.chats.prepare(request, session, now)
        else:
            prompt = self._runtime.prepare(request, now, self._store.media(session))
        prompt = replace(prompt, warnings=[*warnings, *unknown, *prompt.warnings])
        limit = self._runtime.context if request.max_tokens is None else request.max_tokens
        if inquiry and session:
            render = partial(self._tokens, now=now, session=session)
            session = inquiries.tagged(inquiry, session, request, prompt.tokens, render)
        return Job(handle, request, prompt, session, limit, conversation, inquiry)

    def count(self, request: Request) -> int:
        return self._runtime.count(*self._foreseen(request, to_show=False))

    def render(self, request: Request) -> str:
        return self._runtime.render(*self._foreseen(request, to_show=True))

    def _tokens(self, request: Request, now: int, session: Tag) -> list[int]:
        return self._runtime.prepare(request, now, self._store.media(session)).tokens

    def _foreseen(self, request: Request, *, to_show: bool) -> tuple[Request, int]:
        request, now = completed(request, self._settings), int(time.time())
        request, _ = with_scales(without_conflicts(request)[0], self._load.adapters)
        if request.cache and request.messages:
            request, now = self.chats.foresee(request, now, to_show=to_show)
        return replace(request, lora=()), now


def completed(request: Request, settings: ModelSettings) -> Request:
    check(request)
    messages, template_kwargs = list(request.messages), dict(request.template_kwargs)
    if messages and messages[0].role != "user" and settings.drop_billing_header is not False:
        messages[0] = replace(messages[0], content=BILLING_HEADER.sub("", messages[0].content))
    if settings.system and messages and messages[0].role not in ("system", "developer"):
        messages.insert(0, Message("system", settings.system))
    continues, last = request.continue_final_message, (messages or [Message("user")])[-1]
    if continues and messages[1:] and not (last.content or last.reasoning or last.media):
        messages, continues = messages[:-1], False  # or the prompt would lack the reply's opening
    sampling = overlay(settings.sampling, request.sampling)
    thinking = first_set(request.thinking, template_kwargs.pop("enable_thinking", None))
    if request.grammar or request.pattern is not None:  # it rules the reply from its first token
        thinking = False
    elif thinking is None and request.thinking_budget:
        thinking = True
    return replace(
        request,
        messages=messages,
        continue_final_message=continues,
        template_kwargs=template_kwargs,
        sampling=sampling,
        max_tokens=first_set(request.max_tokens, sampling.max_tokens, request.default_max_tokens),
        logprobs=first_set(request.logprobs, 0 if request.prompt_logprobs else None),
        cache=request.cache and not request.prompt_logprobs,
        thinking=first_set(thinking, settings.thinking),
        thinking_budget=first_set(request.thinking_budget, settings.thinking_budget),
        truncate=first_set(request.truncate, settings.truncate),
        reuse=first_set(request.reuse, settings.reuse, "auto"),
        tool_choice="required" if request.required_tool else request.tool_choice,
    )


def without_conflicts(request: Request) -> tuple[Request, list[str]]:
    has_others = request.json_schema is not None or (
        request.tools and request.tool_choice != "none"
    )
    if not ((request.grammar or request.pattern is not None) and has_others):
        return request, []
    only = replace(request, json_schema=None, tool_choice="none", required_tool=None)
    return only, ["The grammar rules the whole reply, so schemas and tool calls are left out."]


def with_scales(request: Request, adapters: Sequence[Adapter]) -> tuple[Request, list[str]]:
    """Its `lora` becomes the adapters in use, in order."""
    scales = dict(request.lora or enumerate(adapter.scale for adapter in adapters))
    used = [(n, float(scales[n])) for n in range(len(adapters)) if scales.get(n)]
    unknown = [number for number in scales if number not in range(len(adapters))]
    warning = f"This model has {len(adapters)} adapters, counted from 0, so lora {{}} is left out."
    return replace(request, lora=used), [warning.format(number) for number in unknown[:1]]


def first_set(*choices: Value | None) -> Value | None:
    return next((choice for choice in choices if choice is not None), None)


def check(request: Request) -> None:
    last_role = request.messages[-1].role if request.messages else None
    faults = [
        (bool(request.messages) == (request.prompt is not None), "messages",
         "Give either messages or a prompt."),
        (request.prompt is None and request.suffix is not None, "suffix",
         "A suffix needs a prompt."),
        (request.prompt is not None and bool(request.tools), "tools",
         "Tools need messages, not a prompt."),
        ((request.max_tokens or 0) < 0, "max_tokens",
         "max_tokens cannot be negative."),
        (request.continue_final_message and last_role != "assistant", "messages",
         "Only a final assistant message can be continued."),
        (not RESERVED_KWARGS.isdisjoint(request.template_kwargs), "chat_template_kwargs",
         f"The template's arguments cannot include {', '.join(sorted(RESERVED_KWARGS))}."),
        (request.tool_choice == "required" and not request.tools, "tool_choice",
         "A tool call is required, but there are no tools."),
        (request.required_tool not in (None, *(tool.name for tool in request.tools)), "tool_choice",
         "tool_choice names a tool that is not among the tools."),
        (request.sampling.mirostat not in (None, 0, 1, 2), "mirostat",
         "mirostat should be 0, 1 or 2."),
        (not all(abs(scale) <= LARGEST_SCALE for _, scale in request.lora), "lora",
         f"An adapter's scale should be between -{LARGEST_SCALE} and {LARGEST_SCALE}."),
        (request.reuse not in (None, "auto", "exact", "loose"), "reuse",
         "reuse should be auto, exact or loose."),
        (request.prompt_logprobs and any(m.media for m in request.messages), "prompt_logprobs",
         "Images and audio have no log probabilities."),
    ]  # fmt: skip
    for found, param, message in faults:
        if found:
            raise InvalidRequestError(message, param)
