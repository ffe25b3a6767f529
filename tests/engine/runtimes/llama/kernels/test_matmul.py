import numpy as np
import pytest

# Three blocks a row. Q5_0 has six: built by GCC 12 for i8mm, ggml gets an odd last block wrong.
WIDTHS = {
    **dict.fromkeys(["q4_0", "q8_0", "iq4_nl", "mxfp4", "f16", "bf16"], 96),
    "q5_0": 192,
    **dict.fromkeys(["q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "iq4_xs"], 768),
}
# Both sides round the activations to 8 bits, but not all with the same scales.
ROUNDING = 0.04
# Without VNNI, x86 rounds them up to four times as coarsely for these, to keep sums in 16 bits.
COARSE = {"iq4_nl": 2.5, "iq4_xs": 2.5}

every_type = pytest.mark.parametrize("kind", WIDTHS)


@every_type
@pytest.mark.parametrize(
    "shape",
    [
        "rows=16 tokens=1",
        "rows=77 tokens=1 threads=3",
        "rows=17 tokens=2 threads=3",
        "rows=130 tokens=3",
        "rows=83 tokens=4 threads=2",
        "rows=35 tokens=2 planes=2 threads=2",
        "rows=43 tokens=7",
        "rows=43 tokens=23",
        "rows=21 tokens=131 threads=3",
        "rows=77 tokens=300 threads=2",
    ],
)
def test_matches_stock(kernels, kind, shape):
    error = kernels.error("matmul", f"type={kind} width={WIDTHS[kind]} {shape}")
    assert error < ROUNDING * COARSE.get(kind, 1)


@every_type
def test_fewer_rows_than_lanes_are_left_to_ggml(kernels, kind):
    options = f"type={kind} width={WIDTHS[kind]} rows=3 tokens=5"
    assert kernels.error("matmul", options, takes="") < ROUNDING


def test_matrix_cut_into_many_tasks(kernels):
    assert kernels.error("matmul", "type=q8_0 width=1024 rows=1203 tokens=1 threads=2") < ROUNDING


@every_type
def test_largest_products_do_not_overflow(kernels, kind):
    error = kernels.error("matmul", f"type={kind} width=256 rows=16 tokens=23 inputs=extreme")
    assert error < 0.02 * COARSE.get(kind, 1)


@pytest.mark.parametrize("kind", ["q8_0", "f16", "bf16"])
def test_the_precise_types_are_as_exact_as_in_ggml(kernels, kind):
    options = f"type={kind} width=1024 rows=64 tokens=19"
    exact = kernels.stock("matmul", f"{options} widen=1")
    ours, stock = (run("matmul", options) - exact for run in (kernels.ours, kernels.stock))
    assert ours.std() < 1.05 * stock.std() + 2e-4 * exact.std()


@every_type
def test_zero_activations_give_zero(kernels, kind):
    assert not kernels.ours("matmul", f"type={kind} width=256 rows=16 tokens=19 inputs=zero").any()


@every_type
def test_result_depends_on_neither_batch_nor_threads(kernels, kind):
    options = f"type={kind} width=2816 rows=40"  # a large batch takes these columns in passes
    small = ["tokens=1", "tokens=2", "tokens=4 threads=2", "tokens=17"]
    large = ["tokens=64", "tokens=127 threads=3"]
    if not kernels.exist_for("matmul", f"{options} tokens=64"):
        pytest.skip("on this CPU the type is left to ggml")
    for batches in [small, large] if kernels.has_amx else [small + large]:
        runs = [f"{options} {batch}" for batch in batches]
        results = [kernels.ours("matmul", r)[:40] for r in runs if kernels.exist_for("matmul", r)]
        for result in results[1:]:
            np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize("shape", ["tokens=7 rows=35", "tokens=131 rows=21 threads=3"])
def test_rows_too_long_for_one_pass(kernels, shape):
    assert kernels.error("matmul", f"type=q4_K width=24576 {shape}") < ROUNDING


def test_halves_whose_rows_are_not_whole_blocks_are_left_to_ggml(kernels):
    assert kernels.error("matmul", "type=f16 width=40 rows=16 tokens=19", takes="") < ROUNDING


@every_type
@pytest.mark.parametrize("tokens", [9, 33])
def test_experts_of_every_type_match_stock(kernels, kind, tokens):
    options = f"type={kind} width={WIDTHS[kind]} rows=37 experts=6 used=2 tokens={tokens} threads=2"
    assert kernels.error("experts", options) < ROUNDING * COARSE.get(kind, 1)


@pytest.mark.parametrize(
    "routing",
    [
        "experts=16 used=4 tokens=1 threads=3",
        "experts=16 used=4 tokens=5 apart=1",
        "experts=1 used=1 tokens=3",
        "experts=5 used=2 tokens=300 favourites=1 threads=3",
        "experts=5 used=3 tokens=40 unchosen=3 apart=1 threads=2",
    ],
)
def test_tokens_reach_the_experts_that_they_chose(kernels, routing):
    assert kernels.error("experts", f"type=q4_K width=256 rows=43 {routing}") < ROUNDING


def test_a_batch_that_chose_no_expert_gives_zero(kernels):
    options = "type=q4_0 width=32 rows=16 experts=2 used=1 tokens=3 unchosen=1 threads=2"
    assert not kernels.ours("experts", options).any()
