"""Time the registry on the given model files: python -m bench.registry MODEL_FILE..."""

import argparse
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path

from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.models.registry import Registry


def milliseconds(work: Callable[[], object], times: int) -> float:
    return 1000 * statistics.median(timeit.repeat(work, number=1, repeat=times))


def report(path: Path) -> None:
    known = Registry([path], [], {})
    (info,) = known.scan()
    new = milliseconds(lambda: Registry([path], [], {}).scan(), 21)
    again = milliseconds(known.scan, 201)
    find = milliseconds(lambda: known.find(info.id), 201)
    digest = milliseconds(lambda: weights_digest(info.files), 3)
    print(
        f"{info.id}: {info.vocabulary} tokens; new file {new:.1f} ms, unchanged {again:.2f} ms, "
        f"lookup {find:.3f} ms, digest {info.size / digest / 1e6:.1f} GB/s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="MODEL_FILE")
    for file in parser.parse_args().files:
        report(file)
