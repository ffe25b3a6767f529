"""The AMX kernel's logic, on any x86 processor. test_matmul.py runs it on a real AMX."""

import os
import platform
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from keepwarm.engine.hardware.libraries import library_folder
from tests.engine.runtimes.llama.kernels.test_matmul import WIDTHS, every_type
from tests.standins import ROOT

HERE = Path(__file__).parent
# Of the results' root mean square. Rounding the activations to 8 bits gives about twice as much.
BF16_ROUNDING = 0.003
IN_BYTES = ["q2_K", "q3_K", "q4_K", "iq4_xs"]  # whose weights are rounded to 8 bits as well
LIMITS = {"f16": 2e-5, **dict.fromkeys(IN_BYTES, 0.007)}


class Emulated:
    def __init__(self, program: Path) -> None:
        self._command = [program, f"backends={library_folder()}"]

    def run(self, options: str, **environment: str) -> tuple[np.ndarray, int]:
        """The results, and how many products AMX made."""
        done = subprocess.run(
            [*self._command, *options.split()],
            env=os.environ | environment,
            capture_output=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        (products,) = re.findall(rb"AMX products: (\d+)", done.stderr)
        return np.frombuffer(done.stdout, np.float32), int(products)


@pytest.fixture(scope="module")
def amx(kernels, tmp_path_factory):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the emulation is built for Linux on x86")
    if not kernels.exist_for("matmul") or "KEEPWARM_TEST_RUN_OP" in os.environ:
        pytest.skip("it needs this processor's own matrix kernel")
    program, libraries = tmp_path_factory.mktemp("amx") / "run_op", library_folder()
    ggml = ROOT / "vendor/llama.cpp/ggml"
    folders = ggml / "include", ggml / "src", ggml / "src/ggml-cpu"
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *("-std=c++17", "-O1", "-march=haswell", "-pthread", "-DEMULATED_AMX", "-o", program),
        *(f"-I{folder}" for folder in (*folders, ROOT / "engine/runtimes/llama/kernels")),
        *(HERE / "run_op.cpp", HERE / "emulated_amx.cpp"),
        *(f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml", "-lggml-base"),
    ]
    subprocess.run(command, check=True)
    return Emulated(program)


def error(kernels, graph: str, options: str, found: np.ndarray) -> float:
    exact = kernels.stock(graph, f"{options} widen=1")
    return float(np.sqrt(np.mean((found - exact) ** 2) / np.mean(exact**2)))


@every_type
@pytest.mark.parametrize(
    "shape", ["rows=16 tokens=64", "rows=77 tokens=41 planes=2 threads=3", "rows=41 tokens=600"]
)
def test_every_type_is_as_exact_as_its_products(amx, kernels, kind, shape):
    options = f"type={kind} width={max(WIDTHS[kind], 576)} {shape}"
    found, products = amx.run(f"graph=matmul {options}")
    assert products
    assert error(kernels, "matmul", options, found) < LIMITS.get(kind, BF16_ROUNDING)


@pytest.mark.parametrize("kind", IN_BYTES)
def test_bytes_hold_the_largest_weights_and_zero(amx, kernels, kind):
    options = f"type={kind} width=256 rows=16 tokens=64"
    found, _ = amx.run(f"graph=matmul {options} inputs=extreme")
    assert error(kernels, "matmul", f"{options} inputs=extreme", found) < LIMITS[kind]
    assert not amx.run(f"graph=matmul {options} inputs=zero")[0].any()


@pytest.mark.parametrize(
    "shape",
    [
        "rows=1100 tokens=64",  # more rows than a task may have
        "rows=1030 tokens=64 threads=2",
        "rows=19 tokens=64 threads=5",
        "rows=16 tokens=16385",  # the last group has one token
    ],
)
def test_every_cut_of_the_work(amx, kernels, shape):
    options = f"type=q8_0 width=96 {shape}"
    found, products = amx.run(f"graph=matmul {options}")
    assert products
    assert error(kernels, "matmul", options, found) < BF16_ROUNDING


@pytest.mark.parametrize("routing", ["", "apart=1"])
def test_experts_in_bytes(amx, kernels, routing):
    options = f"type=q4_K width=256 rows=43 experts=4 used=2 tokens=400 {routing}"
    found, products = amx.run(f"graph=experts {options} threads=3")
    assert products
    assert error(kernels, "experts", options, found) < LIMITS["q4_K"]


@pytest.mark.parametrize("routing", ["", "apart=1 unchosen=3"])
def test_only_experts_with_many_tokens_use_amx(amx, kernels, routing):
    options = f"type=q5_K width=256 rows=43 experts=25 used=2 tokens=400 favourites=1 {routing}"
    found, products = amx.run(f"graph=experts {options} threads=3")
    on_vectors, _ = amx.run(f"graph=experts {options}", AMX_REFUSED="1")
    assert products
    assert error(kernels, "experts", options, found) < error(
        kernels, "experts", options, on_vectors
    )
    same = (found == on_vectors).reshape(400, 2, 43).all(axis=2)
    assert same[:, 1].mean() > 0.5 > same[:, 0].mean()  # each token's first is the favourite


def test_result_depends_on_neither_batch_nor_threads(amx):
    options = "graph=matmul type=q4_K width=1280 rows=40"
    first, _ = amx.run(f"{options} tokens=64")
    second, _ = amx.run(f"{options} tokens=300 threads=3")
    np.testing.assert_array_equal(second[: first.size], first)


@pytest.mark.parametrize(("tokens", "environment"), [(8, {}), (300, {"AMX_REFUSED": "1"})])
def test_vectors_run_a_small_batch_and_all_where_amx_is_refused(amx, kernels, tokens, environment):
    options = f"type=q4_K width=256 rows=40 tokens={tokens}"
    found, products = amx.run(f"graph=matmul {options}", **environment)
    assert not products
    assert error(kernels, "matmul", options, found) < 2 * BF16_ROUNDING
