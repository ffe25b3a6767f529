"""The engine's settings. Each field's flag, variable and TOML key are derived from it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NewType, TypeVar

from keepwarm.engine.types.request import About, Reuse, Sampling

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Bytes = NewType("Bytes", int)
Seconds = NewType("Seconds", float)
KvType = Literal["f16", "q8_0", "q4_0"]
Priority = Literal["low", "medium", "high"]
Layer = TypeVar("Layer", bound="DataclassInstance")

NO_PROJECTOR = "none"


def split_scale(adapter: str) -> tuple[str, str]:
    """FILE:SCALE as FILE and :SCALE, which may be empty."""
    scale = re.search(r":[-+]?(\d{1,9}\.?\d*|\.\d+)([eE][-+]?\d\d?)?$", adapter)
    return (adapter[: scale.start()], scale[0]) if scale else (adapter, "")


def xdg_folder(variable: str, fallback: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / fallback) / "keepwarm"


def overlay(base: Layer, top: Layer) -> Layer:
    """`base`, with every field that `top` sets."""
    chosen = {f.name: value for f in fields(top) if (value := getattr(top, f.name)) is not None}
    if "sampling" in chosen:
        chosen["sampling"] = overlay(vars(base)["sampling"], chosen["sampling"])
    return replace(base, **chosen)


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """How one model runs. None leaves the choice to keepwarm."""

    context: Annotated[int | None, About("tokens that all running chats share", 64)] = None
    backend: Annotated[str | None, About("cpu, or a GPU backend such as cuda or vulkan")] = None
    prefill_backend: Annotated[str | None, About("a second backend, for prefill only")] = None
    rpc: Annotated[Sequence[str] | None, About("host:port of an RPC server to put layers on")] = (
        None
    )
    gpu_layers: Annotated[int | None, About("layers to put on the GPU", 0)] = None
    threads: Annotated[int | None, About("CPU threads", 1)] = None
    batch: Annotated[int | None, About("most tokens in one step", 32)] = None
    parallel: Annotated[int | None, About("requests that run at once", 1)] = None
    flash_attention: Annotated[bool | None, About("use flash attention")] = None
    kv_type: Annotated[KvType | None, About("type of the KV cache")] = None
    system: Annotated[str | None, About("a system prompt for chats that have none")] = None
    thinking: Annotated[bool | None, About("let the model reason before it answers")] = None
    thinking_budget: Annotated[int | None, About("most tokens of reasoning", 0)] = None
    template: Annotated[Path | None, About("a Jinja chat template to use instead")] = None
    tokenizer: Annotated[Path | None, About("a .pte model's tokenizer.json")] = None
    truncate: Annotated[
        bool | None, About("drop the oldest turns of an overlong chat; cut a text to embed")
    ] = None
    reuse: Annotated[
        Reuse | None, About("auto tells a chat of changes; loose also keeps dropped text; or exact")
    ] = None
    drop_billing_header: Annotated[
        bool | None, About("leave out a system prompt's x-anthropic-billing-header line")
    ] = None
    drafts: Annotated[bool | None, About("guess ahead from the chat or a grammar")] = None
    draft_model: Annotated[
        str | None, About("a smaller model to guess ahead with, or mtp for the model's own head")
    ] = None
    projector: Annotated[
        str | None, About("the file for images and audio, if not the one beside the model; or none")
    ] = None
    image_size: Annotated[
        int | None, About("pixels to which an image's longer side is reduced", 64)
    ] = None
    adapters: Annotated[Sequence[str] | None, About("a LoRA adapter, as FILE or FILE:SCALE")] = None
    vulkan_device_address: Annotated[bool | None, About("let Vulkan use device addresses")] = None
    vulkan_submit_mflops: Annotated[
        int | None, About("most work in one Vulkan submission, in millions of operations", 1)
    ] = None
    vulkan_priority: Annotated[Priority | None, About("priority of Vulkan's compute queue")] = None
    vulkan_split_rows: Annotated[int | None, About("most rows in one Vulkan matmul", 1)] = None
    sampling: Sampling = Sampling()
    aliases: Annotated[Sequence[str], About("other names for the model")] = ()


def named_backend(settings: ModelSettings) -> str | None:
    """The backend that the user asked for. Naming RPC servers implies `rpc`."""
    return (settings.backend or "").lower() or ("rpc" if settings.rpc else None)


@dataclass(frozen=True, kw_only=True)
class Settings:
    models: Annotated[Sequence[Path], About("folders to find models in")] = field(
        default_factory=lambda: (xdg_folder("XDG_DATA_HOME", ".local/share") / "models",)
    )
    other_stores: Annotated[
        bool, About("also use the models of Ollama, LM Studio, llama.cpp and Hugging Face")
    ] = True
    state: Annotated[Path, About("folder for sessions")] = field(
        default_factory=lambda: xdg_folder("XDG_STATE_HOME", ".local/state")
    )
    max_disk: Annotated[Bytes | None, About("cap on the state folder", 0)] = None
    expire_after: Annotated[Seconds | None, About("delete sessions unused for this long", 1)] = None
    shared_store: Annotated[
        str | None, About("a folder or s3://BUCKET/PREFIX for sessions that machines share")
    ] = None
    max_shared: Annotated[Bytes, About("cap on the shared store", 0)] = Bytes(100 * 10**9)
    max_memory: Annotated[Bytes | None, About("cap on the memory of loaded models", 1)] = None
    max_gpu_memory: Annotated[Bytes | None, About("cap on their memory on GPUs", 1)] = None
    unload_after: Annotated[Seconds, About("unload a model idle for this long; 0 never", 0)] = (
        Seconds(1800)
    )
    max_queue: Annotated[int, About("unfinished requests a model takes", 1)] = 128
    defaults: ModelSettings = ModelSettings()
    model: Mapping[str, ModelSettings] = field(default_factory=dict)  # by model id

    @property
    def aliases(self) -> dict[str, str]:
        return {alias: name for name, own in self.model.items() for alias in own.aliases}

    def for_model(self, model_id: str) -> ModelSettings:
        return overlay(self.defaults, self.model.get(model_id, ModelSettings()))
