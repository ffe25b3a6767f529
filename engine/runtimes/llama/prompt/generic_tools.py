"""Tools for a chat template that has none: plain text, in the widely known Hermes format."""

import json
from collections.abc import Sequence
from dataclasses import replace

from keepwarm.engine.types.request import Message, Tool

OPEN, CLOSE = "<tool_call>", "</tool_call>"
# Without this, a model that was not trained for tools makes the same call again.
GO_ON = "Now answer the question, or call a different tool if you need one."


def with_instructions(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    described = (
        json.dumps(
            {"name": t.name, "description": t.description, "parameters": t.parameters},
            ensure_ascii=False,
        )
        for t in tools
    )
    example = call_text("TOOL_NAME", '{"PARAMETER": "VALUE"}')
    lines = ["You can call these tools:", *described, "", "To call one, write:", example]
    ending = "Its result comes in the next message. If no tool helps, just answer."
    text = "\n".join([*lines, ending])
    if messages[0].role in ("system", "developer"):
        return [replace(messages[0], content=f"{messages[0].content}\n\n{text}"), *messages[1:]]
    return [Message("system", text), *messages]


def call_text(name: str, arguments: str) -> str:
    return f'{OPEN}\n{{"name": {json.dumps(name)}, "arguments": {arguments}}}\n{CLOSE}'


def as_plain_text(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"{message.name or 'A tool'} returned: {message.content}\n\n{GO_ON}")
    calls = [call_text(call.name, call.arguments) for call in message.tool_calls]
    return Message("assistant", "\n".join([message.content, *calls]).strip(), message.reasoning)
