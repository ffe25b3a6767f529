"""A grammar enforces a response's schema, but only the prompt can say what its fields are for."""

import json
from dataclasses import replace

from keepwarm.engine.types.request import Message, Request


def schema_instruction(request: Request) -> str:
    """What the model is told of the response's schema. Empty if there is nothing to tell."""
    schema, may_call = request.json_schema, request.tools and request.tool_choice != "none"
    if schema is None or request.tool_choice == "required":
        return ""
    if not may_call and schema in ({}, {"type": "object"}):  # any JSON will do
        return ""
    how = "Once you know the answer, write only" if may_call else "Answer with"
    return f"{how} JSON that fits this schema: {json.dumps(schema, ensure_ascii=False)}"


def without_schema(request: Request) -> Request:
    return replace(request, json_schema=None)


def told_last(request: Request, text: str) -> list[Message]:
    """At the end, where it changes no token of the client's own messages."""
    end = len(request.messages) - request.continue_final_message
    before, continued = list(request.messages[:end]), request.messages[end:]
    # After a user's message, some templates drop the reasoning of the calls before it.
    if before and (last := before[-1]).role == "tool":
        return [*before[:-1], replace(last, content=f"{last.content}\n\n{text}"), *continued]
    return [*before, Message("user", text), *continued]
