"""llama.cpp's KV cache and recurrent state, as the session store sees them."""

import ctypes
from dataclasses import replace

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama.fingerprint import Fingerprint
from keepwarm.engine.runtimes.llama.model import Context
from keepwarm.engine.runtimes.llama.native import bridge, checked, from_json, llama, pointer_to
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import KVCacheSpec
from keepwarm.engine.state.buffers import new_buffer

GPU_COPY_SIZE = 32 << 20  # a copy takes two calls for each layer, whatever its size


class LlamaKVCache:
    def __init__(self, context: Context, vocabulary: Vocabulary, load: Load, weights: str) -> None:
        self._owner, self._context, self._vocabulary = context, context.handle, vocabulary
        self._memory = llama.llama_get_memory(context.handle)
        # A second stream lets copies overlap a step. Only on CUDA may another thread wait for it.
        self._queue: int | None = bridge.kw_copy_queue_new(context.handle)
        context.runs_ahead = bool(self._queue)  # without one, each export waits for the GPU anyway
        facts, settings = from_json(bridge.kw_kv_cache_spec(context.handle)), load.settings
        row_size, checkpoints = facts["row_size"], facts["checkpoints"]
        # Rows are in our format, and hold on any backend. Checkpoints are in llama.cpp's.
        fingerprint = Fingerprint(
            weights=weights,
            kv_type=settings.kv_type or "f16",
            row_size=row_size,
            rotation=facts["rotation"],
            long_rope=facts["long_rope"],
            state_version=facts["state_version"] if checkpoints else None,
            placement=() if row_size else (settings.flash_attention, settings.backend),
        )
        self.spec = KVCacheSpec(fingerprint.digest(), row_size, facts["window"], checkpoints)
        if (settings.backend or "cpu") != "cpu":
            self.spec = replace(self.spec, copy_size=GPU_COPY_SIZE, pinned=bool(self._queue))
        self._checkpoint_flags = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if row_size else 0

    def token_bytes(self, token: int) -> bytes:
        return self._vocabulary.token_bytes(token)

    def holds_rows(self, sequence: int, start: int) -> bool:
        window = self.spec.window
        return not window or 0 <= llama.llama_memory_seq_pos_min(self._memory, sequence) <= start

    def truncate(self, sequence: int, length: int) -> None:
        self.finish_copies()  # the cells may be reused
        if self.spec.row_size or not length:  # state without rows has nothing past its position
            checked(llama.llama_memory_seq_rm(self._memory, sequence, length, -1))

    def share(self, source: int, target: int, length: int) -> None:
        self.finish_copies()
        bridge.kw_share_rows(self._context, source, target, length)

    def wipe(self) -> None:
        self.finish_copies()
        llama.llama_synchronize(self._context)
        llama.llama_memory_clear(self._memory, True)

    def allocate(self, size: int) -> memoryview:
        if not self._queue:
            return new_buffer(size)
        address = checked(bridge.kw_pinned_buffer(self._queue, size))
        return memoryview((ctypes.c_uint8 * size).from_address(address)).cast("B")

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        count, data = len(rows) // self.spec.row_size, pointer_to(rows)
        checked(bridge.kw_export_rows(self._context, self._queue, sequence, start, count, data))
        if self.spec.window:  # the next step may reuse the cells
            self.finish_copies()

    def finish_copies(self) -> None:
        if self._queue:
            bridge.kw_finish_copies(self._queue)

    def import_rows(
        self, sequence: int, start: int, tokens: list[int], rows: memoryview, length: int
    ) -> None:
        count, ids = len(tokens), (ctypes.c_int32 * len(tokens))(*tokens)
        place = self._context, self._queue, sequence, start, count
        checked(bridge.kw_import_rows(*place, ids, pointer_to(rows), length))
        self.finish_copies()

    def export_checkpoint(self, sequence: int, spare: memoryview | None = None) -> memoryview:
        return self._owner.export_state(sequence, self._checkpoint_flags, spare)

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        if not self._import(sequence, state, self._checkpoint_flags):
            return False
        if llama.llama_memory_seq_pos_max(self._memory, sequence) + 1 != length:
            return False
        self.truncate(sequence, length)
        return True

    def copy_whole(self, sequence: int, target: "LlamaKVCache") -> None:
        checked(target._import(sequence, self._owner.export_state(sequence, 0), 0))

    def _import(self, sequence: int, state: memoryview, flags: int) -> bool:
        self.finish_copies()
        return self._owner.import_state(sequence, state, flags)
