import json

import gguf
import pytest
import xxhash

from keepwarm.engine.models.convert import Conversion
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.header import read_header
from keepwarm.engine.models.tensor_types import TENSOR_TYPES
from keepwarm.engine.types.errors import ModelError
from tests.engine.models.checkpoints import BYTE_LEVEL, SHAPES, llama_checkpoint
from tests.real_models import minilm, smollm2

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
SENTENCEPIECE = {
    "added_tokens": [{"id": 0, "content": "<s>", "special": True}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend"}, {"type": "Replace"}]},
    "model": {
        "type": "BPE",
        "byte_fallback": True,
        "vocab": {"<s>": 0, "<0x0A>": 1, "a": 2, "aaa": 3, "aa": 4},
        "merges": [["a", "a"], ["aa", "a"], ["a", "aa"]],
    },
}


def convert(folder, files, quantization=None):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    target = folder / "out.gguf"
    Conversion("org/tiny", folder, quantization).write([folder / "model.safetensors"], target)
    return target


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def contents_digest(path):
    """Of every tensor and of the vocabulary, whatever their order in the file."""
    header, content = read_header(path, whole=True), memoryview(path.read_bytes())
    keys = ("tokens", "token_type", "merges", "bos_token_id", "eos_token_id")
    digest = xxhash.xxh64(
        json.dumps([header.metadata.get(f"tokenizer.ggml.{k}") for k in keys]).encode()
    )
    for name, tensor in sorted(header.tensors.items()):
        digest.update(f"{name} {tensor.shape} {tensor.type}".encode())
        size = TENSOR_TYPES[tensor.type].size(tensor.elements)
        digest.update(content[header.size + tensor.offset :][:size])
    return digest.hexdigest()


# The digests are of what llama.cpp's convert_hf_to_gguf.py makes of the same checkpoints.
@pytest.mark.parametrize(
    ("model", "kind", "digest"),
    [(smollm2, "chat", "a23c2d1c65bee50a"), (minilm, "embedding", "9cdeb39869b5802d")],
)
def test_real_models_equal_those_of_llama_cpps_converter(model, kind, digest):
    assert describe((model(),)).kind == kind
    assert contents_digest(model()) == digest


def test_only_matrices_of_whole_blocks_are_quantised(tmp_path):
    tensors = tensors_of(convert(tmp_path, llama_checkpoint()))
    assert {name: tensor.tensor_type.name for name, tensor in tensors.items()} == {
        "token_embd.weight": "Q8_0",
        "output_norm.weight": "F32",
        "blk.0.attn_k.weight": "Q8_0",
        "blk.0.ffn_down.weight": "F16",
    }


def test_rope_is_laid_out_and_scaled_for_llama_cpp(tmp_path):
    tensors = tensors_of(convert(tmp_path, llama_checkpoint(rope_parameters=LLAMA3_ROPE), "F32"))
    rows = tensors["blk.0.attn_k.weight"].data[:, 0]
    assert rows.tolist() == [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]
    assert tensors["rope_freqs.weight"].data.tolist() == pytest.approx([1, 2.339, 8, 8], rel=1e-3)


def test_sentencepiece_scores_follow_the_order_of_the_merges(tmp_path):
    path = convert(tmp_path, llama_checkpoint(tokenizer=SENTENCEPIECE))
    metadata = read_header(path, whole=True).metadata
    assert metadata["tokenizer.ggml.token_type"] == [3, 6, 1, 1, 1, 5]
    assert metadata["tokenizer.ggml.scores"][2:5] == [-3, -1, 0]
    assert metadata["tokenizer.ggml.add_space_prefix"] is True


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ({"rope_scaling": {"type": "dynamic"}}, "RoPE by 'dynamic'"),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"vocab_size": 10**12}, "vocab_size"),
        ({"vocab_size": 2}, "not as expected"),
        ({"num_hidden_layers": "many"}, "num_hidden_layers"),
        ({"tokenizer": BYTE_LEVEL | {"pre_tokenizer": {"type": "Whitespace"}}}, "splits text"),
        ({"tokenizer": []}, "not as expected"),
        ({"shapes": SHAPES | {"model.extra.weight": (2,)}}, "no place for its tensor"),
    ],
)
def test_what_would_convert_wrongly_is_refused(tmp_path, changes, cause):
    with pytest.raises(ModelError, match=f"Cannot import org/tiny: .*{cause}"):
        convert(tmp_path, llama_checkpoint(**changes))


@pytest.mark.parametrize(("kept", "cause"), [(-1, "lies outside"), (20, "not a safetensors")])
def test_weights_that_are_cut_short_are_refused(tmp_path, kept, cause):
    files = llama_checkpoint()
    files["model.safetensors"] = files["model.safetensors"][:kept]
    with pytest.raises(ModelError, match=cause):
        convert(tmp_path, files)


def test_other_quantizations_are_refused_with_the_choices(tmp_path):
    with pytest.raises(ModelError, match="Q8_0, F16, F32, not to Q4_K_M"):
        convert(tmp_path, llama_checkpoint(), "Q4_K_M")
