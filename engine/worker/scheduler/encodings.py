"""The embeddings of images and audio. A chunk's are fetched when a prefill reaches it, so one whose
rows are restored needs none. They come from disk or from the projector, beside the steps.
"""

import threading
from dataclasses import dataclass, field

from keepwarm.engine.runtimes.inputs import Chunk, Encoding
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.worker.scheduler.job import Job
from keepwarm.engine.worker.scheduler.jobs import Jobs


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
    def __init__(self, jobs: Jobs, store: Store) -> None:
        self._jobs, self._store = jobs, store
        self._fetches: dict[str, Fetch] = {}  # by the chunk's key
        self._arrived = threading.Event()

    def embeddings(self, chunk: Chunk) -> bytes | None:
        fetch = self._fetches.get(chunk.key)
        return fetch.outcome if fetch and isinstance(fetch.outcome, bytes) else None

    def advance(self, seconds: float) -> None:
        """If a job waits for a chunk, the projector has the cores to itself for about that long."""
        wanted = {job: chunk for job in self._jobs.running if (chunk := self._wanted_by(job))}
        for key in self._fetches.keys() - {chunk.key for chunk in wanted.values()}:
            self._fetches.pop(key).cancel()
        self._arrived.clear()
        fetches = {job: self._fetch(job, chunk) for job, chunk in wanted.items()}
        if waiting := [job for job, fetch in fetches.items() if fetch.outcome is None]:
            self._jobs.send_events()
            for job in waiting:
                self._jobs.save_policy.before_step(job, self._jobs.running[job])
            self._arrived.wait(seconds)
        for job, fetch in fetches.items():
            if isinstance(fetch.outcome, EngineError):
                self._jobs.fail(job, fetch.outcome)
            elif fetch.encoding and fetch.outcome is None:
                self._jobs.report_encoding(job, fetch.encoding.progress)
            elif fetch.encoding:
                job.encoded[fetch.chunk.key] = fetch.chunk.rows

    def _wanted_by(self, job: Job) -> Chunk | None:
        position = len(self._jobs.running[job].tokens)
        placed = job.inputs.chunk_at(position)
        is_prefilling = placed and position not in self._jobs.resumptions.stops(job)
        return placed.chunk if placed and is_prefilling else None

    def _fetch(self, job: Job, chunk: Chunk) -> Fetch:
        if not (fetch := self._fetches.get(chunk.key)):
            fetch = self._fetches[chunk.key] = Fetch(chunk, job)
            threading.Thread(target=self._run, args=[fetch], daemon=True).start()
        return fetch

    def _run(self, fetch: Fetch) -> None:
        try:
            fetch.outcome = self._stored_or_encoded(fetch)
        except EngineError as error:
            fetch.outcome = error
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
