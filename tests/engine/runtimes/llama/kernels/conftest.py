"""Builds run_op.cpp against the installed ggml, and runs it with and without our kernels.

KEEPWARM_TEST_RUN_OP names another command to use instead, which is how arm.sh tests under qemu.
"""

import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from tests.standins import ROOT

HERE = Path(__file__).parent


def build_run_op() -> list[str]:
    folders = (
        Path(entry, "keepwarm/engine/runtimes/llama/_native/lib").resolve() for entry in sys.path
    )
    libraries = next((folder for folder in folders if folder.is_dir()), None)
    assert libraries, "The native libraries are not installed. Run `make install`."
    source = HERE / "run_op.cpp"
    recipe = source.read_bytes() + (ROOT / "vendor/llama.cpp/pin.toml").read_bytes()
    digest = hashlib.sha256(recipe + bytes(libraries)).hexdigest()[:12]
    program = ROOT / "build" / f"run_op-{digest}"
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        draft = program.with_suffix(f".{os.getpid()}")
        compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17"]
        headers = f"-I{ROOT / 'vendor/llama.cpp/ggml/include'}"
        link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml", "-lggml-base"]
        subprocess.run([*compiler, headers, source, *link, "-o", draft], check=True)
        draft.rename(program)
    return [str(program), f"backends={libraries}"]


@pytest.fixture(scope="session")
def run() -> Callable[..., np.ndarray]:
    """The results of one of run_op.cpp's graphs."""
    command = shlex.split(os.environ.get("KEEPWARM_TEST_RUN_OP", "")) or build_run_op()

    def run(graph: str, options: str, *, stock: bool = False) -> np.ndarray:
        done = subprocess.run(
            [*command, f"graph={graph}", *options.split()],
            env=os.environ | {"KEEPWARM_KERNELS": "0" if stock else "1"},
            capture_output=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        return np.frombuffer(done.stdout, np.float32)

    return run


@pytest.fixture(scope="session")
def error(run: Callable[..., np.ndarray]) -> Callable[[str, str], float]:
    """Our largest difference from the stock kernel, over the root mean square of its results."""

    def error(graph: str, options: str) -> float:
        ours, stock = run(graph, options), run(graph, options + " threads=1", stock=True)
        return float(np.abs(ours - stock).max() / np.sqrt(np.mean(stock**2)))

    return error
