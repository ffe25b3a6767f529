"""Which files keepwarm itself downloaded. Each has a hidden receipt beside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keepwarm.engine.models.naming import printable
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
            receipt_of(file).write_bytes(_facts(file) + pulled_as(file).encode())


def listed_as(name: str, file: Path) -> Path:
    """Notes the name in its receipt, and gives the file."""
    if name and was_pulled(file):
        with suppress(OSError):
            receipt_of(file).write_bytes(_facts(file) + name.encode())
    return file


def was_pulled(file: Path) -> bool:
    """False for another file that has taken a download's place."""
    return _receipt(file).startswith(_facts(file))


def has_changed(file: Path) -> bool:
    return bool(_receipt(file)) and not was_pulled(file)


def pulled_as(file: Path) -> str:
    """The name that was asked for, if it is one that Ollama would list."""
    return printable(_receipt(file).partition(b"\n")[2].decode(errors="replace"))


def _receipt(file: Path) -> bytes:
    try:
        return receipt_of(file).read_bytes()
    except OSError:
        return b""


def _facts(file: Path) -> bytes:
    mark = stamp(file)
    return b"%d %d\n" % (mark.size, mark.modified_ns)
