"""A tiny Hugging Face checkpoint, as file names and their bytes."""

import json

import numpy as np

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "max_position_embeddings": 128,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "vocab_size": 6,
}
BYTE_LEVEL = {
    "added_tokens": [{"id": 3, "content": "<|end|>", "special": True}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
SHAPES = {
    "model.embed_tokens.weight": (6, 32),
    "model.norm.weight": (32,),
    "model.layers.0.self_attn.k_proj.weight": (16, 32),
    "model.layers.0.mlp.down_proj.weight": (32, 40),
}


def llama_checkpoint(*, shards=1, tokenizer=BYTE_LEVEL, shapes=SHAPES, **config):
    """Each row of a tensor is filled with its own index."""
    files = {"config.json": CONFIG | config, "tokenizer.json": tokenizer}
    files = {name: json.dumps(content).encode() for name, content in files.items()}
    tensors = [(name, np.indices(shape, np.float32)[0]) for name, shape in shapes.items()]
    for index in range(shards):
        suffix = f"-{index + 1:05}-of-{shards:05}" if shards > 1 else ""
        files[f"model{suffix}.safetensors"] = safetensors(tensors[index::shards])
    return files


def safetensors(tensors):
    entries, data = {"__metadata__": {}}, b""
    for name, values in tensors:
        bits = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        span = [len(data), len(data) + len(bits)]
        entries[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        data += bits
    header = json.dumps(entries).encode()
    return len(header).to_bytes(8, "little") + header + data
