"""What a stranger with the state folder could still read of a chat."""

import zlib
from array import array
from contextlib import suppress

SECRET = "my locker opens with walrus tangerine 7391 obsidian"
ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def files_with(state, *needles):
    """Of every file, packed or not. A needle is a text or a list of tokens."""
    sought = [n.encode() if isinstance(n, str) else array("i", n).tobytes() for n in needles]
    found = []
    for path in state.rglob("*"):
        with suppress(IsADirectoryError, FileNotFoundError):
            data = path.read_bytes()
            with suppress(zlib.error):
                data += zlib.decompressobj(ZLIB_OR_GZIP).decompress(data)
            found += [str(path.relative_to(state))] * any(needle in data for needle in sought)
    return sorted(found)


def traces_of_secret(engine):
    """Its tokens at the edges depend on what is around it."""
    return "walrus", engine.tokenize(SECRET).ids[2:-2]


def traces_on(http, model):
    tokens = http.post("/tokenize", json={"content": SECRET, "model": model}).json()["tokens"]
    return "walrus", tokens[2:-2]
