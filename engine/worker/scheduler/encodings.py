"""The embeddings of images and audio. A chunk's are fetched when a prefill reaches it, so one whose
rows are restored needs none. They come from disk or from the projector, beside the steps.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from keepwarm.engine.runtimes.inputs import Chunk, Encoding, Placed
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.worker.scheduler.output.reporter import Reporter
from keepwarm.engine.worker.scheduler.request import Job, Outcome, failure_of


@dataclass(eq=False)
class Fetch:
    chunk: Chunk
    job: Job  # the first that wanted it
    encoding: Encoding | None = None
    outcome: bytes | EngineError | None = None
    is_cancelled: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def cancel(self) -> None:
        with self.lock:
            self.is_cancelled = True
            if self.encoding:
                self.encoding.cancel()


class Encodings:
    def __init__(self, store: Store, reporter: Reporter) -> None:
        self._store, self._reporter = store, reporter
        self._fetches: dict[str, Fetch] = {}  # by the chunk's key
        self._arrived = threading.Event()

    def embeddings(self, chunk: Chunk) -> bytes | None:
        fetch = self._fetches.get(chunk.key)
        return fetch.outcome if fetch and isinstance(fetch.outcome, bytes) else None

    def fetch(self, due: Mapping[Job, Placed]) -> list[Job]:
        """Start to get these chunks, and give up any others. Gives the jobs that have to wait."""
        for key in self._fetches.keys() - {placed.chunk.key for placed in due.values()}:
            self._fetches.pop(key).cancel()
        if due:
            self._arrived.clear()
        for job, (*_, chunk) in due.items():
            if chunk.key not in self._fetches:
                fetch = self._fetches[chunk.key] = Fetch(chunk, job)
                threading.Thread(target=self._run, args=[fetch], daemon=True).start()
        return [job for job in due if self._fetches[due[job].chunk.key].outcome is None]

    def wait(self, seconds: float) -> None:
        """One operation of a projector can take many seconds, so it cannot be cut into steps."""
        self._arrived.wait(seconds)

    def collect(self, due: Mapping[Job, Placed]) -> dict[Job, Outcome | None]:
        """Report how far they have got. Gives the failures."""
        failures: dict[Job, Outcome | None] = {}
        for job, (start, _, chunk) in due.items():
            fetch, tally = self._fetches[chunk.key], self._reporter.tallies[job]
            if isinstance(fetch.outcome, EngineError):
                failures[job] = fetch.outcome
            elif fetch.encoding and fetch.outcome is not None:
                tally.count_encoded(chunk)
            elif fetch.encoding and not job.generated:
                # Encoding counts for the first half of a chunk's tokens.
                done = start + int(fetch.encoding.progress * chunk.rows / 2)
                if done > tally.shown:
                    self._reporter.show_progress(job, done)
        return failures

    def _run(self, fetch: Fetch) -> None:
        try:
            fetch.outcome = self._stored_or_encoded(fetch)
        except Exception as error:
            fetch.outcome = failure_of(error)
        self._arrived.set()

    def _stored_or_encoded(self, fetch: Fetch) -> bytes:
        key, cache = fetch.chunk.key, self._store.media(fetch.job.session)
        if cache and (stored := cache.get(key)):
            return stored
        encoding = fetch.chunk.encode()
        with fetch.lock:
            fetch.encoding = encoding
        if fetch.is_cancelled:
            encoding.cancel()
        if (embeddings := encoding.result()) and cache and not fetch.job.is_deleted:
            cache.put(key, embeddings)
        return embeddings
