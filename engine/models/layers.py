"""The sizes of a model's layers, from its metadata. A value of the wrong type counts as absent."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

MAX_LAYERS = 512  # as in llama.cpp
# Unless their header says otherwise, these have three recurrent layers to each one of attention.
MOSTLY_RECURRENT = ("qwen35", "qwen35moe", "qwen3next")
# Likewise, these have one layer of full attention in so many, and a sliding window in the rest.
WINDOW_PERIODS = {
    "gemma2": 2,
    "gpt-oss": 2,
    "cohere2": 4,
    "exaone4": 4,
    "olmo2": 4,
    "gemma3n": 5,
    "gemma3": 6,
    "plamo3": 8,
}


class Layers:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        architecture = metadata.get("general.architecture")
        usable = isinstance(architecture, str) and architecture.isprintable()
        self.metadata = metadata
        self.architecture = str(architecture) if usable else ""
        self.count = min(self.number("block_count"), MAX_LAYERS)
        self.width = self.number("embedding_length")
        self.loops = self.number("num_loops") or 1  # each pass through the layers has its own KV

    def number(self, key: str, default: int = 0) -> int:
        return whole_number(self.metadata.get(f"{self.architecture}.{key}"), default)

    def each(self, key: str, default: int = 0) -> list[int]:
        """A value for each layer, whether the header has one for all of them or a list."""
        values = self.metadata.get(f"{self.architecture}.{key}")
        if not isinstance(values, list) or len(values) != self.count:
            values = [values] * self.count
        return [whole_number(value, default) for value in values]

    def kv_heads(self) -> list[int]:
        """For each layer. A recurrent layer has none."""
        heads = max(self.each("attention.head_count"), default=0)
        usual_interval = 4 if self.architecture in MOSTLY_RECURRENT else 1
        interval = self.number("full_attention_interval") or usual_interval
        recurrent = self.each("attention.recurrent_layers")
        if not any(recurrent):
            recurrent = [(layer + 1) % interval for layer in range(self.count)]
        kv_heads = self.each("attention.head_count_kv", heads)
        return [0 if skipped else count for count, skipped in zip(kv_heads, recurrent, strict=True)]

    def sliding(self) -> list[bool]:
        """For each layer. Where the pattern is not known, none counts as sliding."""
        key = "attention.sliding_window_pattern"
        if isinstance(self.metadata.get(f"{self.architecture}.{key}"), list):
            return [bool(slides) for slides in self.each(key)]
        period = self.number(key) or WINDOW_PERIODS.get(self.architecture, 1)
        has_window = self.number("attention.sliding_window") > 0
        return [has_window and (layer + 1) % period > 0 for layer in range(self.count)]

    def activations(self, is_gated: bool) -> int:
        """As llama.cpp's buffers come out."""
        widest = max(self.each("feed_forward_length"), default=0)
        is_plain = "bert" in self.architecture and not is_gated
        return 2 * (widest + self.width) if is_plain else 3 * widest + 5 * self.width

    def kv_per_token(self) -> int:
        return self.loops * sum(self.kv_sizes())

    def windowed_kv_per_token(self) -> int:
        return self.loops * sum(compress(self.kv_sizes(), self.sliding()))

    def kv_sizes(self) -> list[int]:
        """For each layer that has a cache of its own."""
        head = self.width // max([1, *self.each("attention.head_count")])
        key = self.number("attention.key_length", head)
        value = self.number("attention.value_length", head)
        if self.number("attention.key_length_mla"):
            value = 0  # latent attention reads its values out of the keys
        windowed = self.number("attention.key_length_swa", key)
        windowed += self.number("attention.value_length_swa", value)
        layers = zip(self.kv_heads(), self.sliding(), strict=True)
        sizes = [heads * (windowed if slides else key + value) for heads, slides in layers]
        return sizes[: self.count - self.number("attention.shared_kv_layers")]

    def state_per_sequence(self) -> int:
        inner, state = self.number("ssm.inner_size"), self.number("ssm.state_size")
        channels = inner + 2 * self.number("ssm.group_count") * state
        mamba = inner * state + channels * max(0, self.number("ssm.conv_kernel") - 1)
        others = self.width * (self.number("wkv.head_size") + self.number("shortconv.l_cache"))
        # Where no layer is only recurrent, as in Falcon-H1, every layer is both.
        return (mamba + others) * (self.kv_heads().count(0) or self.count)


def whole_number(value: object, default: int) -> int:
    return int(value) if isinstance(value, int) and value >= 0 else default
