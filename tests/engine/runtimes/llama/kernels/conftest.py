"""Builds run_op.cpp against the installed ggml, and runs it with and without our kernels.

A node that our kernel declines falls back to ggml's, and would then match it trivially. So every
run checks which nodes our kernels took.

KEEPWARM_TEST_RUN_OP names another command to use instead, which is how arm.sh tests under qemu.
"""

import hashlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from keepwarm.engine.hardware.libraries import library_folder
from tests.standins import ROOT

HERE = Path(__file__).parent

# The ops that our kernels take in each of run_op's graphs, unless a test says otherwise.
OUR_OPS = {
    "attention": "FLASH_ATTN_EXT",
    "conv": "CONCAT CPY SSM_CONV",
    "delta_net": "GET_ROWS GATED_DELTA_NET CPY",
    "experts": "MUL_MAT_ID",
    "glu": "GLU",
    "matmul": "MUL_MAT",
    "rms_norm": "RMS_NORM",
}


def build_run_op() -> list[str]:
    if command := os.environ.get("KEEPWARM_TEST_RUN_OP"):
        return shlex.split(command)
    libraries = library_folder()
    source = HERE / "run_op.cpp"
    recipe = source.read_bytes() + (ROOT / "vendor/llama.cpp/pin.toml").read_bytes()
    digest = hashlib.sha256(recipe + bytes(libraries)).hexdigest()[:12]
    program = ROOT / "build" / f"run_op-{digest}"
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        temporary = program.with_suffix(f".{os.getpid()}")
        compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17"]
        headers = f"-I{ROOT / 'vendor/llama.cpp/ggml/include'}"
        link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml", "-lggml-base"]
        subprocess.run([*compiler, headers, source, *link, "-o", temporary], check=True)
        temporary.rename(program)
    return [str(program), f"backends={libraries}"]


class Kernels:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        _, log = self._execute("glu", "width=8 rows=1", "0")
        self._features = set(re.findall(r"cpu feature: (\w+)", log))
        assert self._features, log
        self.has_amx = "AMX_INT8" in self._features

    def exist_for(self, graph: str, options: str = "") -> bool:
        """Whether this build should have our kernel. It is ggml that reports the features."""
        matrices = graph in ("matmul", "experts")
        if matrices and self._leaves_to_ggml(dict(option.split("=") for option in options.split())):
            return False
        neon = {"NEON", "DOTPROD"} if matrices else {"NEON"}
        return self._features >= {"AVX2", "FMA", "F16C"} or self._features >= neon

    def _leaves_to_ggml(self, options: dict[str, str]) -> bool:
        kind = options.get("type")
        if "NEON" in self._features:
            return kind == "f16" and "FP16_VA" in self._features
        on_amx = self.has_amx and int(options.get("tokens", 1)) >= 64  # none is near the threshold
        return kind == "bf16" and "AVX512_BF16" in self._features and not on_amx

    def ours(self, graph: str, options: str, takes: str | None = None) -> np.ndarray:
        """`takes` lists the ops that our kernels must compute. Empty: they must decline all."""
        expected = OUR_OPS[graph] if takes is None else takes
        exist = self.exist_for(graph, options)
        return self.run(graph, options, "trace", expected if exist else "")

    def stock(self, graph: str, options: str) -> np.ndarray:
        return self.run(graph, options, "0", "")

    def error(self, graph: str, options: str, takes: str | None = None) -> float:
        """Our largest difference from ggml's kernel, over the root mean square of its results."""
        ours, stock = self.ours(graph, options, takes), self.stock(graph, f"{options} threads=1")
        return float(np.abs(ours - stock).max() / np.sqrt(np.mean(stock**2)))

    def run(self, graph: str, options: str, mode: str, expected: str) -> np.ndarray:
        results, log = self._execute(graph, options, mode)
        taken = re.findall(r"keepwarm kernel: (\w+)", log)
        assert taken == expected.split(), "our kernels took other nodes than expected"
        return results

    def _execute(self, graph: str, options: str, mode: str) -> tuple[np.ndarray, str]:
        done = subprocess.run(
            [*self._command, f"graph={graph}", *options.split()],
            env=os.environ | {"KEEPWARM_KERNELS": mode},
            capture_output=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        return np.frombuffer(done.stdout, np.float32), done.stderr.decode()


@pytest.fixture(scope="session")
def kernels() -> Kernels:
    return Kernels(build_run_op())
