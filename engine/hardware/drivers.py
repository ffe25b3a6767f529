"""What the backends' drivers are really like, and how Termux reaches a phone's."""

import ctypes
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from keepwarm.engine.hardware import host

# ggml gives these backends' devices the type of a card, though their memory is the machine's.
SHARING = ("metal", "opencl", "hexagon")
SOFTWARE = re.compile(r"llvmpipe|SwiftShader|^(cpu|pthread)-|\bCPU\b|Core\(TM\)|Xeon")

VENDOR = Path("vendor/lib64")
# Termux's own OpenCL packages do not reach Adreno, the only phone GPU that the backend accepts.
VENDORS_LIBRARIES = {
    "opencl": ("libOpenCL_adreno.so", "libOpenCL.so"),
    "hexagon": ("libcdsprpc.so",),
}
MISSING = re.compile(r'([\w.@+-]+\.so)(?:" not found|: cannot open)')  # Android's words, or glibc's


def shares_memory(backend: str) -> bool:
    return backend in SHARING or host.is_android()


def is_software(description: str) -> bool:
    """Whether a device of this name computes on the CPU. ggml calls it a GPU all the same."""
    return bool(SOFTWARE.search(description))


def load_vendors_driver(backend: str, root: Path = host.ROOT) -> None:
    """Android lets Termux read its vendor's libraries, but load only copies of them.

    With their folder on LD_LIBRARY_PATH instead, they would hide the system's libraries of the
    same names, and the NPU would not open. Once loaded, a copy is found by its name.
    """
    for name in VENDORS_LIBRARIES.get(backend, ()):
        if os.access(library := root / VENDOR / name, os.R_OK):
            # If the backend needs what fails here, loading it will say so.
            with suppress(OSError), tempfile.TemporaryDirectory() as folder:
                load_copy(library, Path(folder))


def load_copy(library: Path, folder: Path) -> None:
    """With copies of whichever of its neighbours it needs and the linker does not find."""
    copy = shutil.copyfile(library, folder / library.name)
    while True:
        try:
            ctypes.CDLL(str(copy))
            return
        except OSError as error:
            missing = MISSING.search(str(error))
            if not missing or (folder / missing[1]).exists():
                raise
            load_copy(library.with_name(missing[1]), folder)


def missing_step(backend: str, root: Path = host.ROOT) -> str:
    """Advice for a phone on which this process has just failed to find the backend's device."""
    if not host.is_android(root):
        return ""
    if backend == "vulkan":
        prefix = os.environ.get("PREFIX")
        # The right package's loader is a link to the system's, and is listed under that name.
        if prefix and f"{prefix}/lib/libvulkan.so" in host.read(root / "proc/self/maps"):
            return (
                "Termux's generic loader sees only Mesa's drivers. "
                "For the phone's own, run `pkg install vulkan-loader-android`."
            )
        return "It needs a driver for Vulkan 1.2 or later, which only the phone's maker can supply."
    if backend == "hexagon" and str(VENDOR) in os.environ.get("LD_LIBRARY_PATH", ""):
        return f"Take /{VENDOR} out of LD_LIBRARY_PATH."
    return {
        "opencl": "It runs only on a Snapdragon's Adreno GPU. For any other, use vulkan.",
        "hexagon": "It runs only on a Snapdragon's NPU, from the 8 Gen 2 on.",
    }.get(backend, "")
