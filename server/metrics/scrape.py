"""The meters and the engine's present state, in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from keepwarm.engine import Engine, ModelStatus
from keepwarm.server.metrics.meters import PREFIX, Meters

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def scrape(engine: Engine, meters: Meters) -> bytes:
    return generate_latest(meters.registry) + generate_latest(EngineState(engine, meters))


class EngineState(Collector):
    """The values that the engine keeps itself, read at each scrape."""

    def __init__(self, engine: Engine, meters: Meters) -> None:
        self._engine, self._meters = engine, meters

    def collect(self) -> Iterator[Metric]:
        yield from self._models()
        yield from self._store()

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

    def _store(self) -> Iterator[Metric]:
        disk, saved = self._engine.disk_usage(), self._engine.saved()
        yield CounterMetricFamily(f"{PREFIX}disk_written_bytes", "KV written.", disk.written)
        for name, meaning, value in (
            ("disk_used_bytes", "Size of the state folder.", disk.used),
            ("disk_cap_bytes", "Cap on the state folder.", disk.cap),
            ("saved_tokens", "Prompt tokens not read again, over all runs.", saved.tokens),
            ("saved_seconds", "Estimated time to read those tokens.", saved.seconds),
        ):
            yield GaugeMetricFamily(PREFIX + name, meaning, value)


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
