"""llama.cpp's KV cache and recurrent state, as the session store sees them."""

import ctypes
import json

import xxhash

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama.model import Context
from keepwarm.engine.runtimes.llama.native import bridge, checked, from_json, llama, pointer_to
from keepwarm.engine.runtimes.llama.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import KVCacheSpec


class LlamaKVCache:
    def __init__(self, context: Context, vocabulary: Vocabulary, load: Load, weights: str) -> None:
        self._context, self._vocabulary = context.handle, vocabulary
        self._memory = llama.llama_get_memory(context.handle)
        facts = from_json(bridge.kw_memory_layout(context.handle))
        row_size, checkpoints = facts["row_size"], facts["checkpoints"]
        # Rows are in our format, and hold on any backend. Checkpoints are in llama.cpp's.
        decisive = [weights, load.settings.kv_type or "f16", row_size, facts["rotation"]]
        decisive += [facts["long_rope"], facts["state_version"] if checkpoints else None]
        if not row_size:
            decisive += [load.settings.flash_attention, load.settings.backend]
        fingerprint = xxhash.xxh3_128_hexdigest(json.dumps(decisive).encode())
        self.spec = KVCacheSpec(fingerprint, row_size, facts["window"], checkpoints)
        self._checkpoint_flags = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if row_size else 0

    def token_bytes(self, token: int) -> bytes:
        return self._vocabulary.token_bytes(token)

    def holds_rows(self, sequence: int, start: int) -> bool:
        window = self.spec.window
        return not window or 0 <= llama.llama_memory_seq_pos_min(self._memory, sequence) <= start

    def truncate(self, sequence: int, length: int) -> None:
        # After an abort, a window's cache may hold less than the others.
        if not (self.spec.checkpoints and length and length == self._length(sequence)):
            checked(llama.llama_memory_seq_rm(self._memory, sequence, length, -1))

    def wipe(self) -> None:
        llama.llama_memory_clear(self._memory, True)

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        count = len(rows) // self.spec.row_size
        checked(bridge.kw_export_rows(self._context, sequence, start, count, pointer_to(rows)))

    def import_rows(
        self, sequence: int, start: int, tokens: list[int], rows: memoryview, length: int
    ) -> None:
        count, ids = len(tokens), (ctypes.c_int32 * len(tokens))(*tokens)
        data = pointer_to(rows)
        checked(bridge.kw_import_rows(self._context, sequence, start, count, ids, data, length))

    def export_checkpoint(self, sequence: int, scratch: memoryview) -> memoryview:
        return self._export(sequence, scratch, self._checkpoint_flags)

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        imported = self._import(sequence, state, self._checkpoint_flags)
        return imported and self._length(sequence) == length

    def copy_whole(self, sequence: int, target: "LlamaKVCache") -> None:
        checked(target._import(sequence, self._export(sequence, memoryview(b""), 0), 0))

    def _export(self, sequence: int, scratch: memoryview, flags: int) -> memoryview:
        context = self._context
        size = llama.llama_state_seq_get_size_ext(context, sequence, flags)
        state = scratch[:size] if size <= len(scratch) else memoryview(bytearray(size))
        checked(
            llama.llama_state_seq_get_data_ext(context, pointer_to(state), size, sequence, flags)
        )
        return state

    def _import(self, sequence: int, state: memoryview, flags: int) -> bool:
        read = llama.llama_state_seq_set_data_ext(
            self._context, pointer_to(state), len(state), sequence, flags
        )
        return bool(read == len(state))

    def _length(self, sequence: int) -> int:
        return int(llama.llama_memory_seq_pos_max(self._memory, sequence)) + 1
