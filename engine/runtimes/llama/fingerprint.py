"""All that decides the bytes of a llama.cpp model's KV. Stored KV is used only under the same."""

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
    adapters: Sequence[tuple[str, float]] = ()  # digests and scales
    projector: str | None = None  # its digest
    graph_revision: int = GRAPH_REVISION

    def digest(self) -> str:
        """Later fields count only when set, so that earlier releases' folders keep their names."""
        facts = [self.weights, self.kv_type, self.row_size, self.rotation, self.long_rope]
        facts += [self.state_version, *self.placement]
        later = {
            "adapters": self.adapters,
            "projector": self.projector,
            "graph": self.graph_revision,
        }
        facts += [{name: value} for name, value in later.items() if value]
        return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
