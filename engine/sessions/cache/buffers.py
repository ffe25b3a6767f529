"""The buffers through which rows pass between a KV cache and the threads that do the I/O."""

import ctypes

from keepwarm.engine.runtimes.protocol import KVCache
from keepwarm.engine.sessions.format import segment_file


class BufferPool:
    """It grows on demand. Those who take from it limit how many they hold."""

    def __init__(self, kv_cache: KVCache, threads: int) -> None:
        spec, self._allocate = kv_cache.spec, kv_cache.allocate
        self.rows = max(1, max(segment_file.FILE_SIZE, spec.copy_size) // max(1, spec.row_size))
        self._size = self.rows * spec.row_size
        self._is_pinned = spec.pinned
        # Pinned memory is slow to get, so no restore waits for that.
        self._free = [self._allocate(self._size) for _ in range(threads + 1) if spec.pinned]

    @property
    def is_exhausted(self) -> bool:
        """Whether one more would stall a GPU."""
        return self._is_pinned and not self._free

    def take(self) -> memoryview:
        return self._free.pop() if self._free else self._allocate(self._size)

    def give_back(self, buffer: memoryview) -> None:
        """From any thread."""
        self._free.append(buffer)

    def wipe(self) -> None:
        for buffer in self._free:
            ctypes.memset((ctypes.c_char * len(buffer)).from_buffer(buffer), 0, len(buffer))
