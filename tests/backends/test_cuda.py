"""Our CUDA code, against plain arithmetic on the CPU. It runs only on a Hopper GPU."""

import subprocess

import numpy as np
import pytest

from keepwarm.engine.hardware.libraries import backend_libraries
from tests.engine.runtimes.llama.kernels.conftest import Kernels, build_run_op
from tests.engine.runtimes.llama.kernels.test_matmul import WIDTHS

# Of the results' root mean square.
BYTE_ROUNDING, BF16_ROUNDING = 0.03, 0.015

every_type = pytest.mark.parametrize("kind", [kind for kind in WIDTHS if "f16" not in kind])


@pytest.fixture(scope="module")
def error():
    ask = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    if "cuda" not in backend_libraries() or not subprocess.check_output(ask).startswith(b"9.0"):
        pytest.skip("it needs a build with CUDA, and a Hopper GPU")
    kernels = Kernels(build_run_op())

    def largest(graph, options, takes):
        found = kernels.run(graph, f"gap=4 {options} device=CUDA0", "trace", takes)
        exact = kernels.stock(graph, f"gap=4 {options} widen=1 threads=4")
        return np.abs(found - exact).max() / np.sqrt(np.mean(exact**2))

    return largest


@every_type
def test_one_token_of_every_type(error, kind):
    options = f"type={kind} width={WIDTHS[kind]} rows=4301 tokens=1 bias=1"
    assert error("matmul", options, "matvec") < BYTE_ROUNDING


@every_type
def test_a_large_batch_of_every_type(error, kind):
    options = f"type={kind} width={WIDTHS[kind]} rows=77 tokens=385"
    assert error("matmul", options, "cublas") < BF16_ROUNDING


@pytest.mark.parametrize("shape", ["width=32 rows=3", "width=28672 rows=133"])
def test_one_token_at_any_size(error, shape):
    assert error("matmul", f"type=q4_0 tokens=1 {shape}", "matvec") < BYTE_ROUNDING


@pytest.mark.parametrize(
    ("graph", "options", "takes"),
    [
        ("matmul", "tokens=1 gated=1", "gated_matvec"),
        ("experts", "tokens=1 experts=9 used=4 gated=1", "gated_matvec"),
        ("experts", "tokens=1 experts=9 used=4 apart=1", "matvec"),
        ("experts", "tokens=1 experts=3 used=1", "matvec"),
    ],
)
def test_gates_and_experts(error, graph, options, takes):
    assert error(graph, f"type=q4_K width=512 rows=70 {options}", takes) < 4 * BYTE_ROUNDING


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        ("matmul", "width=512 tokens=1 gap=3"),  # not aligned
        ("matmul", "width=49152 tokens=1"),  # too wide for shared memory
        ("matmul", "width=512 tokens=2"),
        ("matmul", "width=512 tokens=1 planes=2"),
        ("matmul", "width=512 tokens=383"),
        ("experts", "width=512 tokens=2 experts=3 used=1"),
    ],
)
def test_the_rest_is_left_to_ggml(error, graph, options):
    assert error(graph, f"type=q4_0 rows=70 {options}", "") < BYTE_ROUNDING


@pytest.mark.parametrize("cells", ["cells=235 kv_rows=1", "cells=2027 kv_rows=1", "cells=2048"])
@pytest.mark.parametrize("more", ["", "mask=window", "sinks=1 softcap=1.5", "k=q8_0 v=q8_0"])
def test_one_token_attends_through_a_list(error, cells, more):
    assert error("attention", f"dk=128 heads=8 tokens=1 {cells} {more}", "") < 3 * BYTE_ROUNDING
