"""The meters and the engine's present state, in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from keepwarm.engine import Engine, ModelStatus
from keepwarm.server.metrics.meters import PREFIX, Meters

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def scrape(engine: Engine, meters: Meters, is_owner: bool) -> bytes:
    return generate_latest(meters.registry) + generate_latest(EngineState(engine, meters, is_owner))


class EngineState(Collector):
    """The values that the engine keeps itself, read at each scrape."""

    def __init__(self, engine: Engine, meters: Meters, is_owner: bool) -> None:
        self._engine, self._meters, self._is_owner = engine, meters, is_owner

    def collect(self) -> Iterator[Metric]:
        yield from self._models()
        yield from self._savings()
        # A stored token is not written again, so the bytes would tell how far a guess matches.
        if self._is_owner:
            yield from self._disk()
        yield from self._shared()

    def _models(self) -> Iterator[Metric]:
        ready = gauge("model_ready", "1 when loaded, 0 while loading.", "model", "backend")
        running = gauge("requests_running", "Requests that a model is working on.", "model")
        waiting = gauge("requests_waiting", "Requests in a model's queue.", "model")
        for model in self._engine.loaded():
            name, under_way = model.info.id, self._running(model)
            ready.add_metric([name, model.backend or ""], model.state == "ready")
            running.add_metric([name], under_way)
            waiting.add_metric([name], model.requests - under_way)
        yield from (ready, running, waiting)

    def _running(self, model: ModelStatus) -> int:
        embeds = model.info.kind != "chat" and model.state == "ready"  # a request at a time
        return min(model.requests, 1 if embeds else self._meters.running[model.info.id])

    def _savings(self) -> Iterator[Metric]:
        saved = self._engine.saved()
        yield reading("saved_tokens", "Prompt tokens not read again, over all runs.", saved.tokens)
        yield reading("saved_seconds", "Estimated time to read those tokens.", saved.seconds)

    def _disk(self) -> Iterator[Metric]:
        disk = self._engine.disk_usage()
        yield counter("disk_written_bytes", "KV written.", disk.written)
        yield reading("disk_used_bytes", "Size of the state folder.", disk.used)
        yield reading("disk_cap_bytes", "Cap on the state folder.", disk.cap)

    def _shared(self) -> Iterator[Metric]:
        if not (shared := self._engine.shared_usage()):
            return
        yield reading("shared_up", "1 while the shared store works.", shared.is_up)
        yield counter("shared_errors", "Failed requests and damaged objects.", shared.errors)
        if self._is_owner:
            yield reading("shared_pending", "Writes that have yet to go up.", shared.pending)
            yield counter("shared_uploaded_bytes", "Written to the store.", shared.uploaded)
            yield counter("shared_fetched_bytes", "Read from the store.", shared.fetched)


def counter(name: str, meaning: str, value: float) -> CounterMetricFamily:
    return CounterMetricFamily(PREFIX + name, meaning, value)


def reading(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, value)


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
