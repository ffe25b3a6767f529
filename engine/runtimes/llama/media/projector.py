"""A model's projector. It is loaded when a file has to be laid out or encoded, and not before.

One of its operations can take many seconds, so an encoding cannot be cut into steps. It runs on
threads of low priority instead, and the step loop waits for it a moment at a time.
"""

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.models.stamps import files_stamp
from keepwarm.engine.runtimes.inputs import MediaCache
from keepwarm.engine.runtimes.llama import devices
from keepwarm.engine.runtimes.llama.media import recordings
from keepwarm.engine.runtimes.llama.media.files import UnusableError
from keepwarm.engine.runtimes.llama.media.sources import Source
from keepwarm.engine.runtimes.llama.native import NativeError, bridge, checked, from_json, llama
from keepwarm.engine.types.errors import ModelError, WorkerError

IMAGE_SIZE = 2048  # pixels on the longer side
# Raise it when a file would give other pixels, chunks or embeddings. It is then encoded again.
REVISION = 0
NICENESS = 10  # so that a step which comes in the middle of an encoding has the cores
FLOAT = 4

Layout = list[dict[str, Any]]  # mtmd's chunks: the text around the rows, and the rows


class State(ctypes.Structure):
    _fields_ = (("layer", ctypes.c_int32), ("is_cancelled", ctypes.c_bool))


class Chunks:
    def __init__(self, handle: int) -> None:
        self.handle: int = checked(handle)
        weakref.finalize(self, bridge.kw_chunks_free, handle)


class Projector:
    def __init__(self, model: int, load: Load) -> None:
        assert load.projector
        self._model, self._load, self._file = model, load, load.projector
        self.modalities = load.projector.modalities
        self._image_size = load.settings.image_size or IMAGE_SIZE
        self._row_size: int = FLOAT * llama.llama_model_n_embd_inp(model)
        self._stamp, self._digest = files_stamp([self._file.path]), ""
        # mtmd's own threads are started from this one, and take its priority.
        self._thread = ThreadPoolExecutor(1, "keepwarm-projector", initializer=lower_priority)
        self._loading, self._state = threading.Lock(), State()
        self._handle: int | None = None
        self._ready = lru_cache(2)(self._split)  # a tiled image's chunks come one after another

    def identity(self, cache: MediaCache | None) -> str:
        """All that decides a file's embeddings, other than the file."""
        if not self._digest:
            stored = cache.get(self._stamp) if cache else None
            self._digest = stored.decode() if stored else self._hash()
            if cache and not stored:
                cache.put(self._stamp, self._digest.encode())
        return json.dumps([self._digest, self._image_size, REVISION])

    def lay_out(self, source: Source) -> Layout:
        chunks = self._split(source, with_pixels=False)
        described = bridge.kw_chunks_describe(self._loaded(), self._model, chunks.handle)
        layout: Layout = from_json(described)
        if any(token < 0 for part in layout for token in part.get("text", ())):
            raise self._misfit("the model lacks its special tokens")
        return layout

    def encode(self, source: Source, index: int, layout: Layout) -> "Encoding":
        is_last = not any("rows" in later for later in layout[index + 1 :])
        size, handle = layout[index]["rows"] * self._row_size, self._loaded()

        def run() -> bytes:
            chunks = self._ready(source)
            if is_last:
                self._ready.cache_clear()
            return ctypes.string_at(checked(bridge.kw_encode(handle, chunks.handle, index)), size)

        return Encoding(self._thread, run, self._state, self._file.layers)

    def _split(self, source: Source, with_pixels: bool = True) -> Chunks:
        handle = self._loaded()
        try:
            if source.kind == "audio":
                rate = bridge.mtmd_get_audio_sample_rate(ctypes.c_void_p(handle))
                sound = recordings.for_mtmd(source.content, rate)
                return Chunks(bridge.kw_audio_chunks(handle, sound, len(sound)))
            width, height, rgb = source.pixels(self._image_size)
            pixels = rgb if with_pixels else None
            return Chunks(bridge.kw_image_chunks(handle, width, height, pixels))
        except NativeError as error:
            raise UnusableError(f"was refused by the projector ({error}).") from error

    def _loaded(self) -> int:
        with self._loading:
            self._handle = self._handle or self._thread.submit(self._open).result()
            return self._handle

    def _open(self) -> int:
        settings, threads = self._load.settings, self._load.prefill_threads.count
        is_local = settings.backend != "rpc" and settings.gpu_layers != 0
        gpu = next((gpu.handle for gpu in devices.choose(settings) if is_local), None)
        path, state = os.fsencode(self._file.path), ctypes.byref(self._state)
        try:
            handle = checked(bridge.kw_projector_new(path, self._model, gpu, threads, state))
        except NativeError as error:
            raise self._misfit(str(error)) from error
        self._require_unchanged()
        return int(handle)

    def _misfit(self, cause: str) -> ModelError:
        return ModelError(
            f"{self._file.path.name} cannot be used with {self._load.model}: {cause}. "
            "Name another with `projector`, or turn it off with `--projector none`.",
            "model",
        )

    def _hash(self) -> str:
        digest = ""
        with suppress(OSError):
            digest = weights_digest([self._file.path])
        self._require_unchanged()
        return digest

    def _require_unchanged(self) -> None:
        if files_stamp([self._file.path]) != self._stamp:
            raise WorkerError(f"{self._file.path.name} has changed. Send the request again.")


class Encoding:
    def __init__(
        self, thread: ThreadPoolExecutor, run: Callable[[], bytes], state: State, layers: int
    ) -> None:
        self._state, self._layers, self._lock = state, layers, threading.Lock()
        self._is_running = self._is_cancelled = False
        self._future = thread.submit(self._run, run)

    @property
    def progress(self) -> float:
        return min(1, self._state.layer / max(1, self._layers)) if self._is_running else 0

    def cancel(self) -> None:
        self._future.cancel()
        with self._lock:
            self._is_cancelled = True
            self._state.is_cancelled |= self._is_running

    def result(self) -> bytes:
        try:
            return self._future.result()
        except CancelledError:
            return b""
        except (NativeError, UnusableError) as error:
            raise WorkerError(f"The projector failed on a file: {error}") from error

    def _run(self, run: Callable[[], bytes]) -> bytes:
        with self._lock:
            self._state.layer, self._state.is_cancelled = 0, self._is_cancelled
            self._is_running = True
        try:
            embeddings = run()
        finally:
            with self._lock:
                self._is_running = False
        return b"" if self._is_cancelled else embeddings


def lower_priority() -> None:
    """Linux and Android give each thread its own."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
