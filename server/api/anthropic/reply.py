"""A message, built up by the events that stream it."""

import secrets
from collections.abc import AsyncIterator, Iterator

from keepwarm.engine import ContentDelta, Finished, ReasoningDelta, ToolCallDelta
from keepwarm.server.api.common.blocks import Block, Closed, Grew, Opened, in_blocks
from keepwarm.server.api.common.generation import Generation, Silence
from keepwarm.server.api.common.report import report
from keepwarm.server.api.common.tools import parse_arguments
from keepwarm.server.http.jsontext import Json

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
DELTAS = {
    ReasoningDelta: ("thinking_delta", "thinking"),
    ContentDelta: ("text_delta", "text"),
    ToolCallDelta: ("input_json_delta", "partial_json"),
}
# It proves nothing, but some clients send back only the thinking that has one.
SIGNATURE = "keepwarm"


class MessageReply:
    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._started = generation.started[0]
        self.message: Json = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self._started.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": self._started.prompt_tokens, "output_tokens": 0},
        }

    async def events(self) -> AsyncIterator[Json]:
        yield {"type": "message_start", "message": self.message}
        async for step in in_blocks(self._generation):
            match step:
                case Opened(block):
                    yield _block_event("start", block, content_block=_content(block))
                case Grew(block, text):
                    kind, field = DELTAS[type(block.first)]
                    yield _block_event("delta", block, delta={"type": kind, field: text})
                case Closed(block):
                    for event in self._close(block):
                        yield event
                case Silence():
                    yield {"type": "ping"}
                case Finished():
                    yield self._finish(step)
        yield {"type": "message_stop"}

    def _close(self, block: Block) -> Iterator[Json]:
        content = _content(block)
        if isinstance(block.first, ReasoningDelta):
            content["signature"] = SIGNATURE
            signature = {"type": "signature_delta", "signature": SIGNATURE}
            yield _block_event("delta", block, delta=signature)
        self.message["content"].append(content)
        yield _block_event("stop", block)

    def _finish(self, finished: Finished) -> Json:
        counts = finished.statistics
        by_stop_string = finished.reason == "stop" and finished.stop is not None
        ending = {
            "stop_reason": "stop_sequence" if by_stop_string else STOP_REASONS[finished.reason],
            "stop_sequence": finished.stop if by_stop_string else None,
        }
        usage = {
            "input_tokens": counts.prompt_tokens - counts.cached_tokens,
            "cache_read_input_tokens": counts.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": counts.completion_tokens,
        }
        totals = {"usage": usage, **report(self._started, finished)}
        self.message |= ending | totals
        return {"type": "message_delta", "delta": ending, **totals}


def _block_event(stage: str, block: Block, **fields: Json) -> Json:
    return {"type": f"content_block_{stage}", "index": block.index, **fields}


def _content(block: Block) -> Json:
    match block.first:
        case ReasoningDelta():
            return {"type": "thinking", "thinking": block.text, "signature": ""}
        case ContentDelta():
            return {"type": "text", "text": block.text}
        case ToolCallDelta(id=call_id, name=name):
            arguments = parse_arguments(block.text)
            return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
