"""Convert a Hugging Face checkpoint to GGUF, a tensor at a time and without torch."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray

from keepwarm.engine.models.convert.architectures import (
    Bert,
    BertRanker,
    Llama,
    Tensors,
    Transformer,
)
from keepwarm.engine.models.convert.checkpoint import (
    MALFORMED,
    UnsupportedError,
    read_json,
    read_tensors,
    to_float32,
)
from keepwarm.engine.models.convert.idefics import Idefics
from keepwarm.engine.types.errors import ModelError

FILE_TYPES = {
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
    "F32": gguf.LlamaFileType.ALL_F32,
}
ARCHITECTURES: dict[str, type[Transformer]] = {
    "llama": Llama,
    "bert": Bert,
    "idefics3": Idefics,
    "smolvlm": Idefics,
}
# llama.cpp adds or convolves these as they are.
ALWAYS_F32 = ("position_embd.weight", "token_types.weight", "patch_embd.weight")
ROWS_AT_ONCE = 1024


class Conversion:
    """Made from a checkpoint's JSON files alone, so it refuses before the weights are needed."""

    def __init__(
        self,
        name: str,
        folder: Path,
        quantization: str | None = None,
        model: Transformer | None = None,
    ) -> None:
        self.name = name
        with self.explaining():
            self.model = model or architecture_of(read_json(folder / "config.json"), folder)
            self.quantization = (quantization or self.model.default_quantization).upper()
            if self.quantization not in FILE_TYPES:
                known = ", ".join(FILE_TYPES)
                raise UnsupportedError(f"safetensors convert to {known}, not to {quantization}")
            self.out = gguf.GGUFWriter(None, gguf.MODEL_ARCH_NAMES[self.model.family])
            self.out.add_name(name.rpartition("/")[2])
            self.out.add_file_type(FILE_TYPES[self.quantization])
            self.out.add_quantization_version(gguf.GGML_QUANT_VERSION)
            self.model.describe(self.out)
            encoder = self.model.projector()
        self.projector = Conversion(name, folder, self.quantization, encoder) if encoder else None

    def tensors(self, weights: Sequence[Path]) -> Tensors:
        """As they are stored, under llama.cpp's names."""
        return self.model.rename({name: t for file in weights for name, t in read_tensors(file)})

    def write(self, weights: Sequence[Path], target: Path) -> None:
        with self.explaining(), closing(self.out):
            tensors = self.tensors(weights)
            types = {name: self.tensor_type(name, values) for name, values in tensors.items()}
            for name, values in tensors.items():
                size = int(np.prod(gguf.quant_shape_to_byte_shape(values.shape, types[name])))
                self.out.add_tensor_info(name, values.shape, np.dtype("f4"), size, types[name])
            self.out.write_header_to_file(target)
            self.out.write_kv_data_to_file()
            self.out.write_ti_data_to_file()
            for name, values in tensors.items():
                self.out.write_tensor_data(encode(self.model.arrange(name, values), types[name]))

    def tensor_type(self, name: str, values: NDArray[np.generic]) -> TensorType:
        if values.ndim == 1 or name.endswith(ALWAYS_F32):
            return TensorType.F32
        wanted = TensorType[self.quantization]
        block, _ = gguf.GGML_QUANT_SIZES[wanted]
        return TensorType.F16 if values.shape[-1] % block else wanted

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise self.refusal(str(error)) from None
        except MALFORMED as error:
            raise self.refusal(f"its files are not as expected ({error!r})") from error

    def refusal(self, cause: str) -> ModelError:
        return ModelError(f"Cannot import {self.name}: {cause}. Look for a GGUF build of it.")


def architecture_of(config: dict[str, Any], folder: Path) -> Transformer:
    if (kind := config["model_type"]) not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise UnsupportedError(f"it is a {kind!r} model, and only {known} are converted")
    ranks = "BertForSequenceClassification" in (config.get("architectures") or ())
    return (BertRanker if ranks else ARCHITECTURES[kind])(config, folder)


def encode(values: NDArray[np.generic], kind: TensorType) -> NDArray[np.generic]:
    starts = range(0, len(values), ROWS_AT_ONCE)
    blocks = (to_float32(values[start : start + ROWS_AT_ONCE]) for start in starts)
    return np.concatenate([gguf.quantize(block, kind) for block in blocks])
