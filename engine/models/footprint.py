"""How much memory a model takes, estimated from its header before it is loaded."""

from keepwarm.engine.models.tensor_types import TENSOR_TYPES
from keepwarm.engine.types.model_info import ModelInfo

LARGEST_DEFAULT_CONTEXT = 32768
SMALLEST_DEFAULT_CONTEXT = 2048

KV_TYPES = {kind.name.lower(): kind for kind in TENSOR_TYPES.values()}
FLOAT, HALF = 4, 2
BATCH = 512  # tokens that go through the graph at once
CELL_PADDING = 256
PATCHES = 8192  # of an image of about two megapixels
DRAFT_CONTEXT = 1024  # tokens of each sequence that a draft model holds
WORKER = 96 << 20  # the interpreter, the libraries, and the buffers for saving and restoring
GPU_WORKER = 640 << 20  # more, for a GPU's driver and its pinned buffers
GPU_MARGIN = 768 << 20  # left free on each GPU, for its driver and the desktop
TORCH = 192 << 20  # which ExecuTorch's bindings load
VOCABULARY_ENTRY = 400  # a token's text, merges and index, as llama.cpp holds them


def memory_needed(
    info: ModelInfo,
    context: int,
    kv_type: str | None,
    parallel: int,
    batch: int | None = None,
    flash_attention: bool | None = None,
) -> int:
    """In bytes."""
    loaded = info.size - info.lazy_size + WORKER + VOCABULARY_ENTRY * info.vocabulary
    if info.format == "pte":
        return loaded + TORCH + info.fixed_memory
    batch = batch or BATCH if info.kind == "chat" else context  # a text to embed is one step
    # Sliding-window layers hold each sequence's window, and the current step.
    window_cells = min(context, info.window * parallel + batch + CELL_PADDING)
    elements = context * info.kv_per_token - (context - window_cells) * info.windowed_kv_per_token
    kv = KV_TYPES[kv_type or "f16"].size(elements)
    # A sequence's recurrent state is also kept as it was before the last reply, and the last step.
    sequences = parallel * FLOAT * (3 * info.state_per_sequence + 4 * info.vocabulary)
    if "bert" in info.architecture:  # an encoder keeps nothing between steps
        kv = 0
    return loaded + kv + sequences + compute_memory(info, context, batch, flash_attention)


def compute_memory(info: ModelInfo, context: int, batch: int, flash_attention: bool | None) -> int:
    if flash_attention is not False:
        return batch * (FLOAT * info.activations + HALF * context)
    scores = info.heads * context + 7 * info.width  # of every head, for every cell
    return batch * FLOAT * (max(info.activations, scores) + context)


def mtp_memory(info: ModelInfo, context: int) -> int:
    """An MTP head is one more layer, whose keys and values are at most as wide as the model."""
    return HALF * context * info.width + compute_memory(info, context, BATCH, None)


def projector_memory(projector: ModelInfo) -> int:
    """Its weights, and its scratch for a large image."""
    return projector.size + PATCHES * FLOAT * 3 * projector.feed_forward


def default_context(
    info: ModelInfo,
    kv_type: str | None,
    budget: int,
    parallel: int = 1,
    flash_attention: bool | None = None,
) -> int:
    """The trained context up to a cap, halved until it fits. The smallest one may still not fit."""
    if info.format == "pte":  # a shorter one would save nothing
        return info.trained_context
    context = min(info.trained_context or SMALLEST_DEFAULT_CONTEXT, LARGEST_DEFAULT_CONTEXT)
    while (
        context > SMALLEST_DEFAULT_CONTEXT
        and memory_needed(info, context, kv_type, parallel, None, flash_attention) > budget
    ):
        context = max(context // 2, SMALLEST_DEFAULT_CONTEXT)
    return context
