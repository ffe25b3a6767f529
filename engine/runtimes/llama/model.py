"""A loaded model and its context. They last as long as the worker, so nothing here is freed."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama import devices
from keepwarm.engine.runtimes.llama.native import NativeError, bridge, checked, llama, pointer_to
from keepwarm.engine.runtimes.llama.pools import Pools
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.state.buffers import new_buffer
from keepwarm.engine.types.status import LoadState

Report = Callable[[LoadState, float], None]
KV_TYPES = {"f16": llama.GGML_TYPE_F16, "q8_0": llama.GGML_TYPE_Q8_0, "q4_0": llama.GGML_TYPE_Q4_0}
ABORTED = 2


class Model:
    def __init__(self, load: Load, report: Report) -> None:
        self.backend = load.settings.backend or "cpu"
        if load.kernels:
            os.environ.setdefault("KEEPWARM_KERNELS", load.kernels)
        gpus = devices.choose(load.settings)
        llama.llama_backend_init()

        def on_progress(progress: float, _: object) -> bool:
            report("weights", progress)
            return True

        # No layers on a GPU is not enough to keep off it: the list of devices must be empty.
        handles = (ctypes.c_void_p * (len(gpus) + 1))(*(gpu.handle for gpu in gpus))
        params = llama.llama_model_default_params()
        params.devices = ctypes.addressof(handles)
        params.n_gpu_layers = -1 if load.settings.gpu_layers is None else load.settings.gpu_layers
        params.load_mtp = load.draft_is_head and list(load.draft_files) == list(load.files)
        params.progress_callback = llama.llama_progress_callback(on_progress)
        paths = (ctypes.c_char_p * len(load.files))(*map(os.fsencode, load.files))
        self.handle: int = checked(llama.llama_model_load_from_splits(paths, len(paths), params))

    def metadata(self, key: str) -> str | None:
        value = ctypes.create_string_buffer(256)
        found = llama.llama_model_meta_val_str(self.handle, key.encode(), value, len(value)) >= 0
        return value.value.decode(errors="replace") if found else None


class Context:
    def __init__(
        self, model: Model, load: Load, pools: Pools | None = None, **choices: Any
    ) -> None:
        """`pools` are another context's, to share. `choices` are fields of llama_context_params."""
        params = llama.llama_context_default_params()
        params.n_ctx = load.context
        params.n_threads = params.n_threads_batch = load.prefill_threads.count
        params.type_k = params.type_v = KV_TYPES[load.settings.kv_type or "f16"]
        if load.settings.flash_attention is not None:
            params.flash_attn_type = int(load.settings.flash_attention)
        params.kv_unified, params.swa_full, params.no_perf = True, False, True
        for name, value in choices.items():
            setattr(params, name, value)
        self.handle: int = checked(llama.llama_init_from_model(model.handle, params))
        self.abort = ctypes.c_bool()
        self.vocabulary_size: int = llama.llama_vocab_n_tokens(
            llama.llama_model_get_vocab(model.handle)
        )
        self.pools = pools or Pools(load.decode_threads, load.prefill_threads)
        self.moved_rows: list[tuple[int, int]] = []  # if SplitPrefill shared out the last step
        self.runs_ahead = False  # it builds the next prefill step while the GPU computes this one
        bridge.kw_watch_abort_flag(self.handle, ctypes.byref(self.abort))
        self._batch = checked(llama.llama_batch_ext_init(self.handle))

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        decoding = all(entry.outputs == len(entry.tokens) for entry in entries)
        self.pools.attach(self.handle, decoding)
        batch, position = self._batch, llama.llama_pos()
        llama.llama_batch_ext_clear(batch)
        for sequence, start, tokens, outputs, _ in entries:
            first_output = start + len(tokens) - outputs
            for position.value, token in enumerate(tokens, start):
                row = llama.llama_batch_ext_add_token(batch, sequence, token)
                llama.llama_batch_ext_set_pos(batch, row, position)
                if position.value >= first_output:
                    llama.llama_batch_ext_set_output_logits(batch, row, True)
        status = llama.llama_process(self.handle, llama.LLAMA_PROCESS_TYPE_DECODE, batch)
        if status not in (0, ABORTED):
            raise NativeError(
                f"a step failed with status {status}: {bridge.kw_take_error().decode()}"
            )
        if not self.runs_ahead or any(entry.outputs for entry in entries):
            llama.llama_synchronize(self.handle)
        self.pools.free_retired(self.handle)
        return bool(status != ABORTED)

    def logits(self, row: int) -> object:
        context, row = self.moved_rows[row] if self.moved_rows else (self.handle, row)
        return llama.llama_get_logits_ith(context, row)

    def export_state(
        self, sequence: int, flags: int, spare: memoryview | None = None
    ) -> memoryview:
        size = llama.llama_state_seq_get_size_ext(self.handle, sequence, flags)
        state = spare if spare and len(spare) == size else new_buffer(size)
        data = pointer_to(state)
        checked(llama.llama_state_seq_get_data_ext(self.handle, data, size, sequence, flags))
        return state

    def import_state(self, sequence: int, state: memoryview, flags: int) -> bool:
        data, size = pointer_to(state), len(state)
        return bool(
            llama.llama_state_seq_set_data_ext(self.handle, data, size, sequence, flags) == size
        )
