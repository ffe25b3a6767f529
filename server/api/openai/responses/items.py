"""The items of a Responses conversation, and the chat messages that they add up to."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from keepwarm.engine import Message, ToolCall
from keepwarm.server.api.common.content import Content, Result, holding, joined
from keepwarm.server.api.common.wire import Name, ToolName, Tools, Wire
from keepwarm.server.api.openai.responses.tools import CUSTOM_INPUT, AnyTool, flat_name
from keepwarm.server.http import warnings


class MessageItem(Wire):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class ReasoningItem(Wire):
    type: Literal["reasoning"]
    content: Content = ""
    summary: Content = ""


class CallItem(Wire):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: ToolName
    namespace: Name | None = None
    arguments: str = ""
    input: str = ""

    def to_call(self) -> ToolCall:
        arguments = self.arguments or "{}"
        if self.type == "custom_tool_call":
            arguments = json.dumps({CUSTOM_INPUT: self.input}, ensure_ascii=False)
        return ToolCall(self.call_id, flat_name(self.namespace, self.name), arguments)


class OutputItem(Wire):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str = ""
    output: Result


class ToolsItem(Wire):
    type: Literal["additional_tools"]
    tools: Tools[AnyTool]


class Reference(Wire):
    """An output item of a stored response."""

    type: Literal["item_reference"]
    id: Name


def _with_type(item: Any) -> Any:
    if isinstance(item, dict) and item.get("type") is None:
        is_reference = "id" in item and "role" not in item
        return item | {"type": "item_reference" if is_reference else "message"}
    match item:
        case {"type": "tool_search_output", "tools": tools}:
            return {"type": "additional_tools", "tools": tools}
        case {"type": str(kind)} if kind not in KINDS:
            warnings.left_out("item of type", [kind])
            return {"type": "additional_tools", "tools": []}  # which adds nothing
    return item


Item = MessageItem | ReasoningItem | CallItem | OutputItem | ToolsItem
KINDS = {
    kind
    for item in get_args(Item | Reference)
    for kind in get_args(item.model_fields["type"].annotation)
}
InputItem = Annotated[Item | Reference, Field(discriminator="type"), BeforeValidator(_with_type)]


def to_messages(items: Sequence[Item]) -> Iterator[Message]:
    for by_assistant, run in groupby(
        (i for i in items if not isinstance(i, ToolsItem)), _by_assistant
    ):
        if by_assistant:
            yield _assistant_turn(list(run))
            continue
        for item in run:
            if isinstance(item, MessageItem):
                yield holding(Message(item.role), item.content)
            elif isinstance(item, OutputItem):
                yield holding(Message("tool", tool_call_id=item.call_id), item.output)


def _by_assistant(item: Item) -> bool:
    if isinstance(item, MessageItem):
        return item.role == "assistant"
    return isinstance(item, ReasoningItem | CallItem)


def _assistant_turn(items: Sequence[Item]) -> Message:
    """One reply's reasoning, text and calls come as separate items, but are one chat message."""
    texts = [joined(item.content) for item in items if isinstance(item, MessageItem)]
    thoughts = [joined(i.content or i.summary) for i in items if isinstance(i, ReasoningItem)]
    calls = [item.to_call() for item in items if isinstance(item, CallItem)]
    return Message("assistant", "\n".join(texts), "\n".join(filter(None, thoughts)), calls)
