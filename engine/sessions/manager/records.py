"""The server's stored responses. They outlive their session's eviction, but not its deletion.

A record is gzip, whose checksum makes a damaged one a missing one. Its first line is its *marks*:
the names by which a deletion finds it. Those are its session and its model, and those of every
record that it has text from.
"""

import gzip
import json
import re
import threading
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from weakref import WeakSet

import xxhash

from keepwarm.engine.sessions.format.names import ID
from keepwarm.engine.sessions.manager.capped_folder import CappedFolder, Manager
from keepwarm.engine.state.chats import first_words
from keepwarm.engine.types.errors import StateError

FOLDER, SHARE_OF_CAP = "records", 1 / 4
LARGEST, BLOCK = 1 << 30, 1 << 20  # bytes of a record when it is unpacked, and of one read
GZIP = b"\x1f\x8b"
DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError, ValueError)
EVERYTHING, UNKNOWN = "everything", "unknown"  # marks of every record, and of a damaged one


@dataclass(eq=False)
class Chain:
    """Of a request that will store a record: the marks of those it has read, and of deletions."""

    marks: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)


class Lineage(NamedTuple):
    """Of a record."""

    own: str  # its session
    sessions: set[str]  # all that it has text from
    stored_at: float


def earlier_sessions(lineages: Collection[Lineage], doomed: set[str], pinned: set[str]) -> set[str]:
    """Those that their chats went through, as before a change of instructions or of model.

    One stays if it is pinned or another chat goes on from it, in a third session or in itself.
    """
    own = [each for each in lineages if not doomed.isdisjoint(each.sessions)]
    others = [each for each in lineages if doomed.isdisjoint(each.sessions)]
    chat = {session for each in own for session in each.sessions}
    left_at = min((each.stored_at for each in own), default=0)
    kept = pinned | {e.own for e in others if e.stored_at > left_at or e.own not in chat}
    while more := {s for each in others if each.own in kept for s in each.sessions} - kept:
        kept |= more
    return chat - doomed - kept


class Records:
    def __init__(self, storage: Manager, state: Path) -> None:
        self._storage, self.folder = storage, CappedFolder(storage, state / FOLDER, SHARE_OF_CAP)
        self._chains: WeakSet[Chain] = WeakSet()
        self._lock = threading.Lock()  # of the chains; a request never waits for the disk to begin
        self._marks: dict[Path, list[str]] = {}

    def chain(self) -> Chain:
        """Begin one before the request reads a record, or reaches the model."""
        with self._lock:
            self._chains.add(chain := Chain())
        return chain

    def put(
        self, key: str, data: bytes, session: str = "", model: str = "", chain: Chain | None = None
    ) -> None:
        chain = chain or Chain()
        marks = [session, *{model_mark(model), *chain.marks} - {session}]
        packed = gzip.compress(b"\n".join([json.dumps(marks).encode(), data]), 1)
        with self._storage.transaction():
            if not chain.deleted.isdisjoint([EVERYTHING, *marks]):
                raise StateError("Its chat has been deleted.")
            if not self.folder.put(name_of(key), packed):
                raise StateError("The disk cap leaves no room to store this. Raise max_disk.")

    def get(self, key: str, chain: Chain | None = None) -> bytes | None:
        try:
            with (self.folder.path / name_of(key)).open("rb") as file:
                marks, data = read(file)
        except (OSError, *DAMAGE):
            return None
        if chain:
            chain.marks.update(filter(None, marks))
        return data

    def delete(self, key: str) -> bool:
        name = name_of(key)
        return self.folder.remove(lambda path: path.name == name)

    def delete_marked(self, marks: Iterable[str]) -> set[str]:
        """With those that are chained from them. Gives their sessions."""
        doomed, sessions = {*marks, UNKNOWN}, set[str]()
        with suppress(OSError):  # most of the reading is done before the lock is taken
            self._read_marks()
        with self._storage.transaction():
            left = dict(self._read_marks())
            while found := [path for path, own in left.items() if not doomed.isdisjoint(own)]:
                sessions |= {left.pop(path)[0] for path in found} - {"", UNKNOWN}
                doomed |= {*sessions, *(path.name for path in found)}
            self.folder.remove(lambda path: path.name in doomed)
            self._tell_chains(doomed)
        return sessions

    def lineages(self) -> dict[str, Lineage]:
        """By name. In format 1 a record names only its parent, which is older, so comes first."""
        found: dict[str, Lineage] = {}
        for path, marks in self._read_marks().items():
            sessions = {mark for mark in marks if re.fullmatch(ID, mark)}
            sessions = sessions.union(*(found[mark].sessions for mark in marks if mark in found))
            with suppress(FileNotFoundError):
                found[path.name] = Lineage(marks[0], sessions, path.stat().st_mtime)
        return found

    def clear(self) -> None:
        with self._storage.transaction():
            self.folder.remove(lambda _: True)
            self._tell_chains({EVERYTHING})

    def expire(self, age: float, sessions: set[str]) -> None:
        """A chain that has gone on in another session is still in use, so it stays."""
        marks = self._read_marks() if sessions else {}
        self.folder.remove(lambda path: path in marks and marks[path][0] in sessions)
        self.folder.expire(age)

    def models(self) -> set[str]:
        return models_in(mark for marks in self._read_marks().values() for mark in marks)

    def _tell_chains(self, deleted: set[str]) -> None:
        with self._lock:
            for chain in self._chains:
                chain.deleted |= deleted

    def _read_marks(self) -> dict[Path, list[str]]:
        known = self._marks
        self._marks = {path: known.get(path) or marks_of(path) for path in self.folder.paths()}
        return self._marks


