"""Tell from a model's headers what it is, or why it cannot be used."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from stat import S_ISREG
from typing import Any

from keepwarm.engine.models.discover import Shards, format_of
from keepwarm.engine.models.header import MAGIC, Header, HeaderError, Tensor, Unread, read_header
from keepwarm.engine.models.layers import MAX_LAYERS, Layers
from keepwarm.engine.models.naming import model_id
from keepwarm.engine.models.pte.interface import InterfaceError, interface_of
from keepwarm.engine.models.pte.program import read_program
from keepwarm.engine.models.stamps import stamp
from keepwarm.engine.models.tensor_types import MIXES, TENSOR_TYPES
from keepwarm.engine.types.model_info import RUNNABLE, ModelInfo, ModelKind
from keepwarm.engine.types.request import Modality
from keepwarm.engine.types.units import format_size

RANK_POOLING = 4
# llama.cpp reads their embeddings for each layer on demand.
LAZY = ("gemma4", "qwen4exp", "deepseek41")
DRAFT_HEADS = ("dflash", "eagle3", "gemma4-assistant")
CLASSIFIER = ("cls.weight", "cls.output.weight")
ENCODERS: dict[Modality, str] = {"image": "vision", "audio": "audio"}
# Ollama's own engine has its own names for some architectures, keys and tensors, and keeps a
# model's encoders in the model's file.
OLLAMAS_ARCHITECTURES = (
    *("gptoss", "mllama", "qwen25vl", "deepseekocr", "glmocr", "glm4moelite", "nemotron_h_omni"),
    "olmo3",
)
OLLAMAS_KEYS = re.compile(
    r"gemma3\.(mm|rope\.(global|local))\.|qwen(35|3vl)(moe)?\.(vision\.|.*mrope_|.*v_head_reord)"
    r"|mistral3\.rope\.scaling(_beta|\.beta_fast)"
)
OLLAMAS_TENSORS = re.compile(r"(v|a|mm|mtp|model\.vision_tower)\.|dense\.0\.|blk\.\d+\.ssm_dt$")
AGAIN = "Download it again."
IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull`.",
    b"<": f"is a web page, not a model. {AGAIN}",
    b"tjgg": "is in the old GGML format. Look for a GGUF build of the model.",
}


class UnusableError(Exception):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} {cause}".encode(errors="replace").decode())


def describe(files: Shards) -> ModelInfo:
    stamps = [stamp(path) for path in files]
    info = ModelInfo(
        id=model_id(files[0].name),
        files=files,
        kind="invalid",
        size=sum(mark.size for mark in stamps),
        modified=max(mark.modified_ns for mark in stamps) / 1e9,
    )
    if len(files) == 1 and S_ISREG(stamps[0].mode) and format_of(files[0]) == "pte":
        info = replace(info, format="pte")
    try:
        return describe_pte(info) if info.format == "pte" else describe_gguf(info)
    except UnusableError as error:
        return replace(info, problem=str(error))


def describe_pte(info: ModelInfo) -> ModelInfo:
    with reading(path := info.files[0]):
        program = read_program(path)
    require_size(path, info.size, program.size)
    try:
        interface = interface_of(program)
    except InterfaceError as error:
        cause = f"is an ExecuTorch program, but {error}. `keepwarm export` makes one that serves."
        raise UnusableError(path, cause) from None
    return replace(
        info,
        kind="chat",
        architecture=f"pte-{interface.layout}",
        trained_context=interface.context,
        vocabulary=interface.vocabulary,
        backends=program.backends,
        fixed_memory=interface.memory,
    )


def describe_gguf(info: ModelInfo) -> ModelInfo:
    headers = [read_shard(path, len(info.files)) for path in info.files]
    metadata, layers = headers[0].metadata, Layers(headers[0].metadata)
    tensors = {name: tensor for header in headers for name, tensor in header.tensors.items()}
    kind = classify(info.files[0], layers, tensors)
    if kind in RUNNABLE and is_in_ollamas_layout(layers, tensors):
        cause = "is in a layout of Ollama's own, which llama.cpp cannot load."
        raise UnusableError(info.files[0], f"{cause} Look for a GGUF build of the model.")
    lazy = tensors.get("per_layer_token_embd.weight") if layers.architecture in LAZY else None
    tokens = metadata.get("tokenizer.ggml.tokens")
    info = replace(
        info,
        kind=kind,
        architecture=layers.architecture,
        quantization=quantization(metadata, tensors.values()),
        parameters=sum(tensor.elements for tensor in tensors.values()),
        trained_context=layers.number("context_length"),
        layers=layers.count,
        width=layers.width,
        feed_forward=max(layers.each("feed_forward_length"), default=0),
        heads=max(layers.each("attention.head_count"), default=0),
        activations=layers.activations(any("ffn_gate" in name for name in tensors)),
        lazy_size=TENSOR_TYPES[lazy.type].size(lazy.elements) if lazy else 0,
        vocabulary=tokens.length if isinstance(tokens, Unread) else 0,
        has_template="tokenizer.chat_template" in metadata,
        kv_per_token=layers.kv_per_token(),
        window=layers.number("attention.sliding_window"),
        windowed_kv_per_token=layers.windowed_kv_per_token(),
        state_per_sequence=layers.state_per_sequence(),
    )
    return describe_projector(info, layers) if kind == "projector" else info


def describe_projector(info: ModelInfo, layers: Layers) -> ModelInfo:
    """Its width is that of the model that it is for."""
    own = {m: n for m, n in ENCODERS.items() if layers.metadata.get(f"clip.has_{n}_encoder")}

    def most(key: str) -> int:
        return max((layers.number(f"{name}.{key}") for name in own.values()), default=0)

    return replace(
        info,
        modalities=tuple(own),
        layers=most("block_count"),
        width=most("projection_dim"),
        feed_forward=most("feed_forward_length"),
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except HeaderError as error:
        raise UnusableError(path, f"{error}. {AGAIN}") from None
    except OSError as error:
        raise UnusableError(path, f"cannot be read: {error.strerror}.") from None


def read_shard(path: Path, shards: int) -> Header:
    with reading(path):
        check_magic(path, shards)
        header, size = read_header(path), path.stat().st_size
    declared = header.metadata.get("split.count") or 1
    if declared != shards:
        pattern = "NAME-00001-of-0000N.gguf"
        raise UnusableError(path, f"belongs to a model of {declared} files. Name them {pattern}.")
    for tensor in header.tensors.values():
        if tensor.type not in TENSOR_TYPES:
            cause = f"has weights of a type ({tensor.type}) that this version cannot read."
            raise UnusableError(path, f"{cause} Choose another quantisation.")
    ends = [t.offset + TENSOR_TYPES[t.type].size(t.elements) for t in header.tensors.values()]
    if ends:
        require_size(path, size, header.size + max(ends))
    return header


def require_size(path: Path, size: int, expected: int) -> None:
    if size < expected:
        lack = f"{format_size(expected - size)} of its {format_size(expected)}"
        raise UnusableError(path, f"is cut short: it lacks {lack}. {AGAIN}")


def check_magic(path: Path, shards: int) -> None:
    if not path.exists():
        if shards > 1:
            raise UnusableError(path, f"is missing, and the model needs all {shards} of its files.")
        absence = "links to nothing" if path.is_symlink() else "does not exist"
        raise UnusableError(path, f"{absence}. Check the path.")
    if not path.is_file():
        raise UnusableError(path, "is not a file. A folder of models goes after --models.")
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(MAGIC):
        return
    if not start:
        raise UnusableError(path, f"is empty. {AGAIN}")
    if start[8:10] == b'{"':
        raise UnusableError(path, "holds safetensors. `keepwarm pull ORG/REPO` converts those.")
    for opening, cause in IMPOSTORS.items():
        if start.lstrip().startswith(opening):
            raise UnusableError(path, cause)
    raise UnusableError(path, f"is neither a GGUF nor an ExecuTorch file. {AGAIN}")


def classify(path: Path, layers: Layers, names: Collection[str]) -> ModelKind:
    """`names` are its tensors'."""
    architecture, role = layers.architecture, layers.metadata.get("general.type")
    if role == "adapter" or architecture == "controlvector":
        return "adapter"
    if role == "mmproj" or architecture == "clip":
        return "projector"
    is_mtp = any(".nextn." in n for n in names) and not any(n.startswith("blk.0.") for n in names)
    if is_mtp or architecture in DRAFT_HEADS:
        return "draft_head"
    if role == "imatrix":
        raise UnusableError(path, "is an importance matrix for quantising, not a model.")
    if not architecture or "tokenizer.ggml.model" not in layers.metadata:
        raise UnusableError(path, "is a GGUF file, but not of a language model.")
    if not names:
        return "vocabulary"
    if not 0 < (count := layers.number("block_count", 1)) <= MAX_LAYERS:
        raise UnusableError(path, f"is damaged: its header claims {count} layers. {AGAIN}")
    pooling = layers.number("pooling_type")
    is_encoder = any(word in architecture for word in ("bert", "encoder", "embedding"))
    classifies = any(name in names for name in CLASSIFIER)
    if pooling == RANK_POOLING or (is_encoder and classifies and not pooling):
        return "reranker"
    return "embedding" if pooling > 0 or is_encoder else "chat"


