"""The compiled libraries: llama.cpp's own bindings, and our bridge to its C++ parts."""

import ctypes
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from ctypes import c_bool, c_char_p, c_double, c_float, c_int, c_size_t, c_void_p
from typing import Any

from keepwarm.engine.hardware.libraries import library_folder
from keepwarm.engine.runtimes.llama._native import _ctypes_extensions
from keepwarm.engine.runtimes.llama._native import llama_cpp as llama

__all__ = ["llama"]

LIBRARIES = library_folder()
SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "kw_take_error": (c_char_p,),
    "kw_capture_log": (None, c_bool),
    "kw_load_best_backend": (c_char_p, c_char_p),
    "kw_add_rpc_server": (c_bool, c_char_p),
    "kw_cpu_features": (c_char_p,),
    "kw_threads_free": (None, c_void_p),
    "kw_devices": (c_char_p,),
    "kw_threads_new": (c_void_p, c_int, c_void_p, c_int, c_bool),
    "kw_use_threads": (None, c_void_p, c_void_p, c_int),
    "kw_watch_abort_flag": (None, c_void_p, c_void_p),
    "kw_watch_cancel_flag": (None, c_void_p),
    "kw_fit": (c_bool, c_void_p, c_int, c_void_p, c_void_p, c_size_t, c_size_t),
    "kw_can_shortlist": (c_bool, c_void_p, c_int),
    "kw_use_shortlist": (None, c_void_p, c_int),
    "kw_launch": (c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p),
    "kw_launch_embeddings": (c_int, *[c_void_p] * 5, c_bool),
    "kw_run": (c_int, *[c_void_p] * 4, c_int, c_int, c_double, c_void_p, c_void_p),
    "kw_kv_cache_spec": (c_char_p, c_void_p),
    "kw_export_rows": (c_bool, c_void_p, c_void_p, c_int, c_int, c_int, c_void_p),
    "kw_import_rows": (c_bool, c_void_p, c_void_p, c_int, c_int, c_int, c_void_p, c_void_p, c_int),
    "kw_share_rows": (None, c_void_p, c_int, c_int, c_int),
    "kw_copy_queue_new": (c_void_p, c_void_p),
    "kw_pinned_buffer": (c_void_p, c_void_p, c_size_t),
    "kw_finish_copies": (None, c_void_p),
    "kw_can_draft": (c_bool, c_void_p, c_void_p),
    "kw_drafter_new": (c_void_p, c_void_p, c_void_p, c_bool, c_int),
    "kw_draft": (c_bool, c_void_p, c_void_p, c_int, c_int, c_void_p),
    "kw_mtp_rewind": (None, c_void_p, c_int, c_int),
    "kw_mtp_follow": (c_bool, c_void_p, c_void_p, c_int),
    "kw_projector_new": (c_void_p, c_char_p, c_void_p, c_void_p, c_int, c_void_p),
    "kw_audio_seconds": (c_float, c_char_p, c_size_t),
    "kw_image_chunks": (c_void_p, c_void_p, c_int, c_int, c_char_p),
    "kw_audio_chunks": (c_void_p, c_void_p, c_char_p, c_size_t),
    "kw_chunks_free": (None, c_void_p),
    "kw_chunks_describe": (c_char_p, c_void_p, c_void_p, c_void_p),
    "kw_encode": (c_void_p, c_void_p, c_void_p, c_int),
    "kw_special_tokens": (c_char_p, c_void_p),
    "kw_templates_new": (c_void_p, c_void_p, c_char_p),
    "kw_templates_source": (c_char_p, c_void_p),
    "kw_chat_new": (c_void_p, c_void_p, c_void_p, c_char_p),
    "kw_chat_free": (None, c_void_p),
    "kw_chat_describe": (c_char_p, c_void_p),
    "kw_chat_grammar": (c_char_p, c_void_p),
    "kw_chat_parse": (c_char_p, c_void_p, c_char_p, c_bool),
    "kw_schema_grammar": (c_char_p, c_char_p),
    "kw_schema_compiles": (c_bool, c_void_p, c_char_p),
    "kw_sampler_new": (c_void_p, c_void_p, c_void_p, c_char_p),
    "kw_sampler_free": (None, c_void_p),
    "kw_sampler_shortlist": (c_int, c_void_p),
    "kw_sample": (c_int, c_void_p, c_void_p, c_int),
    "kw_sampler_failure": (c_char_p, c_void_p),
    "kw_forced_text": (c_char_p, c_void_p, c_void_p),
    "kw_sampled_probabilities": (c_char_p, c_void_p, c_int, c_int),
    "kw_log_probabilities": (c_char_p, c_void_p, c_void_p, c_int, c_int),
}

bridge = _ctypes_extensions.load_shared_library("keepwarm", LIBRARIES)
for name, (result, *arguments) in SIGNATURES.items():
    getattr(bridge, name).restype, getattr(bridge, name).argtypes = result, arguments
bridge.kw_capture_log(bool(os.environ.get("LLAMA_VERBOSE")))


class NativeError(Exception):
    """llama.cpp's own account of a failure."""


class CancelledError(Exception):
    """Not a `NativeError`, as it says nothing about the template or schema that was at work."""


_cancel_flag: ContextVar[c_bool | None] = ContextVar("cancel_flag", default=None)


@contextmanager
def cancellable(flag: c_bool) -> Iterator[None]:
    """Once another thread sets it, this thread's templates and grammars give up."""
    bridge.kw_watch_cancel_flag(ctypes.byref(flag))
    token = _cancel_flag.set(flag)
    try:
        with suppress(CancelledError):
            yield
    finally:
        _cancel_flag.reset(token)
        bridge.kw_watch_cancel_flag(None)


def stop_if_cancelled() -> None:
    if _cancel_flag.get():
        raise CancelledError


def checked(result: Any) -> Any:
    """Both libraries fail with a null or false result."""
    if not result:
        stop_if_cancelled()
        message = bridge.kw_take_error().decode(errors="replace")
        raise NativeError(" ".join(message.split()) or "llama.cpp gave no reason")
    return result


def to_json(value: object) -> bytes:
    return json.dumps(value, allow_nan=False).encode()


def from_json(result: bytes | None) -> Any:
    return json.loads(checked(result))


def pointer_to(buffer: memoryview) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(buffer)).from_buffer(buffer)
