"""All that decides the bytes of a llama.cpp model's KV. Stored KV is used only under the same.

Adapters and the projector are not here: they decide a prompt's tokens (see `inputs.py`).
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import xxhash

# Raise it when a new pin of llama.cpp changes what a graph computes. Stored KV is then recomputed.
GRAPH_REVISION = 0


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    weights: str  # the digest of the files as they were loaded, which has their RoPE settings
    kv_type: str
    row_size: int
    rotation: str
    long_rope: bool  # the context's size has chosen the long RoPE factors
    state_version: int | None  # llama.cpp's, where there are checkpoints
    placement: Sequence[object] = ()  # where checkpoints hold all the KV, as a backend lays it out
    graph_revision: int = GRAPH_REVISION

    def digest(self) -> str:
        """The revision counts only when set, so that earlier releases' folders keep their names."""
        facts = [self.weights, self.kv_type, self.row_size, self.rotation, self.long_rope]
        facts += [self.state_version, *self.placement]
        facts += [{"graph": self.graph_revision}] if self.graph_revision else []
        return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
