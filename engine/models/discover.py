"""Find the files that are models, or that pretend to be. Nothing here reads a header."""

import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from keepwarm.engine.models.header import MAGIC
from keepwarm.engine.models.naming import model_id, shard_names
from keepwarm.engine.models.pte.program import is_pte
from keepwarm.engine.models.stamps import Stamp, stamp
from keepwarm.engine.types.model_info import ModelFormat

Shards = tuple[Path, ...]


def discover(
    files: Sequence[Path], folders: Sequence[Path], last: Sequence[Path] = ()
) -> list[Shards]:
    """Each model once: `files` first, then by folder, by depth and by name, then `last`."""
    walked = list(walk(folders))
    found = [(path, stamp(path)) for path in files]
    # Download caches keep a file under its hash, beside a link that has its real name.
    named = {mark.inode for _, mark in found} | {m.inode for p, m in walked if claims_model(p)}
    found += [
        (path, mark)
        for path, mark in walked
        if claims_model(path) or (mark.inode not in named and has_magic(path, mark))
    ]
    found += [(path, stamp(path)) for path in last]
    models: dict[object, Shards] = {}
    for path, _ in found:
        shards = tuple(path.parent / name for name in shard_names(path.name))
        first = stamp(shards[0])
        models.setdefault((model_id(path.name), first.inode) if first.mode else shards, shards)
    return list(models.values())


def walk(folders: Iterable[Path]) -> Iterator[tuple[Path, Stamp]]:
    visited = set()  # links are followed, and they can form a loop
    for folder in folders:
        waiting = deque([(folder, stamp(folder))])
        while waiting:
            path, mark = waiting.popleft()
            if not stat.S_ISDIR(mark.mode):
                if path != folder:
                    yield path, mark
            elif mark.inode not in visited:
                visited.add(mark.inode)
                waiting += ((child, stamp(child)) for child in visible_children(path))


def visible_children(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []


def claims_model(path: Path) -> bool:
    return path.suffix.lower() in (".gguf", ".pte")


@lru_cache(maxsize=16384)
def has_magic(path: Path, mark: Stamp) -> bool:
    return stat.S_ISREG(mark.mode) and bool(format_of(path))  # opening a pipe would block


def format_of(path: Path) -> ModelFormat | None:
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(8)
    except OSError:
        return None
    return "gguf" if start.startswith(MAGIC) else "pte" if is_pte(start) else None
