"""Small GGUF files that only need to be read, not run."""

import gguf
import numpy as np

SIZES = {
    "block_count": 2,
    "context_length": 4096,
    "embedding_length": 64,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
}


def write_gguf(path, architecture="llama", *, own=(), general=(), tensors=2, **writer_options):
    """`own` keys go under the architecture's name. A value of None leaves a key out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {f"{architecture}.{key}": value for key, value in (SIZES | dict(own)).items()}
    metadata |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": ["a", "b", "c"]}
    out = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in (metadata | dict(general)).items():
        if value is not None:
            out.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    numbered = isinstance(tensors, int)
    for name in (f"blk.{i}.ffn_up.weight" for i in range(tensors)) if numbered else tensors:
        out.add_tensor(name, np.ones((32, 64), np.float16))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path
