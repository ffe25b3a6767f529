import pytest

CLOSE = 1e-4
# When the state is updated in place, our kernel also stands for the gather and the copy back.
IN_PLACE, COPIED, DECLINED = "GET_ROWS GATED_DELTA_NET CPY", "GATED_DELTA_NET", ""


@pytest.mark.parametrize(
    ("options", "takes"),
    [
        ("tokens=1", IN_PLACE),
        ("tokens=19 seqs=3 threads=3", IN_PLACE),
        ("tokens=3 size=64 heads=6 key_heads=3 threads=2", IN_PLACE),
        ("tokens=2 seqs=3 moved=1 threads=2", COPIED),
        ("tokens=17 snapshots=3 seqs=2 also_read=everything", COPIED),
        ("tokens=2 size=24", DECLINED),
        ("tokens=2 size=64 gates=64", DECLINED),
    ],
)
def test_delta_net(kernels, options, takes):
    assert kernels.error("delta_net", options, takes) < CLOSE


@pytest.mark.parametrize("also_read", ["old_state", "new_state", "everything"])
def test_states_are_copied_when_another_node_reads_them(kernels, also_read):
    assert kernels.error("delta_net", f"tokens=2 seqs=2 also_read={also_read}", COPIED) < CLOSE


@pytest.mark.parametrize(
    "options",
    [
        "channels=16 tokens=1 threads=2",
        "channels=80 tokens=2 seqs=3 threads=3",
        "channels=48 tokens=27 seqs=2 threads=2",
    ],
)
def test_convolution(kernels, options):
    assert kernels.error("conv", options) < CLOSE


@pytest.mark.parametrize("options", ["channels=24 tokens=9", "channels=32 tokens=9 taps=3"])
def test_other_channel_and_tap_counts_are_left_to_ggml(kernels, options):
    assert kernels.error("conv", options, DECLINED) < CLOSE