def is_in_ollamas_layout(layers: Layers, tensors: Mapping[str, Tensor]) -> bool:
    match layers.architecture:
        case "gemma3" if "tokenizer.ggml.add_padding_token" in layers.metadata:
            return True
        case "gemma4" if layers.metadata["tokenizer.ggml.model"] == "llama":
            return True
        case "gemma3n":
            tables = (tensors.get(f"{kind}token_embd.weight") for kind in ("", "per_layer_"))
            if len({table.shape[1:] for table in tables if table}) > 1:
                return True
        case "lfm2" if "output_norm.weight" in tensors and "token_embd_norm.weight" not in tensors:
            return True
    return (
        layers.architecture in OLLAMAS_ARCHITECTURES
        or any(map(OLLAMAS_KEYS.match, layers.metadata))
        or any(map(OLLAMAS_TENSORS.match, tensors))
    )


def quantization(metadata: Mapping[str, Any], tensors: Iterable[Tensor]) -> str:
    file_type = metadata.get("general.file_type")
    if isinstance(file_type, int) and file_type in MIXES:
        return MIXES[file_type]
    # Counted by matrix, since a small model's embedding can outweigh all of its layers.
    types = Counter(tensor.type for tensor in tensors if len(tensor.shape) > 1)
    return TENSOR_TYPES[types.most_common(1)[0][0]].name if types else ""
