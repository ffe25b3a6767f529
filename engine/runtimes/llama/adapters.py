"""LoRA adapters. They are loaded with the model, and each step says which of them it uses."""

import ctypes
import json
import os
from collections.abc import Sequence

from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.runtimes.inputs import Scales
from keepwarm.engine.runtimes.llama.native import NativeError, checked, llama
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.status import Adapter


class Adapters:
    def __init__(self, model: int, adapters: Sequence[Adapter]) -> None:
        self._handles = [load(model, adapter) for adapter in adapters]
        self._digests = [weights_digest([adapter.path]) for adapter in adapters]

    def use(self, context: int, scales: Scales) -> None:
        handles = (llama.llama_adapter_lora_p_ctypes * len(scales))(
            *(self._handles[number] for number, _ in scales)
        )
        factors = (ctypes.c_float * len(scales))(*(scale for _, scale in scales))
        llama.llama_set_adapters_lora(context, handles, len(scales), factors)

    def identity(self, scales: Scales) -> str:
        """Empty for the bare model."""
        used = sorted((self._digests[number], scale) for number, scale in scales)
        return json.dumps(used) if used else ""


def load(model: int, adapter: Adapter) -> object:
    try:
        return checked(llama.llama_adapter_lora_init(model, os.fsencode(adapter.path)))
    except NativeError as error:
        raise ModelError(
            f"The adapter {adapter.path.name} does not fit this model: {error}. "
            "Name it in `adapters` only for the model that it was trained on.",
            "model",
        ) from error
