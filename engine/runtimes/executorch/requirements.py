"""What a .pte needs that this machine may lack. All of it is checked before the slow imports."""

import ctypes
import shlex
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from keepwarm.engine.types.errors import ModelError

# Each ExecuTorch is compiled against one torch, and we call its private bindings.
VERSIONS = {"executorch": "1.4.1", "torch": "2.13.0"}
PACKAGES = [*(f"{name}=={number}" for name, number in VERSIONS.items()), "tokenizers<1"]
QNN = "QnnBackend"
NPU_DEVICES = ("fastrpc-cdsp*", "adsprpc-smd*")  # as Linux and Android name them


def require_executorch(purpose: str) -> None:
    for name, wanted in VERSIONS.items():
        try:
            found = version(name).partition("+")[0]
        except PackageNotFoundError:
            found = None
        if found != wanted:
            lack = f"{name} is {found}, not {wanted}" if found else f"{name} is not installed"
            command = shlex.join([sys.executable, "-m", "pip", "install", *PACKAGES])
            raise ModelError(f"{purpose} needs ExecuTorch, and {lack}. Run: {command}", "model")


def require_npu(name: str, devices: Path = Path("/dev")) -> None:
    """ExecuTorch offers QNN wherever it was compiled in, and crashes where that cannot start."""
    remedy = "Use an export for the CPU (XNNPACK), or a GGUF build of the model."
    if not any(any(devices.glob(pattern)) for pattern in NPU_DEVICES):
        raise ModelError(
            f"{name} was compiled for a Qualcomm NPU (QNN), and this machine has none. {remedy}",
            "model",
        )
    try:
        ctypes.CDLL("libQnnHtp.so")
    except OSError as error:
        raise ModelError(
            f"{name} needs Qualcomm's QNN libraries on LD_LIBRARY_PATH ({error}). {remedy}", "model"
        ) from error
