"""A loaded model and its context. They last as long as the worker, so nothing here is freed."""

import ctypes
import os
import sys
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models.footprint import GPU_MARGIN, WORKER
from keepwarm.engine.runtimes.inputs import Scales
from keepwarm.engine.runtimes.llama import devices
from keepwarm.engine.runtimes.llama.adapters import Adapters
from keepwarm.engine.runtimes.llama.native import NativeError, bridge, checked, llama, pointer_to
from keepwarm.engine.runtimes.llama.pools import Pools
from keepwarm.engine.runtimes.protocol import BatchEntry
from keepwarm.engine.state.buffers import new_buffer
from keepwarm.engine.types.status import LoadState

Report = Callable[[LoadState, float], None]
KV_TYPES = {"f16": llama.GGML_TYPE_F16, "q8_0": llama.GGML_TYPE_Q8_0, "q4_0": llama.GGML_TYPE_Q4_0}
ABORTED = 2
SHORTEST_LIST, LONGEST_LIST = 64, 512
# llama.cpp tries flash attention with a token for each sequence. With so many, it moves a CPU
# layer's to the GPU, takes that for a failure, and then needs gigabytes for plain attention.
OFFLOADED_BATCH = 32
PLENTY = 1.5  # times the estimate of a model's memory


class Model:
    def __init__(self, load: Load, report: Report, **sizes: Any) -> None:
        """`sizes` are those of its context to come, for which room is left on a GPU."""
        self.backend = load.settings.backend or "cpu"
        gpus = devices.choose(load.settings)
        llama.llama_backend_init()

        def on_progress(progress: float, _: object) -> bool:
            report("weights", progress)
            return True

        # No layers on a GPU is not enough to keep off it: the list of devices must be empty.
        handles = (ctypes.c_void_p * (len(gpus) + 1))(*(gpu.handle for gpu in gpus))
        params = llama.llama_model_default_params()
        params.devices = ctypes.addressof(handles)
        if not gpus:  # the memory plan counts on it
            params.lazy_mode = llama.LLAMA_LAZY_MODE_ON
        params.load_mtp = load.draft_is_head and list(load.draft_files) == list(load.files)
        paths = (ctypes.c_char_p * len(load.files))(*map(os.fsencode, load.files))
        if load.settings.gpu_layers is not None:
            params.n_gpu_layers = load.settings.gpu_layers
        elif may_overflow(load, gpus):
            both = ctypes.byref(params), ctypes.byref(context_params(load, sizes))
            margin = GPU_MARGIN + load.companion_memory
            if not bridge.kw_fit(paths, len(paths), *both, margin, load.gpu_limit or 0):
                raise NativeError("no part of it fits the GPU's free memory")
        params.progress_callback = llama.llama_progress_callback(on_progress)
        self.handle: int = checked(llama.llama_model_load_from_splits(paths, len(paths), params))
        self.adapters = Adapters(self.handle, load.adapters)

    def metadata(self, key: str) -> str | None:
        value = ctypes.create_string_buffer(256)
        found = llama.llama_model_meta_val_str(self.handle, key.encode(), value, len(value)) >= 0
        return value.value.decode(errors="replace") if found else None


def may_overflow(load: Load, gpus: list[devices.Device]) -> bool:
    """Fitting loads the model's vocabulary several times, so it is spared where there is plenty."""
    if not (gpus and all(gpu.memory for gpu in gpus)):  # some drivers do not tell
        return False
    room = min(devices.free_memory(gpus), load.gpu_limit or sys.maxsize)
    return PLENTY * load.memory > room


def may_be_split(load: Load) -> bool:
    gpus = devices.choose(load.settings)
    room = min(devices.free_memory(gpus), load.gpu_limit or sys.maxsize)
    return bool(gpus) and (load.settings.gpu_layers is not None or load.memory - WORKER > room)


def context_params(load: Load, choices: Mapping[str, Any]) -> Any:
    params = llama.llama_context_default_params()
    params.n_ctx = load.context
    params.n_threads = params.n_threads_batch = load.prefill_threads.count
    params.type_k = params.type_v = KV_TYPES[load.settings.kv_type or "f16"]
    if load.settings.flash_attention is not None:
        params.flash_attn_type = int(load.settings.flash_attention)
    elif choices.get("n_seq_max", 1) >= OFFLOADED_BATCH and may_be_split(load):
        params.flash_attn_type = 1
    params.kv_unified, params.swa_full, params.no_perf = True, False, True
    for name, value in choices.items():
        setattr(params, name, value)
    return params


