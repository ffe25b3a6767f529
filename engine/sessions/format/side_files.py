"""Files that go with a session without being its KV. Losing one costs only time.

One is named `KEY.SESSION`: any chat finds it by its key, and it is deleted with the session that
made it. It is stored with zlib, for the checksum.
"""

import zlib
from contextlib import suppress
from pathlib import Path

MEDIA = "media"  # embeddings and layouts of images and audio
TRANSCRIPTS = "transcripts"  # what the model was given of each chat


def name_of(key: str, session: str) -> str:
    return f"{key}.{session}"


def session_of(path: Path) -> str:
    return path.suffix[1:]


def is_of(session: str, path: Path) -> bool:
    return session_of(path) == session


def pack(data: bytes, *, compress: bool = False) -> bytes:
    return zlib.compress(data, int(compress))


def read(path: Path) -> bytes | None:
    with suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    return None


def find(folder: Path, key: str) -> bytes | None:
    """Any session's that is sound."""
    with suppress(OSError):
        paths = [path for path in folder.glob(name_of(key, "*")) if path.stem == key]
        return next(filter(None, map(read, paths)), None)
    return None
