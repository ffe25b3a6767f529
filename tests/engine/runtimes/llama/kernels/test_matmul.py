import numpy as np
import pytest

# Three blocks a row. Q5_0 has six: built by GCC 12 for i8mm, ggml gets an odd last block wrong.
WIDTHS = {"q4_0": 96, "q5_0": 192, "q8_0": 96, "q4_K": 768, "q5_K": 768, "q6_K": 768}
# Both sides round the activations to 8 bits, but not all with the same scales.
ROUNDING = 0.04

every_type = pytest.mark.parametrize("kind", WIDTHS)


@every_type
@pytest.mark.parametrize(
    "shape",
    [
        "rows=8 tokens=1",
        "rows=77 tokens=1 threads=3",
        "rows=9 tokens=2 threads=3",
        "rows=130 tokens=3",
        "rows=35 tokens=2 planes=2 threads=2",
        "rows=43 tokens=7",
        "rows=21 tokens=131 threads=3",
    ],
)
def test_matches_stock(kernels, kind, shape):
    assert kernels.error("matmul", f"type={kind} width={WIDTHS[kind]} {shape}") < ROUNDING


@every_type
def test_fewer_rows_than_lanes_are_left_to_ggml(kernels, kind):
    options = f"type={kind} width={WIDTHS[kind]} rows=3 tokens=5"
    assert kernels.error("matmul", options, takes="") < ROUNDING


def test_matrix_cut_into_many_tasks(kernels):
    assert kernels.error("matmul", "type=q8_0 width=1024 rows=1203 tokens=1 threads=2") < ROUNDING


@every_type
def test_largest_products_do_not_overflow(kernels, kind):
    assert kernels.error("matmul", f"type={kind} width=256 rows=16 tokens=7 inputs=extreme") < 0.02


@every_type
def test_zero_activations_give_zero(kernels, kind):
    assert not kernels.ours("matmul", f"type={kind} width=256 rows=16 tokens=3 inputs=zero").any()


@every_type
def test_result_depends_on_neither_batch_nor_threads(kernels, kind):
    if not kernels.exist_for("matmul"):
        pytest.skip("our matmul needs AVX2, or NEON with dotprod")
    options = f"type={kind} width=512 rows=40"
    alone = kernels.ours("matmul", f"{options} tokens=1")
    for batch in ("tokens=4 threads=2", "tokens=27 threads=3"):
        np.testing.assert_array_equal(kernels.ours("matmul", f"{options} {batch}")[:40], alone)
