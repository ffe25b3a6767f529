"""How fast the threads can read memory, which bounds decode: python -m bench.bandwidth"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from keepwarm.engine.hardware.host import default_threads

SIZE = 1 << 29  # bytes for each thread: far more than any cache


def main() -> None:
    arrays = [np.ones(SIZE // 4, np.int32) for _ in range(default_threads())]
    times = []
    with ThreadPoolExecutor(len(arrays)) as threads:
        for _ in range(15):
            began = time.perf_counter()
            list(threads.map(np.max, arrays))
            times.append(time.perf_counter() - began)
    print(f"{len(arrays) * SIZE / min(times) / 1e9:.1f} GB/s with {len(arrays)} threads")


if __name__ == "__main__":
    main()
