"""What each architecture puts in the header, and how llama.cpp wants its tensors."""

import re
from pathlib import Path
from typing import Any, ClassVar

import gguf
import numpy as np
from numpy.typing import NDArray

from keepwarm.engine.models.convert.checkpoint import UnsupportedError, read_json
from keepwarm.engine.models.convert.vocabulary import add_vocabulary

Tensors = dict[str, NDArray[np.generic]]

SAMPLING_ADVICE = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}
POOLING = {
    "mean": gguf.PoolingType.MEAN,
    "mean_tokens": gguf.PoolingType.MEAN,
    "cls": gguf.PoolingType.CLS,
    "cls_token": gguf.PoolingType.CLS,
    "lasttoken": gguf.PoolingType.LAST,
}


def add_sampling_advice(out: gguf.GGUFWriter, folder: Path) -> None:
    if (path := folder / "generation_config.json").exists():
        advice = read_json(path)
        for name, key in SAMPLING_ADVICE.items():
            if name == "top_k" and advice.get(name) is not None:
                out.add_int32(key, int(advice[name]))
            elif advice.get(name) is not None:
                out.add_float32(key, float(advice[name]))


class Transformer:
    family: ClassVar[gguf.MODEL_ARCH]
    default_quantization: ClassVar[str]
    assumed: ClassVar[dict[str, str]]  # what llama.cpp's graph takes for granted
    unused: ClassVar[re.Pattern[str]]  # tensors that it does not read

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        self.config = config
        self.folder = folder
        for key, value in self.assumed.items():
            if config.get(key, value) != value:
                raise UnsupportedError(f"its {key} is {config[key]!r}, not {value!r}")
        if config.get("quantization_config"):
            raise UnsupportedError("its weights are already quantised for another runtime")

    def projector(self) -> "Transformer | None":
        return None

    def describe(self, out: gguf.GGUFWriter) -> None:
        out.add_block_count(self.count("num_hidden_layers", most=1024))
        out.add_context_length(self.count("max_position_embeddings"))
        out.add_embedding_length(self.count("hidden_size"))
        out.add_feed_forward_length(self.count("intermediate_size"))
        out.add_head_count(self.count("num_attention_heads"))
        out.add_vocab_size(size := self.count("vocab_size", most=1 << 22))
        add_vocabulary(out, self.folder, size)

    def count(self, key: str, default: int | None = None, most: int = 1 << 30) -> int:
        value = self.config.get(key) or default
        if not isinstance(value, int) or not 0 < value <= most:
            raise UnsupportedError(f"its {key} is {value!r}, not a number from 1 to {most}")
        return value

    def rename(self, stored: Tensors) -> Tensors:
        names = gguf.get_tensor_name_map(self.family, self.config["num_hidden_layers"])
        tensors = {}
        for name, values in stored.items():
            if self.unused.search(name):
                continue
            renamed = names.get_name(self.usual_name(name), (".weight", ".bias"))
            if renamed is None:
                raise UnsupportedError(f"llama.cpp has no place for its tensor {name!r}")
            tensors[renamed] = values
        return tensors

    def usual_name(self, name: str) -> str:
        return name.removeprefix("bert.")

    def arrange(self, name: str, values: NDArray[np.generic]) -> NDArray[np.generic]:
        return values


