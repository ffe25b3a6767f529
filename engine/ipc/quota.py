"""What a writer of sessions asks of the storage manager, and what it tells it."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

# Why a turn was not saved.
NO_ROOM = "the disk cap (max_disk) leaves no room"
DISK_FULL = "the disk is full"
DELETED = "its session has been deleted"


@dataclass(frozen=True)
class Turn:
    """How a request's turn is filed in the shared store."""

    number: int  # of the request
    key: str
    opening: int = 0  # the tokens of its system prompt, which other sessions may have too


@dataclass(frozen=True)
class Tag:
    """The session that a request belongs to."""

    id: str
    label: str
    turn: Turn | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Hold:
    """A session is using the path through `segment`, up to `position`."""

    session: str
    segment: str
    position: int


@dataclass(frozen=True)
class Claim:
    """Room for one file, which continues the path at `parent` and `position`."""

    name: str
    session: Tag
    parent: str
    position: int
    size: int
    least: int  # refuse, and evict nothing, unless this much can be had
    disk_full: bool = False  # evict `size` bytes even if the cap has room
    lasting: Sequence[int] = ()  # the checkpoints on its path at which other chats may branch off


@dataclass(frozen=True)
class Granted:
    """The answer to the claim of this name. A grant lasts until `Published`."""

    claim: str
    size: int
    refusal: str | None = None  # why it is less than was claimed


@dataclass(frozen=True)
class Published:
    claim: str
    name: str | None = None  # None: nothing was written
    size: int = 0


@dataclass(frozen=True)
class Damaged:
    """The file is missing, or failed a check. The manager looks for itself before it deletes."""

    name: str


@dataclass(frozen=True)
class Adopted:
    """The tokens that this segment follows were lost, and `parent` now holds them again."""

    segment: str
    parent: str


@dataclass(frozen=True)
class Used:
    """A client's request has ended."""

    session: Tag
    reused: bool
    anchor: int | None = None  # where its system prompt ends
    tip: Hold | None = None  # where its stored tokens end, if it ran to its end


@dataclass(frozen=True)
class Holding:
    """What a worker has in memory. Running requests' paths are not evicted."""

    paths: Sequence[Hold] = ()
    running: Sequence[str] = ()  # sessions
    idle: Sequence[str] = ()


@dataclass(frozen=True)
class Encoded:
    """A file for the media folder."""

    session: Tag
    key: str
    data: bytes


@dataclass(frozen=True)
class Transcribed:
    """A file for the transcripts folder."""

    session: Tag
    name: str
    data: bytes
    replaces: str


@dataclass(frozen=True)
class Cleared:
    """The worker has heard of a deletion, so its claims are those of later requests again."""


@dataclass(frozen=True)
class Look:
    """For a request's chat in the shared store. It is answered with `Found`."""

    number: int  # of the request
    session: str
    keys: Sequence[str]  # of its turn, and of the one before


@dataclass(frozen=True)
class Fetch:
    """Rows from the shared store into the state folder. It is answered with `Arrived`."""

    number: int
    session: Tag
    home: str  # as it was found
    pieces: Sequence[str]  # likewise; with none, the tokens are a system prompt
    tokens: bytes
    parent: str  # the segment in which the rows that are here end
    start: int  # and where
    resumable: int  # A checkpoint is of use only after this.
    row_size: int
    needs_checkpoint: bool


@dataclass(frozen=True)
class Unwanted:
    """The rest of a fetch."""

    number: int


Question = Look | Fetch | Unwanted
Notice = Published | Damaged | Adopted | Used | Holding | Encoded | Transcribed | Cleared | Question


class Quota(Protocol):
    """Neither method waits. Claims and notices are handled in the order in which they are made."""

    def reserve(self, claim: Claim) -> Future[Granted]: ...

    def tell(self, notice: Notice) -> None: ...
