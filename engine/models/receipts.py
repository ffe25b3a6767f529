"""Which files keepwarm itself downloaded. Each has a hidden receipt beside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keepwarm.engine.models.stamps import stamp


def receipt_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.pulled")


@contextmanager
def receipted(file: Path) -> Iterator[None]:
    """Around a download. A file that was there already, and is left as it was, gets none."""
    before = stamp(file)
    yield
    if stamp(file) != before:
        with suppress(OSError):  # without a receipt, the model only needs the key to be deleted
            receipt_of(file).write_bytes(_facts(file))


def was_pulled(file: Path) -> bool:
    """False for another file that has taken a download's place."""
    try:
        return receipt_of(file).read_bytes() == _facts(file)
    except OSError:
        return False


def _facts(file: Path) -> bytes:
    mark = stamp(file)
    return b"%d %d\n" % (mark.size, mark.modified_ns)
