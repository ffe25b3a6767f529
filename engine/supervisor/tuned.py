"""What tuning chooses, and the file that remembers it for one device and one model.

Every later release reads these files. So a key must never change its meaning, and an unknown or
unusable value leaves that setting at its default.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import xxhash

from keepwarm.engine.hardware import host
from keepwarm.engine.hardware.libraries import backend_libraries
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.state.files import read_json, write_json
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import KvType, ModelSettings, named_backend, overlay

FOLDER = "tuning"
VERSION = 1
BATCHES = range(32, 8193)
LOSSY_KV_TYPES: tuple[KvType, ...] = ("q8_0", "q4_0")
# Values of KEEPWARM_KERNELS, and whose code then runs on the CPU.
KERNELS = {"stock-matrices": "llama.cpp's for matrices", "0": "llama.cpp's"}


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The settings that tuning chose. None keeps the default."""

    backend: str | None = None
    prefill_backend: str | None = None
    decode_threads: Threads | None = None
    prefill_threads: Threads | None = None
    flash_attention: bool | None = None
    batch: int | None = None
    kv_type: KvType | None = None
    kernels: str | None = None

    def beneath(self, own: ModelSettings) -> "Choice":
        """This choice, without the parts that conflict with the user's settings, `own`."""
        backend = named_backend(own)
        pairs = (backend, self.backend), (own.prefill_backend, self.prefill_backend or self.backend)
        if any(named and named.lower() != tuned for named, tuned in pairs):
            return Choice()  # it was all measured on another backend
        threads = (None, None) if own.threads else (self.decode_threads, self.prefill_threads)
        # llama.cpp has no quantised KV cache without flash attention.
        return replace(
            self,
            decode_threads=threads[0],
            prefill_threads=threads[1],
            flash_attention=None if own.kv_type in LOSSY_KV_TYPES else self.flash_attention,
            kv_type=None if own.flash_attention is False else self.kv_type,
        )

    def fill(self, own: ModelSettings) -> ModelSettings:
        built = backend_libraries()
        chosen = ModelSettings(
            backend=self.backend if self.backend in built else None,
            prefill_backend=self.prefill_backend if self.prefill_backend in built else None,
            flash_attention=self.flash_attention,
            batch=self.batch,
            kv_type=self.kv_type,
        )
        return overlay(chosen, own)


def remember(state: Path, info: ModelInfo, choice: Choice) -> None:
    """Needs no lock, so it works beside a server: the write is atomic, to this model's own file."""
    fields = {"version": VERSION, "model": info.id} | asdict(choice)
    write_json(make_folder(state) / file_name(info), fields, durable=True)


def forget(state: Path, info: ModelInfo) -> None:
    (state / FOLDER / file_name(info)).unlink(missing_ok=True)


def delete_heads(state: Path) -> None:
    """Release 0.2 kept a large approximate output head here for each tuned model."""
    with suppress(OSError):
        for path in (state / FOLDER).glob("*.head*"):
            path.unlink(missing_ok=True)


def recall(state: Path, info: ModelInfo) -> Choice:
    if not os.path.isdir(state / FOLDER):  # noqa: PTH112 - Path.is_dir can raise
        return Choice()
    return parse(read_json(state / FOLDER / file_name(info)))


def make_folder(state: Path) -> Path:
    for folder in (state, state / FOLDER):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return state / FOLDER


def parse(fields: object) -> Choice:
    if not isinstance(fields, dict) or fields.get("version") != VERSION:
        return Choice()
    backend, prefill, flash, batch, kv_type = map(
        fields.get, ("backend", "prefill_backend", "flash_attention", "batch", "kv_type")
    )
    return Choice(
        backend=backend if isinstance(backend, str) else None,
        prefill_backend=prefill if isinstance(prefill, str) else None,
        decode_threads=parse_threads(fields.get("decode_threads")),
        prefill_threads=parse_threads(fields.get("prefill_threads")),
        flash_attention=flash if isinstance(flash, bool) else None,
        batch=batch if isinstance(batch, int) and batch in BATCHES else None,
        kv_type=kv_type if kv_type in LOSSY_KV_TYPES and flash is not False else None,
        kernels=next((name for name in KERNELS if name == fields.get("kernels")), None),
    )


def parse_threads(fields: object) -> Threads | None:
    match fields:
        case {"count": int(count), "cores": list(cores)} if count > 0:
            if all(isinstance(core, int) for core in cores):
                return Threads(count, tuple(cores))
    return None


def file_name(info: ModelInfo) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps([shape(info), device()]).encode()) + ".json"


def shape(info: ModelInfo) -> list[object]:
    """What decides how a model runs on a device. Its name and its weights do not count."""
    return [info.architecture, info.quantization, info.parameters, info.layers, info.width]


@cache
def device() -> list[object]:
    quota = min(host.cpu_quotas(host.ROOT), default=None)
    return [host.processor(), os.cpu_count(), quota, sorted(backend_libraries())]