def name_of(key: str) -> str:
    return xxhash.xxh3_128_hexdigest(key.encode(errors="replace"))


def model_mark(model: str) -> str:
    return f"model {model}"


def models_in(marks: Iterable[str]) -> set[str]:
    prefix = model_mark("")
    return {mark.removeprefix(prefix) for mark in marks if mark.startswith(prefix)}


def label_mark(label: str) -> str:
    return f"label {first_words(label)}"


def marks_of(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            return read(file, most=0)[0]
    except (FileNotFoundError, *DAMAGE):
        return [UNKNOWN]


def read(file: BinaryIO, most: int = LARGEST) -> tuple[list[str], bytes]:
    """Its marks, of which the first is its own session, and up to that much of its data."""
    is_gzip = file.read(len(GZIP)) == GZIP
    file.seek(0)
    if not is_gzip:
        data = (unpacker := zlib.decompressobj()).decompress(file.read(), LARGEST)
        return marks_in_format_1(json.loads(data) if unpacker.eof else None), data
    with gzip.open(file) as unpacked:
        marks = json.loads(unpacked.readline(LARGEST))
        data = b"".join(islice(iter(partial(unpacked.read, BLOCK), b""), most // BLOCK))
        return marks, data


def marks_in_format_1(record: Any) -> list[str]:
    """It is zlib, and has no line of marks. The file's name of its parent stands for that one's."""
    match record:
        case {"input": list(items), "response": {"model": str(model)}}:
            response = record["response"]
            cache, parent = response.get("cache", {}), response.get("previous_response_id")
            marks = [cache.get("session") or "", model_mark(model)]
            if "session" not in cache:  # the oldest do not name it, so its label has to do
                labels = [response.get("prompt_cache_key"), first_question(items)]
                marks += map(label_mark, filter(None, labels))
            return [*marks, name_of(parent)] if parent else marks
    raise ValueError("it is not a stored response")


def first_question(items: list[dict[str, Any]]) -> str:
    content = next((item["content"] for item in items if item.get("role") == "user"), "")
    return content if isinstance(content, str) else " ".join(p.get("text") or "" for p in content)
