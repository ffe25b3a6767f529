"""A loaded model's approximate head, and when a step may use it."""

import os
from collections.abc import Sequence

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models import head_file
from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import bridge, llama, pointer_to
from keepwarm.engine.runtimes.protocol import BatchEntry


class ApproximateHead:
    def __init__(
        self, model: Model, load: Load, facts: head_file.Facts, arrays: memoryview
    ) -> None:
        self._depth, self._arrays = facts.depth, arrays
        row = head_file.FLOAT * llama.llama_model_n_embd_out(model.handle)
        starts = (0, row, row + head_file.DIRECTIONS * row)
        self.handle: int = bridge.kw_head_new(
            model.handle,
            *(pointer_to(arrays[start:]) for start in starts),
            facts.shortlist,
            os.open(load.files[facts.shard], os.O_RDONLY),
            facts.offset,
        )

    def use_if_enough(self, entries: Sequence[BatchEntry]) -> None:
        """The whole step uses the exact head if any reply needs more logits than were checked."""
        enough = all(0 < entry.shortlist <= self._depth for entry in entries if entry.outputs)
        bridge.kw_use_head(self.handle if enough else None)


def open_head(model: Model, load: Load, weights_digest: str) -> ApproximateHead | None:
    path = head_file.path_of(load.heads, weights_digest)
    if not os.access(path, os.R_OK):
        return None
    bridge.kw_release_exact_head(model.handle)  # first, so that the two are never both in memory
    if stored := head_file.read(path):
        return ApproximateHead(model, load, *stored)
    return None
