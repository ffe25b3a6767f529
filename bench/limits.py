"""What this CPU could do at most with a model: python -m bench.limits MODEL...

Prefill is bounded by the rate at which the threads multiply bytes in registers, and decode by the
rate at which they read memory. Both count the weights alone, as if nothing else took time.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from keepwarm.engine.hardware.host import default_threads
from keepwarm.engine.models.header import read_header
from keepwarm.engine.models.tensor_types import TENSOR_TYPES
from keepwarm.engine.state.buffers import new_buffer

SIZE = 1 << 29  # bytes for each thread: far more than any cache
ROUNDS = 10_000_000


def best_rate(work: Callable[[int], int]) -> float:
    """`work` takes a thread's number, and returns how much it did."""
    rates = []
    with ThreadPoolExecutor(default_threads()) as threads:
        for _ in range(25):
            began = time.perf_counter()
            done = sum(threads.map(work, range(default_threads())))
            rates.append(done / (time.perf_counter() - began))
    return max(rates)


def measure() -> tuple[float, float]:
    """Products, and bytes, a second."""
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "limits.so"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-march=native", "-shared", "-o", built, source], check=True)
        loops = ctypes.CDLL(str(built))
    loops.multiply.restype = loops.read_all.restype = ctypes.c_int64
    arrays = [
        (ctypes.c_char * SIZE).from_buffer(new_buffer(SIZE)) for _ in range(default_threads())
    ]
    for array in arrays:
        ctypes.memset(array, 1, SIZE)
    return (
        best_rate(lambda _: loops.multiply(ctypes.c_int64(ROUNDS))),
        best_rate(lambda thread: loops.read_all(arrays[thread], ctypes.c_int64(SIZE))),
    )


def work_of(model: Path) -> tuple[float, float]:
    """The products for one token of a prompt, and the bytes for one of a reply."""
    header = read_header(model)
    sizes = {key.partition(".")[2]: value for key, value in header.metadata.items()}
    chosen = sizes.get("expert_used_count", 1) / sizes.get("expert_count", 1)
    head = "output.weight" if "output.weight" in header.tensors else "token_embd.weight"
    products = read = 0.0
    for name, tensor in header.tensors.items():
        share = chosen if "_exps." in name else 1
        if name.startswith("blk."):
            products += share * tensor.elements
        if name.startswith("blk.") or name == head:
            read += share * TENSOR_TYPES[tensor.type].size(tensor.elements)
    return products, read


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path)
    models = parser.parse_args().models
    multiplying, reading = measure()
    print(f"{multiplying / 1e9:.0f} billion products and {reading / 1e9:.1f} GB a second")
    for model in models:
        products, read = work_of(model)
        print(f"{model.stem}: prefill {multiplying / products:.1f}, decode {reading / read:.1f}")


if __name__ == "__main__":
    main()
