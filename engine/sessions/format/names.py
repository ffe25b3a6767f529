"""A stored file's name says where it hangs in the tree, so one listing gives the tree's shape."""

import re
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import xxhash

ROOT = "0" * 16  # the parent of a segment that starts at position 0
SESSION_SUFFIX = ".json"

ID, NUMBER = "([0-9a-f]{16})", "(0|[1-9][0-9]{0,8})"
SEGMENT_NAME = re.compile(rf"{ID}-{ID}-{NUMBER}-{NUMBER}-{NUMBER}-{ID}\.seg")
CHECKPOINT_NAME = re.compile(rf"{ID}-{NUMBER}\.ckpt")


class Segment(NamedTuple):
    """A run of tokens and their KV rows. It follows `start` tokens of its parent's path."""

    id: str
    parent: str
    start: int
    length: int
    first: int  # token
    session: str

    @classmethod
    def of(cls, parent: str, start: int, tokens: Sequence[int], session: str) -> "Segment":
        # An id never stands for other tokens, so a child can trust any parent of that id.
        content = f"{parent}{start}{session}".encode() + array("i", tokens).tobytes()
        return cls(
            xxhash.xxh3_64_hexdigest(content), parent, start, len(tokens), tokens[0], session
        )

    @property
    def end(self) -> int:
        return self.start + self.length

    @property
    def name(self) -> str:
        return "-".join(map(str, self)) + ".seg"

    @property
    def identity(self) -> str:
        """What its checksums are bound to. It outlasts a change of length or of session."""
        return f"{self.id}-{self.parent}-{self.start}"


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
        own, parent, start, length, first, session = found.groups()
        return Segment(own, parent, int(start), int(length), int(first), session)
    if found := CHECKPOINT_NAME.fullmatch(name):
        return Checkpoint(found[1], int(found[2]))
    return None
