"""The counts behind /metrics. They are plain numbers, so only a scrape imports Prometheus's client.

No label holds text that a client chose.
"""

import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from http import HTTPMethod
from typing import Self

from starlette.types import Scope

from keepwarm.engine import Event, Finished, Progress, Started, Statistics

Labels = tuple[str, ...]

# From a restore on a GPU to a long prompt on a phone.
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0)
HUNG_UP = 499  # nginx's status for it


class Meter:
    """A total for each set of labels."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.name, self.meaning, self.labels = name, meaning, labels
        self._lock = threading.Lock()
        self._values: dict[Labels, float] = defaultdict(float)

    def add(self, amount: float, *labels: str) -> None:
        with self._lock:
            self._values[labels] += amount

    def read(self) -> dict[Labels, float]:
        with self._lock:
            return dict(self._values)


class Durations:
    """For each set of labels: how many fell in each bucket or past the last, and their sum."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.name, self.meaning, self.labels = name, meaning, labels
        self._values: dict[Labels, tuple[list[int], float]] = {}

    def add(self, seconds: float, *labels: str) -> None:
        """Only on the event loop."""
        counts, total = self._values.get(labels, ([0] * (len(BUCKETS) + 1), 0.0))
        bucket = bisect_left(BUCKETS, seconds)
        self._values[labels] = [n + (i == bucket) for i, n in enumerate(counts)], total + seconds

    def read(self) -> dict[Labels, tuple[list[int], float]]:
        return self._values.copy()


class Meters:
    def __init__(self) -> None:
        self.requests = Meter("http_requests", "HTTP requests.", "method", "route", "status")
        self.request_time = Durations("http_request_seconds", "Time to the last byte.", "route")
        self.running: Counter[str] = Counter()  # replies under way, by model
        self.replies = Meter("replies", "Replies, by how they ended.", "model", "reason")
        self.first_token = Durations(
            "first_token_seconds", "Time from a request's arrival to its first token.", "model"
        )
        self.lookups = Meter(
            "cache_lookups", "Finished replies, by where the cache was hit.", "model", "source"
        )
        self.cached = Meter("cached_tokens", "Prompt tokens not read again.", "model", "source")
        self.prefill_tokens = Meter("prefill_tokens", "Prompt tokens read.", "model")
        self.prefill_seconds = Meter("prefill_seconds", "Time restoring and reading.", "model")
        self.completion_tokens = Meter("completion_tokens", "Tokens generated.", "model")
        self.decode_tokens = Meter("decode_tokens", "Tokens after each reply's first.", "model")
        self.decode_seconds = Meter("decode_seconds", "Time from first token to last.", "model")
        self.embedded = Meter("embedding_tokens", "Tokens embedded.", "model")

    def count_request(self, scope: Scope, status: int | None, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path_format", "none")
        self.requests.add(1, method, route, str(status or HUNG_UP))
        self.request_time.add(seconds, route)

    def count_tokens(self, model: str, reply: Statistics) -> None:
        self.lookups.add(1, model, reply.cache_source)
        if reply.cached_tokens:
            self.cached.add(reply.cached_tokens, model, reply.cache_source)
        self.prefill_tokens.add(reply.prompt_tokens - reply.cached_tokens, model)
        self.prefill_seconds.add(reply.prefill_seconds, model)
        self.completion_tokens.add(reply.completion_tokens, model)
        self.decode_tokens.add(reply.decode_steps, model)
        self.decode_seconds.add(reply.decode_seconds, model)


class ReplyWatch:
    """Follows one reply's events, whichever API renders them."""

    def __init__(self, meters: Meters, arrived: float) -> None:
        self._meters, self._arrived = meters, arrived
        self._model = ""
        self._running = self._spoke = False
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
            self._meters.replies.add(1, self._model, reason)

    def _note_first_token(self) -> None:
        if not self._spoke:
            self._spoke = True
            self._meters.first_token.add(time.perf_counter() - self._arrived, self._model)
