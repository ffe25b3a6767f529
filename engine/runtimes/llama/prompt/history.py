"""Reshape a client's history for a chat template that would raise on it or drop parts of it.

A message is reshaped in place, so the turns before it do not change and stay cached.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from keepwarm.engine.runtimes.llama.prompt.generic_tools import as_plain_text
from keepwarm.engine.runtimes.llama.prompt.template_caps import NOTHING, TemplateCaps, short_id
from keepwarm.engine.types.request import Message, ToolCall

INSTRUCTIONS = ("system", "developer")
NO_RESULT = "This call got no result."
BLANK = " "  # some templates refuse an empty message


def reshape(
    messages: Sequence[Message], can: TemplateCaps, *, calls_as_text: bool = False
) -> list[Message]:
    shaped: list[Message] = []
    spoken = False  # whether a message other than a system or developer one has come
    has_user = any(message.role == "user" for message in messages)
    for message in with_calls_shaped(messages, NOTHING if calls_as_text else can):
        last = shaped[-1] if shaped else None
        if message.role == "user" and message.name and not can.names:
            message = replace(message, content=f"{message.name}: {message.content}", name="")
        if message.role in INSTRUCTIONS:
            if not (can.late_system if spoken else can.system):
                message = replace(message, role="user")
            elif message.role == "developer" and not can.developer:
                message = replace(message, role="system")
            if message.role != "user" and not spoken and last and not can.two_systems:
                shaped[-1] = merged(last, message)
                continue
        if message.role == "assistant" and not spoken:
            may_open = can.call_first if message.tool_calls else can.assistant_first
            if not (may_open and (has_user or can.no_user)):
                shaped.append(Message("user", BLANK))
        spoken = spoken or message.role not in INSTRUCTIONS
        if last and last.role == message.role in ("user", "assistant") and not can.repeated_roles:
            if not message.tool_calls or can.text_with_calls:
                shaped[-1] = merged(last, message)
                continue
            shaped.append(Message("user", BLANK))
        if last and (last.role, message.role) == ("tool", "user") and not can.user_after_result:
            shaped.append(Message("assistant", BLANK))
        shaped.append(message)
    if shaped and not spoken and not can.lone_system:
        shaped[-1] = replace(shaped[-1], role="user")
    return shaped


def with_calls_shaped(messages: Sequence[Message], can: TemplateCaps) -> Iterator[Message]:
    for index, (message, results) in enumerate(with_their_results(messages)):
        if message.role == "tool":  # it answers no call
            yield as_plain_text(message)
        elif not message.tool_calls:
            yield message
        else:
            yield from exchange(message, results, f"call_{index}", can)


def with_their_results(messages: Sequence[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Each message, and for each of its calls the result among the messages right after it."""
    index = 0
    while index < len(messages):
        message, index = messages[index], index + 1
        following = []
        while message.tool_calls and index < len(messages) and messages[index].role == "tool":
            following.append(messages[index])
            index += 1
        ids = {call.id for call in message.tool_calls}
        results = []
        for call in message.tool_calls:
            # A result that names none of these calls answers the next one, as in Ollama's API.
            found = [i for i, result in enumerate(following) if result.tool_call_id == call.id]
            found = found or [i for i, r in enumerate(following) if r.tool_call_id not in ids]
            results.append(following.pop(found[0]) if found else Message("tool", NO_RESULT))
        yield message, results
        yield from ((extra, []) for extra in following)


def exchange(
    message: Message, results: list[Message], spare_id: str, can: TemplateCaps
) -> list[Message]:
    """An assistant's calls and their results."""
    calls: list[ToolCall] = []
    for number, call in enumerate(message.tool_calls):
        is_usable = call.id and call.id not in (
            earlier.id for earlier in message.tool_calls[:number]
        )
        id_ = call.id if is_usable else f"{spare_id}_{number}"
        calls.append(
            ToolCall(
                id_ if can.any_call_id else short_id(id_), call.name, as_object(call.arguments)
            )
        )
    results = [
        replace(result, tool_call_id=call.id, name=result.name or call.name)
        for call, result in zip(calls, results, strict=True)
    ]
    message = replace(message, role="assistant", tool_calls=calls)
    is_text_lost = message.content.strip() and not can.text_with_calls
    if not can.calls or (is_text_lost and not can.repeated_roles):
        return [as_plain_text(message), *map(as_plain_text, results)]
    opening = []
    if is_text_lost:
        opening, message = [replace(message, tool_calls=())], Message("assistant", tool_calls=calls)
    if len(calls) == 1 or can.parallel_calls:
        return [*opening, message, *results]
    turns = [
        replace(message, tool_calls=calls[:1]),
        *(Message("assistant", tool_calls=[c]) for c in calls[1:]),
    ]
    return [*opening, *(each for pair in zip(turns, results, strict=True) for each in pair)]


def as_object(arguments: str) -> str:
    """Templates parse arguments, but a token limit may have cut them short."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
            return arguments.strip()
    return json.dumps({"unparsed": arguments} if arguments.strip() else {}, ensure_ascii=False)


def merged(first: Message, second: Message) -> Message:
    return replace(
        first,
        content="\n\n".join(filter(None, (first.content, second.content))),
        reasoning="\n\n".join(filter(None, (first.reasoning, second.reasoning))),
        tool_calls=(*first.tool_calls, *second.tool_calls),
    )
