"""A request as a chat completion's body, and that completion's chunks as events again."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from keepwarm.engine import (
    ContentDelta,
    Event,
    Finished,
    Message,
    Progress,
    ReasoningDelta,
    Request,
    Started,
    Statistics,
    WorkerError,
)


def body_of(request: Request) -> dict[str, Any]:
    """As much of a request as the terminal chat makes."""
    return {
        **asdict(request.sampling),
        "model": request.model,
        "messages": [
            {"role": m.role, "content": content_of(m), "reasoning_content": m.reasoning}
            for m in request.messages
        ],
        "max_tokens": request.max_tokens,
        "chat_template_kwargs": {**request.template_kwargs, "enable_thinking": request.thinking},
        "json_schema": request.json_schema,
        "stop": list(request.stop),
        "thinking_budget_tokens": request.thinking_budget,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_progress": True,
    }


def content_of(message: Message) -> str | list[dict[str, Any]]:
    files = [
        {"type": "file", "file": {"filename": media.name, "file_data": b64encode(data).decode()}}
        for media in message.media
        if isinstance(data := media.data, bytes)
    ]
    return [*files, {"type": "text", "text": message.content}] if files else message.content


def events_of(lines: Iterable[str]) -> Iterator[Event]:
    chunks = (json.loads(line[6:]) for line in lines if line.startswith("data: {"))
    dropped, session, started, reason = 0, None, False, None
    warnings: list[str] = []
    for chunk in chunks:
        dropped = chunk.get("dropped_messages", dropped)
        warnings = chunk.get("warnings", warnings)
        session = chunk.get("cache", {}).get("session", session)
        match chunk:
            case {"error": {"message": message}}:
                raise WorkerError(message)
            case {"prompt_progress": progress}:
                if not started:  # no earlier chunk has the prompt's length
                    started = True
                    yield Started(chunk["model"], progress["total"], dropped, warnings, session)
                yield Progress(progress["processed"], progress["cache"], progress["total"])
            case {"choices": [{"delta": {"reasoning_content": text}}]}:
                yield ReasoningDelta(text)
            case {"choices": [{"delta": {"content": text}}]} if text:
                yield ContentDelta(text)
            case {"choices": [choice]}:
                reason = choice["finish_reason"]
            case {"usage": _} if reason:
                yield Finished(reason, statistics_of(chunk))


def statistics_of(chunk: dict[str, Any]) -> Statistics:
    usage, timings = chunk["usage"], chunk["timings"]
    return Statistics(
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=timings["cache_n"],
        completion_tokens=usage["completion_tokens"],
        reasoning_tokens=usage["completion_tokens_details"]["reasoning_tokens"],
        prefill_seconds=timings["prompt_ms"] / 1000,
        decode_seconds=timings["predicted_ms"] / 1000,
        cache_source=chunk["cache"]["source"],
        cache_reason=chunk["cache"]["reason"],
        session=chunk["cache"]["session"],
    )
