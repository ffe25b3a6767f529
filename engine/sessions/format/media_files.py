"""What has been worked out from images and audio. Losing one of these costs only time.

A file is named `KEY.SESSION`: any chat finds it by its key, and it is deleted with the session that
made it. It is stored with zlib, for the checksum.
"""

import zlib
from pathlib import Path

FOLDER = "media"


def name_of(key: str, session: str) -> str:
    return f"{key}.{session}"


def session_of(path: Path) -> str:
    return path.suffix[1:]


def pack(data: bytes) -> bytes:
    return zlib.compress(data, 0)  # embeddings hardly shrink


def read(folder: Path, key: str) -> bytes | None:
    try:
        paths = [path for path in folder.glob(name_of(key, "*")) if path.stem == key]
        return zlib.decompress(paths[0].read_bytes()) if paths else None
    except (OSError, zlib.error):
        return None
