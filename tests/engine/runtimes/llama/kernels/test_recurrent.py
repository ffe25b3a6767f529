import pytest

CLOSE = 1e-4


@pytest.mark.parametrize(
    "options",
    [
        "tokens=1",
        "tokens=19 seqs=3 threads=3",
        "tokens=3 size=64 heads=6 key_heads=3 threads=2",
        "tokens=2 seqs=3 moved=1 threads=2",
        "tokens=17 snapshots=3 seqs=2 also_read=everything",
        "tokens=2 size=24",
        "tokens=2 size=64 gates=64",
    ],
)
def test_delta_net(error, options):
    assert error("delta_net", options) < CLOSE


@pytest.mark.parametrize("also_read", ["old_state", "new_state", "everything"])
def test_states_are_copied_when_another_node_reads_them(error, also_read):
    assert error("delta_net", f"tokens=2 seqs=2 also_read={also_read}") < CLOSE


@pytest.mark.parametrize(
    "options",
    [
        "channels=16 tokens=1 threads=2",
        "channels=80 tokens=2 seqs=3 threads=3",
        "channels=48 tokens=27 seqs=2 threads=2",
        "channels=24 tokens=9",
        "channels=32 tokens=9 taps=3",
    ],
)
def test_convolution(error, options):
    assert error("conv", options) < CLOSE
