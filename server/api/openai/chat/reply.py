"""A chat completion's choices."""

from collections.abc import Sequence

from keepwarm.engine import (
    ContentDelta,
    Delta,
    Logprob,
    Message,
    ReasoningDelta,
    ToolCall,
    ToolCallDelta,
)
from keepwarm.engine.types.events import FinishReason
from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.report import token_logprob
from keepwarm.server.api.openai.choices import ChoiceOptions, Choices
from keepwarm.server.http.jsontext import Json


class ChatChoices(Choices):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, options: ChoiceOptions, generation: Generation) -> None:
        super().__init__(options, generation)
        self._announced: set[tuple[int, int]] = set()

    def whole(self, index: int, message: Message) -> Json:
        fields: Json = {"role": "assistant", "content": message.content}
        if message.reasoning:
            fields["reasoning_content"] = message.reasoning
        if message.tool_calls:
            fields["content"] = message.content or None
            fields["tool_calls"] = [_tool_call(call) for call in message.tool_calls]
        return {"message": fields}

    def opening(self, index: int) -> Json:
        return {"delta": {"role": "assistant", "content": ""}}

    def piece(self, index: int, delta: Delta | None) -> Json:
        match delta:
            case ReasoningDelta():
                return {"delta": {"reasoning_content": delta.text}}
            case ContentDelta():
                return {"delta": {"content": delta.text}}
            case ToolCallDelta():
                return {"delta": {"tool_calls": [self._call_piece(index, delta)]}}
        return {"delta": {}}

    def logprobs(self, index: int, tokens: Sequence[Logprob]) -> Json:
        return {"content": [token_logprob(token) for token in tokens], "refusal": None}

    def _call_piece(self, index: int, delta: ToolCallDelta) -> Json:
        """Clients join every string of a call's pieces, so its id and name go out once."""
        if (index, delta.index) in self._announced:
            return {"index": delta.index, "function": {"arguments": delta.arguments}}
        self._announced.add((index, delta.index))
        return {"index": delta.index, **_tool_call(delta)}


class FunctionChoices(ChatChoices):
    """For a request with `functions`, which came before `tools`."""

    def whole(self, index: int, message: Message) -> Json:
        return {"message": _as_function_call(super().whole(index, message)["message"])}

    def piece(self, index: int, delta: Delta | None) -> Json:
        return {"delta": _as_function_call(super().piece(index, delta)["delta"])}

    def ending(self, reason: FinishReason | None) -> str | None:
        return "function_call" if reason == "tool_calls" else reason


def _as_function_call(fields: Json) -> Json:
    calls = fields.pop("tool_calls", None)
    return fields | ({"function_call": calls[0]["function"]} if calls else {})


def _tool_call(call: ToolCall | ToolCallDelta) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}
