import pytest


# The stock GELU is a table of half floats.
@pytest.mark.parametrize(("op", "close"), [("swiglu", 1e-5), ("geglu", 1e-2)])
@pytest.mark.parametrize(
    ("options", "takes"),
    [
        ("width=8 rows=1 threads=3", "GLU"),
        ("width=88 rows=5 threads=3", "GLU"),
        ("width=48 rows=3 swapped=0", "GLU"),
        ("width=48 rows=3 swapped=1", "GLU"),
        ("width=64 rows=3 size=10000", "GLU"),
        ("width=13 rows=3", ""),  # not a whole number of vectors
    ],
)
def test_glu(kernels, op, close, options, takes):
    assert kernels.error("glu", f"op={op} {options}", takes) < close


@pytest.mark.parametrize(
    ("options", "takes"),
    [
        ("width=32 rows=1 threads=3", "RMS_NORM"),
        ("width=896 rows=5 weight_rows=1 threads=3", "RMS_NORM MUL"),
        ("width=64 rows=4 weight_rows=2", "RMS_NORM"),  # only one row of weights is fused
        ("width=64 rows=2 size=0.0001", "RMS_NORM"),
        ("width=50 rows=2 weight_rows=1", ""),  # not a multiple of four vectors
    ],
)
def test_rms_norm(kernels, options, takes):
    assert kernels.error("rms_norm", options, takes) < 1e-5
