"""ExecuTorch's bindings, with numpy arrays in place of tensors."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# isort: split
# The bindings link against torch, so they are imported after it. We avoid their public wrapper, and
# the kernels' wrappers, because those import the whole compiler and take three times as long.
from executorch.extension.pybindings import _portable_lib as bindings

Array = NDArray[Any]

STDERR = 2
KERNELS = ("extension/llm/custom_ops/libcustom_ops_aot_lib.*", "kernels/quantized/libquantized_*")


def start(threads: int) -> None:
    """Call this before loading a program, which keeps the thread pool that it is loaded with."""
    package = find_spec("executorch")
    assert package
    for folder in package.submodule_search_locations or ():
        for library in (path for pattern in KERNELS for path in Path(folder).glob(pattern)):
            torch.ops.load_library(library)
    torch.set_num_threads(1)
    with silence(STDERR):  # it looks for a phone's files, and logs each absence as a failure
        bindings._unsafe_reset_threadpool(threads)


@contextmanager
def silence(descriptor: int) -> Iterator[None]:
    with os.fdopen(os.dup(descriptor), "wb") as kept, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), descriptor)


def has_backend(name: str) -> bool:
    return name in bindings._get_registered_backend_names() and bindings._is_available(name)


def load_methods(path: Path, names: Sequence[str]) -> list["Method"]:
    program = bindings._load_program(
        str(path), program_verification=bindings.Verification.InternalConsistency
    )
    return [Method(program.load_method(name)) for name in names]


class Method:
    """The methods of a program share one arena, so outputs last only until any of them is run."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Holds the GIL throughout."""
        self._method.set_inputs([torch.from_numpy(array) for array in inputs])
        self._method.execute()
        outputs = self._method.get_outputs(False)
        return [(t.float() if t.dtype == torch.bfloat16 else t).numpy() for t in outputs]

    def buffer(self, name: str) -> Array:
        """A writable view of a named buffer. numpy has no bfloat16, so that is viewed as int16."""
        tensor = self._method.get_attribute(name)
        bits = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
        return np.asarray(bits.numpy())
