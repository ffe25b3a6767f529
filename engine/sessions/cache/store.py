"""A worker's side of the sessions: between a runtime's KV cache and one fingerprint's folder."""

from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from keepwarm.engine.hardware import host
from keepwarm.engine.ipc.quota import Quota, Tag
from keepwarm.engine.runtimes.protocol import KVCache
from keepwarm.engine.sessions.cache.buffers import BufferPool
from keepwarm.engine.sessions.cache.catalog import Catalog
from keepwarm.engine.sessions.cache.media import SessionMedia
from keepwarm.engine.sessions.cache.restore import Plan, Prefetch, Restore
from keepwarm.engine.sessions.cache.shared import Inquiries
from keepwarm.engine.sessions.cache.writer import Writer
from keepwarm.engine.sessions.format import side_files

THREADS = range(2, 9)  # that read for one sequence, and as many that write


class Store:
    def __init__(
        self, sessions: Path, kv_cache: KVCache, quota: Quota, executor: Executor | None = None
    ) -> None:
        self.quota, self._kv_cache, self._spec = quota, kv_cache, kv_cache.spec
        self._threads = min(max(THREADS[0], len(host.allowed_cores()) // 2), THREADS[-1])
        self.catalog = Catalog(sessions / self._spec.fingerprint, kv_cache.token_bytes, quota)
        self.state = sessions.parent
        self.row_size, self.why_unsaved = self._spec.row_size, self._spec.why_unsaved
        self.inquiries = Inquiries(quota, self.catalog.folder)
        self.buffers = BufferPool(kv_cache, self._threads)
        # More threads than one sequence may use, so that its slow files hold up no other's.
        self._readers = executor or ThreadPoolExecutor(4 * self._threads, "keepwarm-read")
        writers = executor or ThreadPoolExecutor(4 * self._threads, "keepwarm-write")
        self.writer = Writer(self.catalog, kv_cache, quota, self.buffers, writers, self._threads)

    def media(self, session: Tag | None) -> SessionMedia | None:
        """From any thread. A request without a session neither reads nor writes there."""
        return SessionMedia(self.state / side_files.MEDIA, self.quota, session) if session else None

    def restore(self, plan: Plan) -> Restore:
        parts = self.catalog, self._kv_cache, self.writer, self.buffers
        return Restore(plan, *parts, self._readers, depth=self._threads + 1)

    def prefetch(self, plan: Plan) -> Prefetch:
        return Prefetch(plan, self.catalog.folder, self._spec)
