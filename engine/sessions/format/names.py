"""A stored file's name gives its place in the tree, so one listing gives the tree's shape.

A segment's name also has the hash of the tokens before it. Every chat hangs on the segment with the
template's opening. If that is lost, the hash still finds the later ones.
"""

import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import xxhash

ROOT = "0" * 16  # the parent of a segment that starts at position 0
SESSION_SUFFIX = ".json"
FINGERPRINT = re.compile("[0-9a-f]{32}")

LEDGER = "shared.json"  # in a state folder that has had a shared store
ID, NUMBER = "([0-9a-f]{16})", "(0|[1-9][0-9]{0,8})"
SEGMENT_NAME = re.compile(rf"{ID}-{ID}-{NUMBER}-{NUMBER}-{NUMBER}-{ID}(?:-{ID})?(?:-{ID})?\.seg")
CHECKPOINT_NAME = re.compile(rf"{ID}-{NUMBER}\.ckpt")


def pack_tokens(tokens: Sequence[int]) -> bytes:
    return array("i", tokens).tobytes()


def prefix_hash(tokens: Sequence[int]) -> str:
    return xxhash.xxh3_64_hexdigest(pack_tokens(tokens))


def prefix_hashes(tokens: Sequence[int], starts: Iterable[int]) -> Iterator[str]:
    """Of the tokens before each of these rising positions, in one pass."""
    digest, hashed = xxhash.xxh3_64(), 0
    for start in starts:
        digest.update(pack_tokens(tokens[hashed:start]))
        hashed = start
        yield digest.hexdigest()


def new_id() -> str:
    return os.urandom(8).hex()


class Segment(NamedTuple):
    """A run of tokens and their KV rows. It follows `start` tokens of its parent's path.

    Its id never changes. Its length, session and parent may, and the file is then renamed.
    """

    id: str
    parent: str
    start: int
    length: int
    first: int  # token
    session: str
    prefix: str = ""  # the hash of the tokens before it, by which it outlives its parent
    first_parent: str = ""  # if another has adopted it

    @classmethod
    def of(cls, parent: str, tokens: list[int], start: int, end: int, session: str) -> "Segment":
        prefix = prefix_hash(tokens[:start])
        return cls(new_id(), parent, start, end - start, tokens[start], session, prefix)

    @property
    def end(self) -> int:
        return self.start + self.length

    @property
    def name(self) -> str:
        return "-".join(str(field) for field in self if field != "") + ".seg"

    @property
    def identity(self) -> str:
        """What its checksums are bound to, which no renaming changes."""
        return f"{self.id}-{self.first_parent or self.parent}-{self.start}"

    def holds(self, position: int) -> bool:
        """Whether a path can leave it, or a checkpoint lie in it, at this position."""
        return self.start < position <= self.end


class Checkpoint(NamedTuple):
    """The state that rows do not hold, after `position` tokens, the last of them in `segment`."""

    segment: str
    position: int

    @property
    def name(self) -> str:
        return f"{self.identity}.ckpt"

    @property
    def identity(self) -> str:
        return f"{self.segment}-{self.position}"


Entry = Segment | Checkpoint


def parse(name: str) -> Entry | None:
    if found := SEGMENT_NAME.fullmatch(name):
        own, parent, start, length, first, *rest = found.groups("")
        return Segment(own, parent, int(start), int(length), int(first), *rest)
    if found := CHECKPOINT_NAME.fullmatch(name):
        return Checkpoint(found[1], int(found[2]))
    return None
