"""Memory for the tens of megabytes that move between a model and its files."""

import mmap
from contextlib import suppress


def new_buffer(size: int) -> memoryview:
    """In huge pages where the system has them: faulting in small ones costs more than the copy."""
    pages = mmap.mmap(-1, max(1, size), flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)[:size]
