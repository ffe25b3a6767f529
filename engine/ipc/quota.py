"""What a worker's store asks of, and tells, the ledger that owns the state folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Tag:
    """The session that a request belongs to."""

    id: str
    label: str


@dataclass(frozen=True)
class Claim:
    """Room for one file that hangs on `parent` at `position`. `Published` ends the claim."""

    session: Tag
    parent: str
    position: int
    size: int
    least: int  # less than this is of no use
    disk_full: bool = False  # evict as much even if the cap has room


@dataclass(frozen=True)
class Published:
    name: str | None  # None: nothing was written


@dataclass(frozen=True)
class Damaged:
    name: str


@dataclass(frozen=True)
class Used:
    session: str
    reused: bool


@dataclass(frozen=True)
class Holding:
    """The last segments of the sequences in memory."""

    running: Sequence[str]
    idle: Sequence[str]


@dataclass(frozen=True)
class Dated:
    """The time that the template saw for the session's chat with this first reply."""

    session: str
    reply: str
    time: int


@dataclass(frozen=True)
class Anchored:
    """The session's instructions end at this checkpoint, which new chats need: never thin it."""

    session: str
    position: int


Notice = Published | Damaged | Used | Holding | Dated | Anchored


class Quota(Protocol):
    def reserve(self, claim: Claim) -> int:
        """The bytes granted: 0, or from `least` to `size`."""

    def tell(self, notice: Notice) -> None: ...
