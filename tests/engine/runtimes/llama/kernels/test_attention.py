import numpy as np
import pytest

CLOSE = 5e-3
# The stock kernel rounds the queries to 8 bits when K is quantised. Ours does not.
QUANTISED_K = 0.04

# One batch for each kernel: decode, with its keys split between threads, and prefill.
both_kernels = pytest.mark.parametrize("batch", ["tokens=2 threads=3", "tokens=71 threads=2"])


def test_the_result_does_not_depend_on_how_many_of_a_pools_threads_work(kernels):
    if not kernels.exist_for("attention"):
        pytest.skip("on this CPU it is left to ggml")
    options = "tokens=1 cells=1601 pool=4"
    every, *fewer = (kernels.ours("attention", f"{options} threads={n}") for n in (4, 3, 1))
    for result in fewer:
        np.testing.assert_array_equal(result, every)


@both_kernels
@pytest.mark.parametrize("mask", ["causal", "window", "ring", "sequences", "bias", "blind", "none"])
def test_masks(kernels, batch, mask):
    assert kernels.error("attention", f"{batch} mask={mask}") < CLOSE


@both_kernels
@pytest.mark.parametrize(
    "options",
    [
        "dk=64 heads=14 kv_heads=2",
        "dk=128 heads=5 kv_heads=5",
        "dk=256 heads=4 kv_heads=1",
        "dk=80 dv=48",
        "kv_rows=1 slices=3",
        "slices=2",
        "softcap=1.5",
        "sinks=1",
        "sinks=1 mask=blind",
        "k=f32 v=f32",
        "v=q8_0",
    ],
)
def test_shapes_and_options(kernels, batch, options):
    assert kernels.error("attention", f"{batch} {options}") < CLOSE


@both_kernels
@pytest.mark.parametrize("options", ["dk=40", "alibi=8 mask=bias"])
def test_odd_head_sizes_and_alibi_are_left_to_ggml(kernels, batch, options):
    assert kernels.error("attention", f"{batch} {options}", takes="") < CLOSE


@both_kernels
@pytest.mark.parametrize(
    "options", ["k=q8_0 v=q8_0", "k=q8_0 v=q8_0 dk=256 kv_rows=1 slices=2", "k=q4_0 v=q4_0 dk=128"]
)
def test_quantised_cache(kernels, batch, options):
    assert kernels.error("attention", f"{batch} {options}") < QUANTISED_K


@pytest.mark.parametrize(
    "options",
    [
        "tokens=1 cells=1 threads=2",
        "tokens=1 cells=1601 threads=5",
        "tokens=1 heads=32 kv_heads=1 threads=2",
        "tokens=5 heads=48 kv_heads=16 cells=70",
        "tokens=6 threads=4",
        "tokens=9 cells=9",
        "tokens=200 cells=200 heads=2",
    ],
)
def test_edges_of_tiles_and_tasks(kernels, options):
    assert kernels.error("attention", options) < CLOSE


@both_kernels
def test_large_scores_do_not_overflow(kernels, batch):
    assert kernels.error("attention", f"{batch} sharpness=300") < 0.05


def test_switch_selects_different_code(kernels):
    ours, stock = kernels.ours("attention", ""), kernels.stock("attention", "")
    assert np.array_equal(ours, stock) != kernels.exist_for("attention")
