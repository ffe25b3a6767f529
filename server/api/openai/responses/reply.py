"""A response, built up by the events that stream it."""

import time
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any

from keepwarm.engine import ContentDelta, Finished, ReasoningDelta, Started, ToolCallDelta
from keepwarm.server.api.common.blocks import Block, Closed, Grew, Opened, in_blocks
from keepwarm.server.api.common.generation import Generation, Silence
from keepwarm.server.api.common.report import report, token_logprob
from keepwarm.server.api.common.tools import parse_arguments
from keepwarm.server.api.openai.responses.body import ResponsesBody
from keepwarm.server.api.openai.responses.store import item_id, new_response_id
from keepwarm.server.api.openai.responses.tools import CUSTOM_INPUT, Toolbox
from keepwarm.server.http.errors import ApiError
from keepwarm.server.http.jsontext import Json

REPEATED = {
    "instructions",
    "max_output_tokens",
    "metadata",
    "model",
    "parallel_tool_calls",
    "previous_response_id",
    "prompt_cache_key",
    "reasoning",
    "store",
    "temperature",
    "text",
    "tool_choice",
    "top_logprobs",
    "top_p",
    "truncation",
}


class ResponseReply:
    def __init__(self, body: ResponsesBody, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._sequence = count()
        self._open_item: Json = {}
        self.response: Json = {
            "id": new_response_id(),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "tools": [tool.to_json() for tool in toolbox.kept],
            **dict.fromkeys(sorted(REPEATED)),
            **body.to_json(REPEATED),
        }

    async def refusal(self, error: ApiError) -> AsyncIterator[Json]:
        yield self._event("created", response=self.response)
        yield self.failed(error)

    def ended(self) -> Json:
        return self._event(self.response["status"], response=self.response)

    def failed(self, error: ApiError) -> Json:
        code = "server_error" if error.status >= 500 else error.code
        self.response |= {"status": "failed", "error": {"code": code, "message": error.message}}
        return self.ended()

    async def events(self, generation: Generation) -> AsyncIterator[Json]:
        """All but the last event, which is `ended` or `failed`."""
        started = generation.started[0]
        self.response["model"] = started.model
        yield self._event("created", response=self.response)
        yield self._event("in_progress", response=self.response)
        async for step in in_blocks(generation):
            match step:
                case Finished():
                    self.response |= _ending(started, step)
                case Silence():
                    yield self._event("in_progress", response=self.response)
                case _:
                    for event in self._item_events(step):
                        yield event

    def _item_events(self, step: Opened | Grew | Closed) -> Iterator[Json]:
        index = step.block.index
        match step:
            case Opened(block):
                self._open_item = item = self._item(block, "in_progress")
                empty = item | {"content": []} if "content" in item else item
                yield self._event("output_item.added", output_index=index, item=empty)
                for part in item.get("content", ()):
                    yield self._inside(block, "content_part.added", part=part)
            case Grew():
                yield from self._deltas(step)
            case Closed(block, cut_short):
                item = self._item(block, "incomplete" if cut_short else "completed")
                yield from self._totals(block, item)
                for part in item.get("content", ()):
                    yield self._inside(block, "content_part.done", part=part)
                self.response["output"].append(item)
                yield self._event("output_item.done", output_index=index, item=item)

    def _deltas(self, step: Grew) -> Iterator[Json]:
        """None for a custom tool, whose input is known only once its JSON wrapper is whole."""
        block, text = step.block, step.text
        match self._open_item["type"]:
            case "reasoning":
                yield self._inside(block, "reasoning_text.delta", delta=text)
            case "message":
                tokens = [token_logprob(token) for token in step.logprobs]
                yield self._inside(step.block, "output_text.delta", delta=text, logprobs=tokens)
            case "function_call":
                yield self._inside(block, "function_call_arguments.delta", delta=text)

    def _totals(self, block: Block, item: Json) -> Iterator[Json]:
        match item:
            case {"type": "reasoning"}:
                yield self._inside(block, "reasoning_text.done", text=block.text)
            case {"type": "message", "content": [{"logprobs": tokens}]}:
                yield self._inside(block, "output_text.done", text=block.text, logprobs=tokens)
            case {"type": "function_call", "name": name, "arguments": text}:
                yield self._inside(block, "function_call_arguments.done", name=name, arguments=text)
            case {"type": "custom_tool_call", "input": text}:
                yield self._inside(block, "custom_tool_call_input.delta", delta=text)
                yield self._inside(block, "custom_tool_call_input.done", input=text)

    def _item(self, block: Block, status: str) -> Json:
        fields: Json
        match block.first:
            case ReasoningDelta():
                part: Json = {"type": "reasoning_text", "text": block.text}
                prefix, fields = "rs", {"type": "reasoning", "summary": [], "content": [part]}
            case ContentDelta():
                part = {"type": "output_text", "text": block.text, "annotations": []}
                part["logprobs"] = [token_logprob(token) for token in block.logprobs]
                prefix, fields = "msg", {"type": "message", "role": "assistant", "content": [part]}
            case ToolCallDelta(id=call_id, name=name):
                tool = self._toolbox.origin(name)
                if tool.type == "custom":
                    text = str(parse_arguments(block.text).get(CUSTOM_INPUT, block.text))
                    prefix, fields = "ctc", {"type": "custom_tool_call", "input": text}
                else:
                    prefix, fields = "fc", {"type": "function_call", "arguments": block.text}
                fields |= {"call_id": call_id, **tool.to_json({"name", "namespace"})}
        return {"id": item_id(prefix, self.response["id"], block.index), "status": status, **fields}

    def _inside(self, block: Block, kind: str, **fields: Any) -> Json:
        place = {"item_id": self._open_item["id"], "output_index": block.index}
        if "content" in self._open_item:
            place["content_index"] = 0
        return self._event(kind, **place, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}


def _ending(started: Started, finished: Finished) -> Json:
    counts = finished.statistics
    usage = {
        "input_tokens": counts.prompt_tokens,
        "input_tokens_details": {"cached_tokens": counts.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": counts.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": counts.reasoning_tokens},
        "total_tokens": counts.prompt_tokens + counts.completion_tokens,
    }
    outcome: Json = {"status": "completed", "completed_at": int(time.time())}
    if finished.reason == "length":
        outcome = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {**outcome, "usage": usage, **report(started, finished)}
