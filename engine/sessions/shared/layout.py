"""The keys of a shared store, and its one file of its own: a turn's manifest. No I/O.

Names say who owns an object, so deleting and evicting need listings and never an object's content.
"""

import hashlib
import json
import re
import zlib
from array import array
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from keepwarm.engine.sessions.format.container import TOKEN_SIZE
from keepwarm.engine.sessions.format.metadata import SessionMetadata
from keepwarm.engine.sessions.format.names import ID, NUMBER

VERSION = "v1"
SESSIONS, ROWS, DELETED = "sessions", "rows", "deleted"
TURNS, OPENINGS, RECORDS = "turns", "openings", "records"  # the kinds of `Item`
PINNED, MARK = "pinned", "mark"
EVERYTHING = "all"
LARGEST_TEXT = 256 << 20  # bytes of a manifest or a record

DIGEST, STAMP, MODEL = "([0-9a-f]{32})", "([0-9]{1,15})", "(model[0-9a-f]{16})"
KIND, REST = f"({TURNS}|{OPENINGS}|{RECORDS})", "([0-9a-z-]+)"
HOME = rf"{SESSIONS}/{ID}/{MODEL}-{STAMP}/"
ITEM = re.compile(rf"{HOME}{KIND}/{DIGEST}\.{REST}")
POINTER = re.compile(rf"{KIND}/{DIGEST}/{ID}-{MODEL}-{STAMP}\.{REST}")
PIECE = re.compile(rf"({HOME}{ROWS}/|{ROWS}/{DIGEST}/){NUMBER}-{NUMBER}-{DIGEST}")
TOMBSTONE = re.compile(rf"{DELETED}/{STAMP}-({ID}|{DIGEST}|{MODEL}|{EVERYTHING})")
SIDE_FILE = re.compile(rf"[\w-]{{1,230}}\.{ID}", re.ASCII)


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def subject_of(model: str) -> str:
    return f"model{digest(model.encode(errors='replace'))[:16]}"


def tombstone(stamp: int, subject: str) -> str:
    return f"{DELETED}/{stamp:015}-{subject}"


class Home(NamedTuple):
    """A session's folder. The same chat can come again after its deletion, and gets another."""

    session: str
    model: str  # as the subject of a deletion
    epoch: int  # the stamp of the session's last deletion that its writer knew of

    @classmethod
    def of(cls, key: str) -> "Home | None":
        found = re.match(HOME, key)
        return cls(found[1], found[2], int(found[3])) if found else None

    @property
    def folder(self) -> str:
        return f"{SESSIONS}/{self.session}/{self.model}-{self.epoch}/"


class Item(NamedTuple):
    """An object in a home. An empty pointer leads to it from its key alone."""

    home: Home
    kind: str
    key: str
    rest: str = MARK  # A mark is empty. It says that the session uses an opening, or fed a record.

    @classmethod
    def of(cls, key: str) -> "Item | None":
        """From its path or its pointer."""
        if found := ITEM.fullmatch(key):
            session, model, epoch, kind, own, rest = found.groups()
        elif found := POINTER.fullmatch(key):
            kind, own, session, model, epoch, rest = found.groups()
        else:
            return None
        return cls(Home(session, model, int(epoch)), kind, own, rest)

    @property
    def path(self) -> str:
        return f"{self.home.folder}{self.kind}/{self.key}.{self.rest}"

    @property
    def pointer(self) -> str:
        return f"{self.kind}/{self.key}/{'-'.join(map(str, self.home))}.{self.rest}"

    def seal(self, data: bytes) -> str:
        """What `rest` ends in, so that sound bytes under another key fail too."""
        return digest(self.key.encode(), data)


class Piece(NamedTuple):
    """The rows [start, end), named by all the tokens up to there. With no rows, a checkpoint."""

    start: int
    end: int
    digest: str
    folder: str

    @classmethod
    def of(cls, key: str) -> "Piece | None":
        if not (found := PIECE.fullmatch(key)):
            return None
        start, end, own = found.groups()[-3:]
        return cls(int(start), int(end), own, found[1]) if int(start) <= int(end) else None

    @property
    def name(self) -> str:
        """Its checksums are bound to this."""
        return f"{self.start}-{self.end}-{self.digest}"

    @property
    def key(self) -> str:
        return self.folder + self.name

    @property
    def is_checkpoint(self) -> bool:
        return self.start == self.end


class Chat:
    """A path's tokens under one fingerprint, which name its pieces."""

    def __init__(self, fingerprint: str, packed: bytes) -> None:
        self.packed, self.length = packed, len(packed) // TOKEN_SIZE
        self._empty = hashlib.sha256(fingerprint.encode())
        self._hash, self._hashed = self._empty.copy(), 0

    def tokens(self, start: int, end: int) -> list[int]:
        return array("i", self.packed[start * TOKEN_SIZE : end * TOKEN_SIZE]).tolist()

    def digest(self, end: int) -> str:
        """Of the tokens before that position. Quickest for rising positions."""
        if end < self._hashed:
            self._hash, self._hashed = self._empty.copy(), 0
        self._hash.update(self.packed[self._hashed * TOKEN_SIZE : end * TOKEN_SIZE])
        self._hashed = end
        return self._hash.hexdigest()[:32]

    def pieces(self, keys: Iterable[str]) -> list[Piece]:
        """Those that lie on it, in order."""
        by_end = sorted(filter(None, map(Piece.of, keys)), key=lambda piece: piece.end)
        return sorted(p for p in by_end if p.end <= self.length and p.digest == self.digest(p.end))


def cover(pieces: list[Piece], start: int, end: int) -> Iterator[tuple[int, int, Piece | None]]:
    """The positions [start, end) in ranges, each with the piece that holds it, if one does."""
    for piece in pieces:
        if not piece.is_checkpoint and piece.start < end and start < min(piece.end, end):
            if start < piece.start:
                yield start, piece.start, None
            yield max(start, piece.start), min(piece.end, end), piece
            start = piece.end
    if start < end:
        yield start, end, None


@dataclass(frozen=True)
class Manifest:
    """All that another machine needs to go on from a turn."""

    tokens: bytes
    pieces: list[str]
    metadata: SessionMetadata
    transcripts: dict[str, bytes]  # by name, as they are in the state folder

    def encode(self) -> bytes:
        fields = {
            "tokens": b64encode(self.tokens).decode(),
            "pieces": self.pieces,
            "note": self.metadata.to_json(),
            "transcripts": {name: b64encode(d).decode() for name, d in self.transcripts.items()},
        }
        return zlib.compress(json.dumps(fields).encode(), 1)

    @classmethod
    def decode(cls, data: bytes, session: str) -> "Manifest":
        """Raises ValueError for anything that `encode` would not give."""
        try:
            fields = json.loads(zlib.decompressobj().decompress(data, LARGEST_TEXT))
            tokens, pieces = b64decode(fields["tokens"]), list(map(str, fields["pieces"]))
            transcripts = {name: b64decode(text) for name, text in fields["transcripts"].items()}
            metadata = SessionMetadata.from_json(fields["note"])
        except (zlib.error, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError("it is not a manifest") from error
        if not all((named := SIDE_FILE.fullmatch(n)) and named[1] == session for n in transcripts):
            raise ValueError("it has a file that is not its session's")
        if not all(0 <= token < 10**9 for token in array("i", tokens)):
            raise ValueError("it has a token that no model has")
        return cls(tokens, pieces, metadata, transcripts)