class Llama(Transformer):
    family = gguf.MODEL_ARCH.LLAMA
    default_quantization = "Q8_0"
    assumed: ClassVar = {"hidden_act": "silu"}
    unused = re.compile(r"rotary_emb\.inv_freq$")

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        super().__init__(config, folder)
        self.heads = self.count("num_attention_heads")
        self.kv_heads = self.count("num_key_value_heads", self.heads)
        self.head_size = self.count("head_dim", self.count("hidden_size") // self.heads, most=4096)
        self.rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        self.rope_base = float(self.rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        self.rope_type = self.rope.get("rope_type") or self.rope.get("type") or "default"
        if self.rope_type not in ("default", "linear", "llama3"):
            raise UnsupportedError(f"it scales RoPE by {self.rope_type!r}")

    def describe(self, out: gguf.GGUFWriter) -> None:
        super().describe(out)
        out.add_head_count_kv(self.kv_heads)
        out.add_key_length(self.head_size)
        out.add_value_length(self.head_size)
        out.add_layer_norm_rms_eps(float(self.config["rms_norm_eps"]))
        out.add_rope_dimension_count(self.head_size)
        out.add_rope_freq_base(self.rope_base)
        if self.rope_type == "linear":
            out.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            out.add_rope_scaling_factor(float(self.rope["factor"]))
        add_sampling_advice(out, self.folder)

    def rename(self, stored: Tensors) -> Tensors:
        tensors = super().rename(stored)
        if self.rope_type == "llama3":
            tensors["rope_freqs.weight"] = self.frequency_divisors()
        return tensors

    def frequencies(self) -> NDArray[np.float64]:
        """RoPE's, in radians a token."""
        if self.rope_type == "llama3":
            return self.unscaled_frequencies() / self.frequency_divisors()
        factor = float(self.rope["factor"]) if self.rope_type == "linear" else 1
        return self.unscaled_frequencies() / factor

    def unscaled_frequencies(self) -> NDArray[np.float64]:
        return np.asarray(self.rope_base ** -(np.arange(0, self.head_size, 2) / self.head_size))

    def frequency_divisors(self) -> NDArray[np.float32]:
        """Llama 3 slows low frequencies by `factor`, keeps high ones, and blends in between."""
        frequencies = self.unscaled_frequencies()
        turns = self.rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        band = self.rope["low_freq_factor"], self.rope["high_freq_factor"]
        return np.asarray(1 / np.interp(turns, band, (1 / self.rope["factor"], 1)), np.float32)

    def arrange(self, name: str, values: NDArray[np.generic]) -> NDArray[np.generic]:
        """RoPE pairs a head's neighbouring rows in llama.cpp, and its halves in transformers."""
        if ".attn_q." not in name and ".attn_k." not in name:
            return values
        halves = np.arange(len(values)).reshape(-1, 2, self.head_size // 2)
        return values[halves.transpose(0, 2, 1).ravel()]


class Bert(Transformer):
    family = gguf.MODEL_ARCH.BERT
    default_quantization = "F16"
    assumed: ClassVar = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
    unused = re.compile(r"^(bert\.)?(pooler\.|cls\.|embeddings\.position_ids)")

    def describe(self, out: gguf.GGUFWriter) -> None:
        super().describe(out)
        out.add_layer_norm_eps(float(self.config["layer_norm_eps"]))
        out.add_token_type_count(self.count("type_vocab_size"))
        out.add_causal_attention(False)
        out.add_pooling_type(self.pooling())

    def pooling(self) -> gguf.PoolingType:
        """How sentence-transformers makes one vector of the tokens' vectors."""
        modules = read_json(self.folder / "modules.json")
        steps = {module["type"].rpartition(".")[2] for module in modules}
        if extra := steps - {"Transformer", "Pooling", "Normalize"}:
            raise UnsupportedError(f"its vectors pass through a {min(extra)!r} module")
        settings = read_json(self.folder / "1_Pooling/config.json")
        prefix = "pooling_mode_"
        flagged = [key[len(prefix) :] for key in settings if prefix in key and settings[key]]
        mode = settings.get("pooling_mode") or "+".join(flagged)
        if mode not in POOLING:
            raise UnsupportedError(f"it pools by {mode!r}")
        return POOLING[mode]


class BertRanker(Bert):
    """A cross-encoder: its pooler and classifier make a score of the first token's vector."""

    unused = re.compile(r"pooler\.|^classifier\.|position_ids")
    head: ClassVar = {"bert.pooler.dense": "cls", "classifier": "cls.output"}

    def pooling(self) -> gguf.PoolingType:
        if (labels := len(self.config.get("id2label", "01"))) != 1:
            raise UnsupportedError(f"it sorts texts into {labels} classes, and gives no score")
        return gguf.PoolingType.RANK

    def rename(self, stored: Tensors) -> Tensors:
        return super().rename(stored) | {
            f"{name}.{part}": stored[f"{given}.{part}"]
            for given, name in self.head.items()
            for part in ("weight", "bias")
        }
