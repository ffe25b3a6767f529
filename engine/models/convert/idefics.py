"""Idefics3 and SmolVLM: a Llama, and a SigLIP encoder that becomes its projector."""

import re
from pathlib import Path
from typing import Any, ClassVar

import gguf

from keepwarm.engine.models.convert.architectures import Llama, Transformer
from keepwarm.engine.models.convert.checkpoint import read_json

# transformers' own, which some checkpoints leave out.
VISION_DEFAULTS = {
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "layer_norm_eps": 1e-6,
}
OF_VISION = re.compile(r"^model\.(vision_model|connector)\.")


class Idefics(Llama):
    unused = re.compile(f"{OF_VISION.pattern}|{Llama.unused.pattern}")

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        super().__init__(config["text_config"], folder)
        self._whole = config

    def usual_name(self, name: str) -> str:
        return name.replace("model.text_model.", "model.")

    def projector(self) -> Transformer:
        return Siglip(self._whole, self.folder)


class Siglip(Transformer):
    family = gguf.MODEL_ARCH.MMPROJ
    assumed: ClassVar = {"hidden_act": "gelu_pytorch_tanh"}
    unused = re.compile(rf"^(?!{OF_VISION.pattern})|position_ids|vision_model\.head\.")

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        super().__init__(VISION_DEFAULTS | config["vision_config"], folder)
        self._whole = config

    def describe(self, out: gguf.GGUFWriter) -> None:
        preprocessor = read_json(self.folder / "preprocessor_config.json")
        out.add_type("mmproj")
        out.add_string("clip.projector_type", "idefics3")
        out.add_bool("clip.has_vision_encoder", True)
        out.add_bool("clip.use_gelu", True)
        sizes = {
            "projection_dim": self._whole["text_config"]["hidden_size"],
            "projector.scale_factor": self._whole.get("scale_factor", 2),
            "preproc_image_size": preprocessor["size"]["longest_edge"],
            "image_size": self.count("image_size"),
            "patch_size": self.count("patch_size"),
            "embedding_length": self.count("hidden_size"),
            "feed_forward_length": self.count("intermediate_size"),
            "block_count": self.count("num_hidden_layers", most=1024),
            "attention.head_count": self.count("num_attention_heads"),
        }
        for key, size in sizes.items():
            out.add_uint32(f"clip.vision.{key}", int(size))
        epsilon = float(self.config["layer_norm_eps"])
        out.add_float32("clip.vision.attention.layer_norm_epsilon", epsilon)
        for key in "image_mean", "image_std":
            out.add_array(f"clip.vision.{key}", list(map(float, preprocessor[key])))
