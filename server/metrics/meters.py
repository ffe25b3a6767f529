"""The counters and histograms behind /metrics. No label holds text that a client chose."""

import time
from collections import defaultdict
from http import HTTPMethod
from typing import Self

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics
from starlette.types import Scope

from keepwarm.engine import Event, Finished, Progress, Started, Statistics

PREFIX = "keepwarm_"
# From a restore on a GPU to a long prompt on a phone.
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0)
HUNG_UP = 499  # nginx's status for a client that closed the connection


class Meters:
    def __init__(self) -> None:
        # Otherwise every series would have a `_created` twin.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(PREFIX + name, meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(PREFIX + name, meaning, labels, registry=registry, buckets=BUCKETS)

        self.requests = counter("http_requests", "HTTP requests.", "method", "route", "status")
        self.request_time = histogram("http_request_seconds", "Time to the last byte.", "route")
        self.running: dict[str, int] = defaultdict(int)  # replies under way, by model
        self.replies = counter("replies", "Replies, by how they ended.", "model", "reason")
        self.first_token = histogram(
            "first_token_seconds", "Time from a request's arrival to its first token.", "model"
        )
        self.lookups = counter(
            "cache_lookups", "Finished replies, by where the cache was hit.", "model", "source"
        )
        self.cached = counter("cached_tokens", "Prompt tokens not read again.", "model", "source")
        self.prefill_tokens = counter("prefill_tokens", "Prompt tokens read.", "model")
        self.prefill_seconds = counter("prefill_seconds", "Time restoring and reading.", "model")
        self.completion_tokens = counter("completion_tokens", "Tokens generated.", "model")
        self.decode_tokens = counter("decode_tokens", "Tokens after each reply's first.", "model")
        self.decode_seconds = counter("decode_seconds", "Time from first token to last.", "model")
        self.embedded = counter("embedding_tokens", "Tokens embedded.", "model")

    def count_request(self, scope: Scope, status: int | None, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path_format", "none")
        self.requests.labels(method, route, str(status or HUNG_UP)).inc()
        self.request_time.labels(route).observe(seconds)

    def count_tokens(self, model: str, reply: Statistics) -> None:
        self.lookups.labels(model, reply.cache_source).inc()
        if reply.cached_tokens:
            self.cached.labels(model, reply.cache_source).inc(reply.cached_tokens)
        self.prefill_tokens.labels(model).inc(reply.prompt_tokens - reply.cached_tokens)
        self.prefill_seconds.labels(model).inc(reply.prefill_seconds)
        self.completion_tokens.labels(model).inc(reply.completion_tokens)
        self.decode_tokens.labels(model).inc(reply.decode_steps)
        self.decode_seconds.labels(model).inc(reply.decode_seconds)


class ReplyWatch:
    """Follows one reply's events, whichever API renders them."""

    def __init__(self, meters: Meters, arrived: float) -> None:
        self._meters, self._arrived = meters, arrived
        self._model = ""
        self._running = self._saw_token = False
        self._reason = "cancelled"

    def see(self, event: Event) -> None:
        match event:
            case Started(model):
                self._model = model
            case Progress() if not self._running:  # the first is sent on admission
                self._running = True
                self._meters.running[self._model] += 1
            case Progress():
                pass
            case Finished(reason, statistics):
                self._reason = reason
                self._meters.count_tokens(self._model, statistics)
                if statistics.completion_tokens:
                    self._note_first_token()
            case _:
                self._note_first_token()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._running:
            self._meters.running[self._model] -= 1
        if self._model:  # or else it was refused
            reason = "error" if isinstance(error, Exception) else self._reason
            self._meters.replies.labels(self._model, reason).inc()

    def _note_first_token(self) -> None:
        if not self._saw_token:
            self._saw_token = True
            self._meters.first_token.labels(self._model).observe(
                time.perf_counter() - self._arrived
            )
