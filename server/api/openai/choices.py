"""What chat and text completions share: `n` choices, whole or in chunks, and their usage."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field
from starlette.responses import Response

from keepwarm.engine import (
    ContentDelta,
    Delta,
    Finished,
    Logprob,
    Message,
    Progress,
    ReasoningDelta,
    Request,
    ToolCallDelta,
)
from keepwarm.engine.types.events import FinishReason
from keepwarm.server.api.common.frames import Frame
from keepwarm.server.api.common.generation import Generation, Silence
from keepwarm.server.api.common.options import Options, OutputFormat, parsed
from keepwarm.server.api.common.report import report, truncation
from keepwarm.server.api.common.sampling import SEEDS
from keepwarm.server.api.common.wire import CountOrAll, Schema, Wire, also, within
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json, JsonResponse


class StreamOptions(Wire):
    include_usage: bool = False


class ChoiceOptions(Options):
    n: Annotated[int, Field(le=limits.CHOICES), within(1, limits.CHOICES)] = 1
    max_tokens: CountOrAll | None = also("max_completion_tokens", "max_tokens", "n_predict")
    response_format: OutputFormat | None = None
    json_schema: Annotated[Schema, BeforeValidator(parsed)] | None = None
    stream_options: StreamOptions | None = None
    return_progress: bool = False

    def output_schema(self) -> Json | None:
        schema = self.response_format.to_schema("response_format") if self.response_format else None
        if schema is not None and self.json_schema not in (None, schema):
            raise invalid("json_schema", "response_format gives a schema too. Send one of them.")
        return next((s for s in (schema, self.json_schema) if s is not None), self.guided_schema())

    def each_choice(self, request: Request) -> list[Request]:
        """With one seed for all, the choices would be the same."""
        if (seed := request.sampling.seed) is None:
            return [request] * self.n
        samplings = (replace(request.sampling, seed=(seed + i) % SEEDS) for i in range(self.n))
        return [replace(request, sampling=sampling) for sampling in samplings]


class Choices(ABC):
    """A reply made of choices. A subclass says what one choice looks like."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, options: ChoiceOptions, generation: Generation) -> None:
        self._options = options
        self._generation = generation
        self._began = time.perf_counter()
        self._identity = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": generation.started[0].model,
        }

    @abstractmethod
    def whole(self, index: int, message: Message) -> Json: ...

    @abstractmethod
    def opening(self, index: int) -> Json: ...

    @abstractmethod
    def piece(self, index: int, delta: Delta | None) -> Json: ...

    @abstractmethod
    def logprobs(self, index: int, tokens: Sequence[Logprob]) -> Json: ...

    def ending(self, reason: FinishReason | None) -> str | None:
        return reason

    async def respond(self, extra: Json | None = None) -> Response:
        """`extra` is for a reply that is not streamed."""
        if self._options.stream:
            return self._generation.stream(self._chunks())
        replies = await self._generation.replies()
        choices = [
            self._choice(i, self.whole(i, reply.message), reply.logprobs, reply.finished.reason)
            for i, reply in enumerate(replies)
        ]
        totals = self._totals([reply.finished for reply in replies]) | (extra or {})
        return JsonResponse(
            {**self._identity, "object": self.whole_object, "choices": choices, **totals}
        )

    async def _chunks(self) -> AsyncIterator[Frame]:
        started = self._generation.started
        unsent: list[list[Logprob]] = [[] for _ in started]
        ends: dict[int, Finished] = {}

        def chunk(index: int, content: Json, reason: FinishReason | None = None) -> Json:
            tokens, unsent[index] = unsent[index], []
            return self._chunk([self._choice(index, content, tokens, reason)])

        for index, start in enumerate(started):
            # A client that stops the reply never gets the last chunk, and may want to delete it.
            cache = {"cache": {"session": start.session}} if self._options.return_progress else {}
            yield chunk(index, self.opening(index)) | truncation(start) | cache
        reading: dict[int, Progress] = {}
        async for index, event in self._generation.events():
            is_read = not isinstance(event, Progress | Silence)
            if is_read and (last_seen := reading.pop(index, None)):
                whole = replace(last_seen, done=last_seen.total)
                yield chunk(index, self.piece(index, None)) | self._progress(whole)
            match event:
                case Logprob():
                    unsent[index].append(event)
                case ReasoningDelta() | ContentDelta() | ToolCallDelta():
                    yield chunk(index, self.piece(index, event))
                case Silence():
                    yield chunk(index, self.piece(index, None))
                case Progress() if self._options.return_progress:
                    if event.done < event.total:
                        reading[index] = event
                    else:
                        reading.pop(index, None)
                    yield chunk(index, self.piece(index, None)) | self._progress(event)
                case Finished():
                    ends[index] = event
                    last = chunk(index, self.piece(index, None), event.reason)
                    yield last | report(started[index], event)
        if self._options.stream_options and self._options.stream_options.include_usage:
            yield self._chunk([]) | self._totals([ends[index] for index in sorted(ends)])
        yield "[DONE]"

    def _chunk(self, choices: Sequence[Json]) -> Json:
        return {**self._identity, "object": self.chunk_object, "choices": choices}

    def _choice(
        self, index: int, content: Json, tokens: Sequence[Logprob], reason: FinishReason | None
    ) -> Json:
        logprobs = self.logprobs(index, tokens) if tokens else None
        return {
            "index": index,
            **content,
            "logprobs": logprobs,
            "finish_reason": self.ending(reason),
        }

    def _progress(self, progress: Progress) -> Json:
        counts = {"total": progress.total, "cache": progress.cached, "processed": progress.done}
        elapsed = round(1000 * (time.perf_counter() - self._began))
        return {"prompt_progress": counts | {"time_ms": elapsed}}

    def _totals(self, ends: Sequence[Finished]) -> Json:
        choices = [end.statistics for end in ends]
        prompts = choices[:: self._options.n]  # the choices of one prompt count it once
        prompt_tokens = sum(prompt.prompt_tokens for prompt in prompts)
        completion_tokens = sum(choice.completion_tokens for choice in choices)
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(p.cached_tokens for p in prompts)},
            "completion_tokens_details": {
                "reasoning_tokens": sum(choice.reasoning_tokens for choice in choices)
            },
        }
        return {"usage": usage, **report(self._generation.started[0], ends[0])}