def entry_table(entries: Sequence[BatchEntry]) -> "ctypes.Array[ctypes.c_int32]":
    rows = [(e.sequence, e.start, len(e.tokens), e.outputs, e.inputs.lag(e.start)) for e in entries]
    return (ctypes.c_int32 * (5 * len(rows)))(*chain.from_iterable(rows))


def decoded_tokens(entries: Sequence[BatchEntry]) -> int:
    """None in a step that prefills."""
    is_decoding = all(entry.outputs == len(entry.tokens) for entry in entries)
    return sum(entry.outputs for entry in entries) if is_decoding else 0


class Context:
    def __init__(
        self, model: Model, load: Load, pools: Pools | None = None, **choices: Any
    ) -> None:
        """`pools` are another context's, to share. `choices` are fields of llama_context_params."""
        params = context_params(load, choices)
        self.handle: int = checked(llama.llama_init_from_model(model.handle, params))
        self.abort = ctypes.c_bool()
        self.vocabulary_size: int = llama.llama_vocab_n_tokens(
            llama.llama_model_get_vocab(model.handle)
        )
        self.pools = pools or Pools(load.decode_threads, load.prefill_threads, not load.embedding)
        self.moved_rows: list[tuple[int, int]] = []  # if SplitPrefill shared out the last step
        self.runs_ahead = False  # it builds the next prefill step while the GPU computes this one
        bridge.kw_watch_abort_flag(self.handle, ctypes.byref(self.abort))
        self.batch = checked(llama.llama_batch_ext_init(self.handle))
        self.shortlists = False  # the GPU picks the highest logits, where those are enough
        self.counts_threads = False  # its decode steps are timed, to choose how many compute
        self._listed = 0
        self._adapters = model.adapters
        self._scales: Scales = ()

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        began, done = time.perf_counter(), self.launch(entries)
        if not self.runs_ahead or any(entry.outputs for entry in entries):
            llama.llama_synchronize(self.handle)
        if done and self.counts_threads and (tokens := decoded_tokens(entries)):
            self.pools.decoding.observe(tokens, time.perf_counter() - began)
        self.pools.free_retired(self.handle)
        return done

    def launch(self, entries: Sequence[BatchEntry]) -> bool:
        tokens = decoded_tokens(entries)
        self.pools.attach(self.handle, bool(tokens), tokens)
        if self.shortlists and (wanted := [e.shortlist for e in entries if e.outputs]):
            # Few lengths, as each has its own graph.
            self._listed = min(wanted) and max(SHORTEST_LIST, 1 << (max(wanted) - 1).bit_length())
            bridge.kw_use_shortlist(self.handle, self._listed)
        if (scales := entries[0].inputs.adapters) != self._scales:
            self._adapters.use(self.handle, scales)
            self._scales = scales
        launch = self._launch_embeddings if entries[0].embeddings else self._launch_tokens
        if (status := launch(entries)) not in (0, ABORTED):
            raise NativeError(
                f"a step failed with status {status}: {bridge.kw_take_error().decode()}"
            )
        return bool(status != ABORTED)

    def _launch_tokens(self, entries: Sequence[BatchEntry]) -> int:
        real = (entry.inputs.real_tokens(entry.start, entry.tokens) for entry in entries)
        tokens = array("i", chain.from_iterable(real))
        table = entry_table(entries), len(entries), tokens.buffer_info()[0]
        return int(bridge.kw_launch(self.handle, self.batch, *table))

    def _launch_embeddings(self, entries: Sequence[BatchEntry]) -> int:
        (entry,) = entries
        placed, count = entry.inputs.chunk_at(entry.start), len(entry.tokens)
        assert placed
        assert entry.embeddings
        size, first = len(entry.embeddings) // placed.chunk.rows, entry.start - placed.start
        rows = entry.embeddings[first * size : (first + count) * size]
        grid = array("i", entry.inputs.grid(entry.start, count))
        given = entry_table(entries), rows, grid.buffer_info()[0] if grid else None
        return int(
            bridge.kw_launch_embeddings(self.handle, self.batch, *given, placed.chunk.is_causal)
        )

    def logits(self, row: int) -> tuple[object, int]:
        context, row = self.moved_rows[row] if self.moved_rows else (self.handle, row)
        return llama.llama_get_logits_ith(context, row), self._listed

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
