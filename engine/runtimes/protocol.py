"""All that the scheduler and the session store know of whatever runs a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from keepwarm.engine.ipc.messages import Tokenize
from keepwarm.engine.runtimes.inputs import PLAIN, Inputs, MediaCache, Scales, Span
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.events import Logprob, Tokens
from keepwarm.engine.types.request import Message, Request


@dataclass(frozen=True)
class KVCacheSpec:
    """How a model's state is stored.

    full attention   rows alone, and a sequence resumes anywhere
    sliding window   the same, but rows must be exported while they are in the window
    recurrent        rows, and a checkpoint where a sequence is to resume
    anything else    empty rows, and checkpoints that hold the whole state
    """

    fingerprint: str  # of all that decides the bytes
    row_size: int
    window: int = 0
    checkpoints: bool = False
    why_unsaved: str | None = None  # if the state cannot be exported at all
    copy_size: int = 2 << 20  # the bytes of rows that are best imported at once
    shares: bool = True  # sequences can have cells in common, if it has rows
    pinned: bool = False  # its buffers are pinned for a GPU


class KVCache(Protocol):
    """Numbered sequences, which share one pool of cells."""

    @property
    def spec(self) -> KVCacheSpec: ...

    def token_bytes(self, token: int) -> bytes:
        """A token's text. Empty for special tokens, and for ids that are no token."""

    def holds_rows(self, sequence: int, start: int) -> bool:
        """Whether its rows from `start` on are all still there, for a window lets old ones go."""

    def truncate(self, sequence: int, length: int) -> None:
        """With checkpoints, only to nothing or to the position of its recurrent state."""

    def share(self, source: int, target: int, length: int) -> None:
        """Give `target` the first cells of `source`, in place of any that it has for those tokens.

        A window's cells and recurrent state are not shared, so there it must have its own.
        """

    def wipe(self) -> None:
        """Empty every sequence, and leave none of their bytes behind."""

    def allocate(self, size: int) -> memoryview:
        """A buffer for rows, of the kind that this cache copies fastest."""

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        """Start the copy. The rows are there after `finish_copies`."""

    def finish_copies(self) -> None:
        """From any thread."""

    def import_rows(
        self, sequence: int, start: int, tokens: list[int], rows: memoryview, length: int
    ) -> None:
        """Append a row for each token to a sequence that is being restored to `length`."""

    def export_checkpoint(self, sequence: int, spare: memoryview | None = None) -> memoryview:
        """`spare` is an earlier result that may be overwritten."""

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        """The sequence must have its first `length` rows, and loses any others."""


class Sampler(Protocol):
    def sample(self, row: int) -> int:
        """Choose a token from the logits of the last step's `row`, and accept it."""

    def forced(self) -> list[int]:
        """Likely tokens for the text that a grammar is about to insist on."""

    def logprob(self, row: int, token: int, alternatives: int) -> Logprob: ...

    def text(self, token: int) -> bytes | None:
        """What the token adds to the reply, or None if it ends the turn."""


class Parsed(NamedTuple):
    reasoning: str = ""
    content: str = ""
    calls: Sequence[Sequence[str]] = ()  # name and arguments


class Parser(Protocol):
    def parse(self, pieces: Sequence[tuple[str, int]], last: bool) -> Parsed | None:
        """Take more text, token by token. Gives the whole reply so far, or None on failure."""


@dataclass(frozen=True)
class Prompt:
    """A request, rendered and checked."""

    tokens: list[int]
    sampler: Sampler
    parser: Parser | None = None
    stops: Sequence[str] = ()  # the template's own
    dropped_messages: int = 0
    # Where later requests are likely to branch off. Negative positions count from the end.
    branch_points: Sequence[int] = ()
    reply_opening: Sequence[int] = ()  # the markup before any reply, from its first special token
    # A reply's empty thinking block, which may stay in stored turns though the template drops it.
    empty_thinking: Sequence[int] = ()
    # What the next prompt will begin with, given the reply.
    next_turn_prefix: Callable[[Message], list[int]] = field(default=lambda _: [])
    # The reply depends on only this many of the highest logits. 0: on all of them.
    shortlist: int = 0
    warnings: Sequence[str] = ()
    spans: Sequence[Span] = ()  # what its virtual tokens stand for, and the next prompt's
    adapters: Scales = ()
    next_cut: int = 0  # the message at which truncation will soon cut the chat


class BatchEntry(NamedTuple):
    """One sequence's part of a step. The last `outputs` tokens get logits.

    A step's entries have the same adapters. One that holds a chunk's rows holds nothing else, and
    has the step to itself.
    """

    sequence: int
    start: int
    tokens: list[int]
    outputs: int
    shortlist: int = 0  # its prompt's
    inputs: Inputs = PLAIN
    embeddings: bytes | None = None  # of the whole chunk


class DraftModel(Protocol):
    """Its guesses decide only how fast a reply comes, so it may know less than the model does."""

    def draft(self, sequences: Mapping[int, list[int]], length: int) -> dict[int, list[int]]:
        """Up to `length` tokens to follow each sequence's, the last of which is not decoded yet."""

    def follow(self, entries: Sequence[BatchEntry]) -> None:
        """The model has just run this step."""

    def wipe(self) -> None: ...


class Sampled(NamedTuple):
    tokens: list[int]
    error: EngineError | None  # which came after them


class Run(Protocol):
    """Steps that each decode, for the same sequences, the tokens that the last one sampled."""

    is_in_flight: bool  # a step has been launched, and not sampled yet

    def advance(self, launches: int, seconds: float) -> tuple[list[Sampled], int]:
        """Sample and launch in turn, for about that long, or until a reply ends.

        Gives each sequence's tokens, and how many steps were launched with them.
        """


class Runner(Protocol):
    slowest_step: float  # seconds; a run gains nothing on slower steps

    def launch(self, entries: Sequence[BatchEntry], samplers: Sequence[Sampler]) -> Run:
        """Each entry has one token."""


class Runtime(Protocol):
    backend: str
    context: int  # cells in the pool
    parallel: int  # sequences
    batch: int  # tokens in a step
    longest_draft: int  # tokens, over all the sequences of a step
    spare_outputs: int  # rows of logits in a step, beyond one for each sequence
    interruptible: bool  # an abort ends a step within a small part of its time
    reads_clock: bool  # its template prints the date

    @property
    def kv_cache(self) -> KVCache: ...

    @property
    def draft_model(self) -> DraftModel | None: ...

    @property
    def runner(self) -> Runner | None: ...

    def prepare(self, request: Request, now: int, cache: MediaCache | None = None) -> Prompt:
        """Called beside a step, from other threads. `now` is the time that the template sees."""

    def count(self, request: Request, now: int) -> int:
        """The length of the prompt, which may be somewhat over the context."""

    def render(self, request: Request, now: int) -> str:
        """The text of a chat's prompt."""

    def tokenize(self, work: Tokenize) -> Tokens: ...

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        """Rows number the tokens of all entries in order. False if aborted: then truncate them."""

    def set_abort(self, abort: bool) -> None:
        """From any thread. It spoils the recurrent state of the step's sequences."""
