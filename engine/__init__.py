"""Local models that never read the same conversation twice. This is the whole public surface.

with Engine("model.gguf") as engine:
    reply = engine.generate(Request(messages=[Message("user", "Hello!")]))
"""

from typing import TYPE_CHECKING

from keepwarm.engine.supervisor.cancellation import Cancellation
from keepwarm.engine.supervisor.stream import Stream, gather
from keepwarm.engine.types.errors import (
    BusyError,
    ContextLengthError,
    EngineError,
    InsufficientMemoryError,
    InvalidRequestError,
    ModelError,
    NotFoundError,
    StateError,
    StateLockedError,
    WorkerError,
)
from keepwarm.engine.types.events import (
    ContentDelta,
    Delta,
    Embeddings,
    Event,
    Finished,
    Logprob,
    Progress,
    Ranking,
    ReasoningDelta,
    Reply,
    Started,
    Statistics,
    Tokens,
    ToolCallDelta,
)
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.request import Media, Message, Request, Sampling, Tool, ToolCall
from keepwarm.engine.types.settings import ModelSettings, Settings
from keepwarm.engine.types.status import DiskUsage, ModelStatus, Saved, Session

if TYPE_CHECKING:
    from keepwarm.engine.engine import Engine
else:

    def __getattr__(name: str) -> object:
        # Workers import this package on their way to a first token, and need none of its owner.
        if name != "Engine":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from keepwarm.engine.engine import Engine

        return Engine


__all__ = [
    "BusyError",
    "Cancellation",
    "ContentDelta",
    "ContextLengthError",
    "Delta",
    "DiskUsage",
    "Embeddings",
    "Engine",
    "EngineError",
    "Event",
    "Finished",
    "InsufficientMemoryError",
    "InvalidRequestError",
    "Logprob",
    "Media",
    "Message",
    "ModelError",
    "ModelInfo",
    "ModelSettings",
    "ModelStatus",
    "NotFoundError",
    "Progress",
    "Ranking",
    "ReasoningDelta",
    "Reply",
    "Request",
    "Sampling",
    "Saved",
    "Session",
    "Settings",
    "Started",
    "StateError",
    "StateLockedError",
    "Statistics",
    "Stream",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "WorkerError",
    "gather",
]
