"""Reshape a client's history for a chat template that would raise on it or drop parts of it.

We learn what a template supports by rendering a sample, once, when a history first needs it.
A message is reshaped in place, so the turns before it do not change and stay cached.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import xxhash

from keepwarm.engine.types.request import Message, Request, Tool, ToolCall

INSTRUCTIONS = ("system", "developer")
PROBE_TOOL = Tool(
    "probe_tool",
    "Probes.",
    {"type": "object", "properties": {"depth": {"type": "integer", "description": "How deep."}}},
)


class TemplateCaps:
    def __init__(self, render: Callable[[Request], str | None]) -> None:
        self._render = render

    @cached_property
    def late_system(self) -> bool:
        return self._keeps("system", "user", "assistant", "system", "user")

    @cached_property
    def two_systems(self) -> bool:
        return self._keeps("system", "system", "user")

    @cached_property
    def lone_system(self) -> bool:
        return self._keeps("system")

    @cached_property
    def repeated_roles(self) -> bool:
        return self._keeps("user", "user", "assistant", "assistant", "user")

    @cached_property
    def assistant_first(self) -> bool:
        return self._keeps("assistant", "user")

    @cached_property
    def tools(self) -> bool:
        request = Request(messages=[Message("user", "Hello.")], tools=[PROBE_TOOL])
        return PROBE_TOOL.name in (self._render(request) or "")

    @cached_property
    def any_call_id(self) -> bool:
        return self._keeps_calls("call_0123456789abcdef")

    @cached_property
    def calls(self) -> bool:
        return self.any_call_id or self._keeps_calls(short_id("call"))

    @cached_property
    def parallel_calls(self) -> bool:
        return self._keeps_calls(short_id("one"), short_id("two"))

    def _keeps(self, *roles: str) -> bool:
        messages = [Message(role, f"Probe{i}.") for i, role in enumerate(roles)]  # type: ignore[arg-type]
        return self._in_order(Request(messages=messages), [m.content for m in messages])

    def _keeps_calls(self, *ids: str) -> bool:
        name, last = PROBE_TOOL.name, len(ids) - 1
        calls = [ToolCall(id_, name, f'{{"depth": 27182{i}}}') for i, id_ in enumerate(ids)]
        results = [Message("tool", f"Probed{i}.", "", (), id_, name) for i, id_ in enumerate(ids)]
        messages = [Message("user", "Hello."), Message("assistant", tool_calls=calls), *results]
        request = Request(messages=messages, tools=[PROBE_TOOL])
        return self._in_order(request, [f"27182{last}", f"Probed{last}."])

    def _in_order(self, request: Request, texts: list[str]) -> bool:
        places = [(self._render(request) or "").find(text) for text in texts]
        return places == sorted(places) and places[0] >= 0


def reshape(messages: Sequence[Message], can: TemplateCaps) -> list[Message]:
    shaped: list[Message] = []
    spoken = False  # whether a message other than a system or developer one has come
    for message in with_calls_shaped(messages, can):
        last = shaped[-1] if shaped else None
        if message.role in INSTRUCTIONS:
            if not spoken and last and not can.two_systems:
                shaped[-1] = merged(last, message)
                continue
            if spoken and not can.late_system:
                message = replace(message, role="user")
        if message.role == "assistant" and not spoken and not can.assistant_first:
            shaped.append(Message("user"))
        spoken = spoken or message.role not in INSTRUCTIONS
        if last and last.role == message.role in ("user", "assistant") and not can.repeated_roles:
            shaped[-1] = merged(last, message)
            continue
        if last and (last.role, message.role) == ("tool", "user") and not can.repeated_roles:
            shaped.append(Message("assistant", " "))
        shaped.append(message)
    if shaped and not spoken and not can.lone_system:
        shaped[-1] = replace(shaped[-1], role="user")
    return shaped


def with_calls_shaped(messages: Sequence[Message], can: TemplateCaps) -> Iterator[Message]:
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    if any(message.tool_calls[1:] for message in messages) and can.calls and not can.parallel_calls:
        messages = list(one_call_at_a_time(messages))
    for message in messages:
        if message.role != "tool" and not message.tool_calls:
            yield message
            continue
        if not can.calls:
            yield as_plain_text(message)
            continue
        rename = str if can.any_call_id else short_id
        calls = [
            ToolCall(rename(c.id), c.name, c.arguments.strip() or "{}") for c in message.tool_calls
        ]
        yield replace(
            message,
            tool_calls=calls,
            tool_call_id=message.tool_call_id and rename(message.tool_call_id),
            name=message.name or names.get(message.tool_call_id, ""),
        )


def one_call_at_a_time(messages: Sequence[Message]) -> Iterator[Message]:
    """Give each parallel call after the first its own assistant message, just before its result."""
    put_off: dict[str, ToolCall] = {}
    for message in messages:
        if call := put_off.pop(message.tool_call_id, None):
            yield Message("assistant", tool_calls=[call])
        elif message.role != "tool":  # whatever is left got no result
            yield from (Message("assistant", tool_calls=[left]) for left in put_off.values())
            put_off = {later.id: later for later in message.tool_calls[1:]}
        yield replace(message, tool_calls=message.tool_calls[:1])
    yield from (Message("assistant", tool_calls=[left]) for left in put_off.values())


def as_plain_text(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"Tool result: {message.content}")
    calls = [f"Tool call: {json.dumps(call.name)} {call.arguments}" for call in message.tool_calls]
    return Message("assistant", "\n".join([message.content, *calls]).strip(), message.reasoning)


def merged(first: Message, second: Message) -> Message:
    return replace(
        first,
        content="\n\n".join(filter(None, (first.content, second.content))),
        reasoning="\n\n".join(filter(None, (first.reasoning, second.reasoning))),
        tool_calls=(*first.tool_calls, *second.tool_calls),
    )


def short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return xxhash.xxh3_64_hexdigest(call_id.encode())[:9]
