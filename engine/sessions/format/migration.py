"""Give format 1's segments the prefix hash in their names. No file's content changes."""

import os
from contextlib import suppress
from pathlib import Path

import xxhash

from keepwarm.engine.sessions.format import disk, names
from keepwarm.engine.sessions.format.container import DamagedError
from keepwarm.engine.sessions.format.names import FINGERPRINT, ROOT, Segment

OLD_NAMES_DASHES = 5


def migrate(sessions: Path) -> None:
    """A segment that keeps its old name still resumes, and the next start tries again."""
    with suppress(OSError):
        for folder in sessions.iterdir():
            if FINGERPRINT.fullmatch(folder.name):
                listing = os.listdir(folder)  # noqa: PTH208
                if any(name.count("-") == OLD_NAMES_DASHES for name in listing):
                    add_prefixes(folder, listing)


def add_prefixes(folder: Path, listing: list[str]) -> None:
    entries = (entry for entry in map(names.parse, listing) if isinstance(entry, Segment))
    children: dict[str, list[Segment]] = {}
    for segment in entries:
        children.setdefault(segment.parent, []).append(segment)
    pending = [(root, xxhash.xxh3_64()) for root in children.pop(ROOT, []) if not root.start]
    while pending:
        segment, before = pending.pop()
        with suppress(DamagedError, *disk.UNREADABLE):
            if not segment.prefix:
                old, segment = segment, segment._replace(prefix=before.hexdigest())
                (folder / old.name).rename(folder / segment.name)
            if followers := children.pop(segment.id, []):
                with disk.open_segment(folder, segment) as file:
                    tokens = file.tokens()
                for child in followers:
                    if 0 < (shared := child.start - segment.start) <= len(tokens):
                        (prefix := before.copy()).update(names.pack_tokens(tokens[:shared]))
                        pending.append((child, prefix))
