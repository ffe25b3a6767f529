import pytest


# The stock GELU is a table of half floats.
@pytest.mark.parametrize(("op", "close"), [("swiglu", 1e-5), ("geglu", 1e-2)])
@pytest.mark.parametrize(
    "options",
    [
        "width=8 rows=1 threads=3",
        "width=88 rows=5 threads=3",
        "width=48 rows=3 swapped=0",
        "width=48 rows=3 swapped=1",
        "width=64 rows=3 size=10000",
        "width=13 rows=3",
    ],
)
def test_glu(error, op, close, options):
    assert error("glu", f"op={op} {options}") < close


@pytest.mark.parametrize(
    "options",
    [
        "width=32 rows=1 threads=3",
        "width=896 rows=5 weight_rows=1 threads=3",
        "width=64 rows=4 weight_rows=2",
        "width=64 rows=2 size=0.0001",
        "width=50 rows=2 weight_rows=1",
    ],
)
def test_rms_norm(error, options):
    assert error("rms_norm", options) < 1e-5
