"""Quantised stand-ins at the sizes that people run, written in seconds.

    python -m bench.standins OUT_DIR qwen3-4b-Q4_K qwen3.5-0.8b-Q8_0

Each name is a model and a ggml type. The weights are random, so a file serves to measure speed and
size, and says nothing about quality. qwen3-moe has 12 of Qwen3-30B-A3B's 48 layers.
"""

import argparse
import ctypes
import math
import re
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from keepwarm.engine.hardware.libraries import library_folder

small = import_module("tests.standins")  # by name, as mypy would refuse its untyped code

SHAPES = {name: shape for name, shape in small.SHAPES.items() if not shape.script} | {
    "qwen3-1.7b": small.Shape("qwen3", "Qwen-Qwen3-0.6B", 28, 2048, 6144, 16, 8, 128),
    "qwen3-4b": small.Shape("qwen3", "Qwen-Qwen3-0.6B", 36, 2560, 9728, 32, 8, 128),
    "qwen3-8b": small.Shape("qwen3", "Qwen-Qwen3-0.6B", 36, 4096, 12288, 32, 8, 128),
    "qwen3-moe": small.Shape("qwen3moe", "Qwen-Qwen3-0.6B", 12, 2048, 768, 32, 4, 128),
}
EXPERTS, ACTIVE_EXPERTS = 128, 8
STOCK = 4096  # blocks that are really quantised; a matrix is a random pick of them
WORD = re.compile("[Ġ▁][a-z]{3,}")
FAINT = 0.3  # the scale of other tokens' embeddings, so that replies are words and never end


@dataclass
class Matrix:
    """Drawn only as it is written, so that a model need not fit in memory."""

    shape: tuple[int, ...]
    type: Type
    deviation: float
    faint_rows: NDArray[np.bool_] | None = None

    def __post_init__(self) -> None:
        if self.shape[-1] % gguf.GGML_QUANT_SIZES[self.type][0]:  # rows must be whole blocks
            self.type = Type.Q8_0 if self.type == Type.Q6_K else Type.Q5_0

    @property
    def nbytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.type))

    def draw(self, rng: np.random.Generator) -> NDArray[np.uint8]:
        blocks = np.vstack([stock(self.type, self.deviation * scale) for scale in (1, FAINT)])
        picks = rng.integers(STOCK, size=self.nbytes // blocks.shape[1])
        if self.faint_rows is not None:
            picks.reshape(len(self.faint_rows), -1)[self.faint_rows] += STOCK
        return np.asarray(blocks.take(picks, axis=0))


Tensors = dict[str, Matrix | NDArray[np.float32]]


@cache
def stock(kind: Type, deviation: float) -> NDArray[np.uint8]:
    width, nbytes = gguf.GGML_QUANT_SIZES[kind]
    weights = np.random.default_rng(0).normal(0, deviation, (STOCK, width)).astype(np.float32)
    blocks = np.empty((STOCK, nbytes), np.uint8)
    importance = np.ones(width, np.float32)  # the smallest types abort without one
    extent = map(ctypes.c_int64, (0, STOCK, width))
    ggml = ctypes.CDLL(str(library_folder() / "libggml-base.so"))
    ggml.ggml_quantize_chunk(int(kind), weights.ctypes, blocks.ctypes, *extent, importance.ctypes)
    return blocks


@cache
def layer(shape: Any, recurrent: bool, kind: Type) -> Tensors:
    """A layer of the tests' stand-ins, with a `Matrix` in place of each F16 tensor."""
    # Qwen3's layer is Qwen3.5's attention layer, without the gate and with one norm renamed.
    qwen3 = shape.architecture in ("qwen3", "qwen3moe")
    like = replace(shape, architecture="qwen35") if qwen3 else shape
    rng, tensors = np.random.default_rng(0), Tensors()
    for name, values in small.layer_tensors(like, 0 if recurrent else 3, rng).items():
        if values.dtype == np.float16:
            values = Matrix(values.shape, kind, values.shape[-1] ** -0.5)
        if shape.architecture == "qwen3moe" and name.startswith("ffn_"):
            name = name.replace(".", "_exps.")
            values.shape = (EXPERTS, *values.shape)
        tensors[name.replace("post_attention", "ffn") if qwen3 else name] = values
    if shape.architecture == "qwen3moe":
        router = rng.normal(0, shape.width**-0.5, (EXPERTS, shape.width))
        tensors["ffn_gate_inp.weight"] = router.astype(np.float32)
    return tensors


def model_tensors(shape: Any, kind: Type, tokens: list[str]) -> Tensors:
    others = np.array([not WORD.fullmatch(token) for token in tokens])
    deviation = small.EMBEDDING_NORM / math.sqrt(shape.width)
    tensors: Tensors = {
        # Most published files keep the output head in Q6_K, and here it is tied to this.
        "token_embd.weight": Matrix((len(tokens), shape.width), Type.Q6_K, deviation, others),
        "output_norm.weight": np.full(shape.width, 3 / small.EMBEDDING_NORM, np.float32),
    }
    for number in range(shape.layers):
        recurrent = bool(shape.state_heads and (number + 1) % 4)
        tensors |= {f"blk.{number}.{k}": v for k, v in layer(shape, recurrent, kind).items()}
    return tensors


def write(model: str, kind: Type, folder: Path) -> Path:
    shape, path = SHAPES[model], folder / f"{model}-{kind.name}.gguf"
    out = gguf.GGUFWriter(path, shape.architecture)
    out.add_name(f"{model} stand-in")
    small.add_sizes(out, shape)
    del out.kv_data[0][gguf.Keys.General.FILE_TYPE]  # it says F16
    if shape.architecture == "qwen3moe":
        out.add_expert_count(EXPERTS)
        out.add_expert_used_count(ACTIVE_EXPERTS)
        out.add_expert_feed_forward_length(shape.ffn)
    tensors = model_tensors(shape, kind, small.add_vocabulary(out, shape))
    for name, tensor in tensors.items():
        stored_as = tensor.type if isinstance(tensor, Matrix) else Type.F32
        out.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.nbytes, stored_as)

    folder.mkdir(parents=True, exist_ok=True)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for tensor in tensors.values():
        out.write_tensor_data(tensor.draw(rng) if isinstance(tensor, Matrix) else tensor)
    out.close()
    return path


def model_and_type(name: str) -> tuple[str, Type]:
    model, _, kind = name.rpartition("-")
    if model not in SHAPES or kind not in Type.__members__:
        raise argparse.ArgumentTypeError(
            f"{name} is not MODEL-TYPE, with a type such as Q4_K and one of {', '.join(SHAPES)}"
        )
    return model, Type[kind]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", type=model_and_type, metavar="MODEL-TYPE")
    options = parser.parse_args()
    for model, kind in options.names:
        print(write(model, kind, options.folder))


if __name__ == "__main__":
    main()
