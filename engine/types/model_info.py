"""What a model's header says about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from keepwarm.engine.types.request import Modality

ModelFormat = Literal["gguf", "pte"]
ModelKind = Literal[
    "chat", "embedding", "reranker", "projector", "adapter", "draft_head", "vocabulary", "invalid"
]
RUNNABLE: tuple[ModelKind, ...] = ("chat", "embedding", "reranker")


@dataclass(frozen=True)
class Recipe:
    """The files that a model of Ollama's has besides its weights, by their layers' names."""

    projector: Path | None = None
    adapter: Path | None = None
    template: Path | None = None
    system: Path | None = None
    params: Path | None = None
    messages: Path | None = None
    license: Path | None = None
    config: Path | None = None


@dataclass(frozen=True)
class ChatFormat:
    template: str = ""  # in Jinja; empty for the file's own
    stops: Sequence[str] = ()
    warnings: Sequence[str] = ()  # for each reply to a chat


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    id: str
    files: tuple[Path, ...]  # its shards, in order
    kind: ModelKind
    size: int
    modified: float
    format: ModelFormat = "gguf"
    architecture: str = ""
    quantization: str = ""
    parameters: int = 0
    trained_context: int = 0
    layers: int = 0
    width: int = 0  # of a token's embedding
    feed_forward: int = 0  # the widest layer's
    vocabulary: int = 0
    kv_per_token: int = 0  # elements of keys and values, over all layers
    window: int = 0  # tokens that a sliding-window layer sees
    windowed_kv_per_token: int = 0  # those layers' part of kv_per_token
    state_per_sequence: int = 0  # elements of recurrent state, over all layers
    backends: tuple[str, ...] = ()  # the ExecuTorch delegates that a .pte needs
    fixed_memory: int = 0  # bytes of KV cache and scratch in a .pte, fixed at export
    modalities: tuple[Modality, ...] = ()  # that a projector takes
    heads: int = 0  # of attention
    activations: int = 0  # floats that a layer holds at once for each token of a step
    lazy_size: int = 0  # bytes of its weights that are read only as they are needed
    owner: str = ""  # the other program whose store it is in
    has_template: bool = False  # a chat template, in the file
    recipe: Recipe = field(default_factory=Recipe)
    short_name: str = field(default="", compare=False)  # that it was pulled as, like qwen3:4b
    copies: tuple[str, ...] = field(default=(), compare=False)  # the names that `cp` gave it
    problem: str | None = None  # why an invalid file cannot be used
