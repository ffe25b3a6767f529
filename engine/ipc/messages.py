"""The commands that the supervisor sends to a worker, and the reports that come back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, TypeVar

from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc.quota import Claim, Granted, Notice
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import Embeddings, Event, Ranking, Tokens
from keepwarm.engine.types.model_info import ChatFormat
from keepwarm.engine.types.request import Modality, Request
from keepwarm.engine.types.settings import ModelSettings
from keepwarm.engine.types.status import Adapter, LoadState, RequestStatus

Result = TypeVar("Result", covariant=True)

# Commands.


@dataclass(frozen=True)
class Sizes:
    context: int
    parallel: int
    batch: int | None
    memory: int


@dataclass(frozen=True)
class ProjectorFile:
    path: Path
    modalities: Sequence[Modality]
    layers: int


@dataclass(frozen=True)
class CpuPath:
    """The code that computes on the CPU."""

    library: Path
    kernels: str = "default"  # a value of KEEPWARM_KERNELS

    def __str__(self) -> str:
        return f"{self.library.name} with KEEPWARM_KERNELS={self.kernels}"


@dataclass(frozen=True)
class Load:
    model: str
    files: Sequence[Path]
    embedding: bool
    settings: ModelSettings
    context: int
    decode_threads: Threads
    prefill_threads: Threads
    parallel: int
    sessions: Path
    is_shared: bool = False  # There is a shared store.
    weights_digest: str | None = None  # if it is known already
    weights_stamp: str | None = None  # of the files that had that digest
    prefill_rate: float | None = None  # tokens a second, in earlier runs
    draft_files: Sequence[Path] = ()  # they may be the model's own
    draft_is_head: bool = False  # for multi-token prediction (MTP)
    kernels: str | None = None  # the value of KEEPWARM_KERNELS that tuning chose
    cpu: CpuPath | None = None  # once it has passed its check
    memory: int = 0  # an estimate of all that it takes, in bytes
    companion_memory: int = 0  # of that, its draft model's, projector's and adapters'
    gpu_limit: int | None = None
    smaller: Sequence[Sizes] = ()  # to fall back on in turn, if others have taken the GPU's memory
    projector: ProjectorFile | None = None
    adapters: Sequence[Adapter] = ()
    chat_format: ChatFormat = field(default_factory=ChatFormat)
    ranks: bool = False  # it is the kind of embedding model that scores pairs of texts

    @property
    def all_files(self) -> list[Path]:
        beside = [each.path for each in [self.projector, *self.adapters] if each]
        return [*self.files, *self.draft_files, *beside]


@dataclass(frozen=True)
class Rethread:
    """The cores that the process may use have changed."""

    decode: Threads
    prefill: Threads


class Work(Generic[Result]):
    """What a client wants of a model. It is answered with `Result`s, or with an error."""


@dataclass(frozen=True)
class Generate(Work[Event]):
    request: Request


@dataclass(frozen=True)
class Count(Work[int]):
    request: Request


@dataclass(frozen=True)
class Embed(Work[Embeddings]):
    texts: Sequence[str | Sequence[int]]
    truncate: bool | None = None


@dataclass(frozen=True)
class Rerank(Work[Ranking]):
    query: str
    documents: Sequence[str]
    truncate: bool = True
    raw: bool = False


@dataclass(frozen=True)
class Render(Work[str]):
    request: Request


@dataclass(frozen=True)
class Tokenize(Work[Tokens]):
    text: str | Sequence[int]
    add_special: bool = False
    parse_special: bool = True


@dataclass(frozen=True)
class Ask:
    request_id: int
    work: Work[object]


@dataclass(frozen=True)
class Cancel:
    request_id: int


@dataclass(frozen=True)
class FilesChanged:
    """By name. A segment that was renamed is in both lists."""

    removed: Sequence[str]
    added: Sequence[str]


@dataclass(frozen=True)
class Found:
    """The chat in the shared store that a request most likely continues, if there is one."""

    number: int  # of the request
    home: str = ""
    tokens: bytes = b""
    pieces: Sequence[str] = ()


@dataclass(frozen=True)
class Arrived:
    """So many more of a fetch's tokens are in the state folder."""

    number: int
    tokens: int
    state: Literal["more", "whole", "ended"] = "more"


@dataclass(frozen=True)
class ClearMemory:
    """Forget the conversations in memory, and save nothing more of those that were deleted."""

    deleted: Sequence[str] | None = ()  # sessions; None: all of them


@dataclass(frozen=True)
class Rest:
    """Whether to leave the work that nobody waits for."""

    is_resting: bool


@dataclass(frozen=True)
class Ping:
    """Answered with a `Pong`."""


@dataclass(frozen=True)
class Stop:
    """Save, and exit."""


# The first message is a `Load`, and then any of these.
Command = (
    Ask
    | Cancel
    | Granted
    | FilesChanged
    | Found
    | Arrived
    | ClearMemory
    | Rest
    | Rethread
    | Ping
    | Stop
)

# Reports.


@dataclass(frozen=True)
class Stage:
    state: LoadState
    progress: float


@dataclass(frozen=True)
class Ready:
    backend: str
    fingerprint: str | None = None
    weights_digest: str | None = None
    weights_stamp: str | None = None
    warnings: Sequence[str] = ()
    sizes: Sizes | None = None  # if it has fallen back on these


@dataclass(frozen=True)
class Pong:
    busy_for: float  # seconds since the present step began
    requests: Sequence[tuple[int, RequestStatus]] = ()


@dataclass(frozen=True)
class ReadAhead:
    """It has prefilled tokens that no reply will count."""

    tokens: int


Answer = Event | Embeddings | Ranking | Tokens | int | str | EngineError


@dataclass(frozen=True)
class Answers:
    by_request: Sequence[tuple[int, Answer]]


Report = Stage | Ready | Pong | ReadAhead | Answers | Claim | Notice | EngineError
