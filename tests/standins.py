"""Stand-in GGUF models: real architectures, vocabularies and chat templates, made-up weights.

    python -m tests.standins OUT_FOLDER NAME...

tiny-dense, tiny-swa, tiny-hybrid
    One for each kind of cache. Their logits depend on the whole history, so a wrong cache shows.
tiny-infill
    It has tokens for filling in the middle.
narrow-hybrid
    tiny-hybrid with a smaller recurrent state.
tiny-mtp
    tiny-hybrid with a multi-token prediction (MTP) head, whose guesses are as good as chance.
parrot-mtp
    A hybrid that counts to 40. Its MTP head guesses right if it gets the right hidden state.
qwen2.5-0.5b, gemma3-1b, qwen3.5-0.8b
    The layer sizes of those models, in F16, for measuring speed and cache size. They emit random
    words, so they prove nothing about quality or about how often a draft is accepted.
parrot-chat, parrot-tools, parrot-two-tools
    A next-token table with one fixed reply, to test the real template, sampler and parser.
    The tokenizer never produces their pieces, so a reply that is sent back tokenises differently.
"""

import argparse
import fcntl
import re
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import xxhash

from keepwarm.engine.models.header import read_header

ROOT = Path(__file__).parent.parent
CACHE = ROOT / "build/test-models"
UPSTREAM_MODELS = ROOT / "vendor/llama.cpp/models"

QWEN_MARKUP = [
    f"<{slash}{tag}>" for tag in ("think", "tool_call", "tool_response") for slash in ("", "/")
]
QWEN_FIRST_FREE_ID, QWEN_END_OF_TURN, GEMMA_END_OF_TURN = 151646, 151645, 106
EMBEDDING_NORM = 0.05  # small beside what the layers add, or a tied model would repeat one token


@dataclass(frozen=True)
class Shape:
    architecture: str
    template: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head: int
    window: int = 0
    state_heads: int = 0
    state_size: int = 128
    script: tuple[bytes, ...] = ()
    mtp: bool = False
    infill: bool = False


def parrot(*answer):
    thought = (b"<think>", b"\nThe user wa", b"nts an answer.\n", b"</think>", b"\n\n")
    script = (*thought, *answer)
    assert len(set(script)) == len(script), "each piece has one successor, so none can repeat"
    return Shape("qwen2", "Qwen-Qwen3-0.6B", 1, 64, 64, 1, 1, 64, script=script)


FOX = "\N{FOX FACE}".encode()
WEATHER_CALL = (
    b"<tool_call>",
    b'\n{"name": "get_wea',
    b'ther", "arguments": {"ci',
    b'ty": "Lyon", "da',
    b'ys": 2}}\n',
    b"</tool_call>",
)
SECOND_WEATHER_CALL = (
    b"\n<tool_",
    b'call>\n{"name": "get_w',
    b'eather", "arguments": {"c',
    b'ity": "Oslo", "d',
    b'ays": 3}}\n</tool',
    b"_call>",
)
COUNTING = tuple(b"(%d) " % number for number in range(1, 41))
SHAPES = {
    "tiny-dense": Shape("qwen2", "Qwen-Qwen2.5-7B-Instruct", 2, 128, 256, 2, 1, 64),
    "tiny-infill": Shape("qwen2", "Qwen-Qwen2.5-7B-Instruct", 1, 64, 64, 1, 1, 64, infill=True),
    "tiny-swa": Shape("gemma3", "google-gemma-4-31B-it", 6, 128, 256, 2, 1, 64, window=64),
    "tiny-hybrid": Shape("qwen35", "Qwen3.5-4B", 4, 128, 256, 2, 1, 64, state_heads=2),
    "narrow-hybrid": Shape(
        "qwen35", "Qwen3.5-4B", 4, 128, 256, 2, 1, 64, state_heads=2, state_size=32
    ),
    "tiny-mtp": Shape("qwen35", "Qwen3.5-4B", 4, 128, 256, 2, 1, 64, state_heads=2, mtp=True),
    "parrot-mtp": Shape(
        "qwen35", "Qwen3.5-4B", 4, 64, 64, 1, 1, 64, state_heads=1, script=COUNTING, mtp=True
    ),
    "qwen2.5-0.5b": Shape("qwen2", "Qwen-Qwen2.5-7B-Instruct", 24, 896, 4864, 14, 2, 64),
    "gemma3-1b": Shape("gemma3", "google-gemma-4-31B-it", 26, 1152, 6912, 4, 1, 256, window=512),
    "qwen3.5-0.8b": Shape("qwen35", "Qwen3.5-4B", 24, 1024, 3584, 8, 2, 256, state_heads=16),
    "parrot-chat": parrot(
        b"A fox " + FOX[:1], FOX[1:] + b" ran. ok E", b"ND of the", b" story told."
    ),
    "parrot-tools": parrot(*WEATHER_CALL),
    "parrot-two-tools": parrot(*WEATHER_CALL, *SECOND_WEATHER_CALL),
}


def standin(name, seed=0):
    """The path of `NAME.gguf`, built if need be. The seed changes the weights, not the header."""
    path = CACHE / f"standins-{recipe_digest()}" / f"seed-{seed}" / f"{name}.gguf"
    with locked(path):
        if not path.exists():
            write(name, path, seed)
    return path


@contextmanager
def locked(path):
    """Tests run in several processes, and only one may build a file that they share."""
    (locks := CACHE / ".locks").mkdir(parents=True, exist_ok=True)
    with (locks / path.name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache
def recipe_digest():
    return xxhash.xxh32_hexdigest(Path(__file__).read_bytes())


def write(name, path, seed=0):
    shape, rng = SHAPES[name], np.random.default_rng(seed)
    out = gguf.GGUFWriter(None, shape.architecture)
    out.add_name(f"{name} stand-in")
    add_sizes(out, shape)
    tokens = add_vocabulary(out, shape)
    if shape.script:
        tensors, gain = script_embeddings(shape, tokens), 1
    else:
        tensors, gain = word_embeddings(shape, tokens, rng), 3 / EMBEDDING_NORM
    tensors["output_norm.weight"] = np.full(shape.width, gain, np.float32)
    for layer in range(shape.layers):
        tensors |= {f"blk.{layer}.{k}": v for k, v in layer_tensors(shape, layer, rng).items()}
    if shape.mtp:
        tensors |= {f"blk.{shape.layers}.{k}": v for k, v in mtp_tensors(shape, rng).items()}
    for tensor_name, values in tensors.items():
        out.add_tensor(tensor_name, values)

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        temporary = Path(scratch, path.name)
        out.write_header_to_file(temporary)
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
        temporary.replace(path)


def byte_level(piece):
    """Encode bytes as a GPT-2 style vocabulary does."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in plain]
    return "".join(chr(byte if byte in plain else 256 + moved.index(byte)) for byte in piece)


@cache
def read_vocabulary(name):
    header = read_header(UPSTREAM_MODELS / f"ggml-vocab-{name}.gguf", whole=True)
    return {key.removeprefix("tokenizer.ggml."): value for key, value in header.metadata.items()}


def add_vocabulary(out, shape):
    gemma = shape.architecture == "gemma3"
    source = read_vocabulary("gemma-4" if gemma else "qwen2")
    tokens, kinds = list(source["tokens"]), list(source["token_type"])
    out.add_tokenizer_model(source["model"])
    out.add_bos_token_id(source["bos_token_id"])
    if gemma:
        out.add_token_scores(source["scores"])
        out.add_add_bos_token(True)
        out.add_add_space_prefix(False)
    else:
        out.add_tokenizer_pre(source["pre"])
        known = {*QWEN_MARKUP, *tokens}
        pieces = [piece for piece in map(byte_level, shape.script) if piece not in known]
        for index, text in enumerate(QWEN_MARKUP + pieces, QWEN_FIRST_FREE_ID):
            tokens[index] = text
            markup = text in QWEN_MARKUP
            kinds[index] = gguf.TokenType.USER_DEFINED if markup else gguf.TokenType.NORMAL
    for index, part in enumerate(
        ["prefix", "suffix", "middle"] * shape.infill, QWEN_FIRST_FREE_ID + 50
    ):
        tokens[index], kinds[index] = f"<|fim_{part}|>", gguf.TokenType.CONTROL
    out.add_eos_token_id(GEMMA_END_OF_TURN if gemma else QWEN_END_OF_TURN)
    out.add_token_list(tokens)
    out.add_token_types(kinds)
    out.add_token_merges(source["merges"])
    template = UPSTREAM_MODELS / f"templates/{shape.template}.jinja"
    out.add_chat_template(template.read_text(encoding="utf-8"))
    return tokens


def add_sizes(out, shape):
    out.add_block_count(shape.layers + shape.mtp)
    if shape.mtp:
        out.add_nextn_predict_layers(1)
    out.add_context_length(32768)
    out.add_embedding_length(shape.width)
    out.add_feed_forward_length(shape.ffn)
    out.add_head_count(shape.heads)
    out.add_head_count_kv(shape.kv_heads)
    out.add_key_length(shape.head)
    out.add_value_length(shape.head)
    out.add_rope_freq_base(1e6)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    if shape.window:
        out.add_sliding_window(shape.window)
    if shape.state_heads:
        out.add_rope_dimension_count(64)
        out.add_rope_dimension_sections([11, 11, 10, 0])
        out.add_ssm_conv_kernel(4)
        out.add_ssm_state_size(shape.state_size)
        out.add_ssm_inner_size(shape.state_size * shape.state_heads)
        out.add_ssm_time_step_rank(shape.state_heads)
        out.add_ssm_group_count(shape.state_heads)


def layer_tensors(shape, layer, rng):
    def matrix(rows, columns):
        gain = 0.0 if shape.script else columns**-0.5
        return (gain * rng.standard_normal((rows, columns), np.float32)).astype(np.float16)

    def ones(size):
        return np.ones(size, np.float32)

    width, query, key = shape.width, shape.heads * shape.head, shape.kv_heads * shape.head
    tensors = {
        "attn_norm.weight": ones(width),
        "ffn_gate.weight": matrix(shape.ffn, width),
        "ffn_up.weight": matrix(shape.ffn, width),
        "ffn_down.weight": matrix(width, shape.ffn),
    }
    norms = {
        "qwen2": ["ffn_norm"],
        "gemma3": ["ffn_norm", "post_attention_norm", "post_ffw_norm"],
        "qwen35": ["post_attention_norm"],
    }
    tensors |= {f"{name}.weight": ones(width) for name in norms[shape.architecture]}
    if shape.state_heads and (layer + 1) % 4:
        inner = shape.state_size * shape.state_heads
        return tensors | {
            "attn_qkv.weight": matrix(3 * inner, width),
            "attn_gate.weight": matrix(inner, width),
            "ssm_conv1d.weight": matrix(3 * inner, 4).astype(np.float32),
            "ssm_dt.bias": -2 * ones(shape.state_heads),
            "ssm_a": -0.05 * ones(shape.state_heads),
            "ssm_beta.weight": matrix(shape.state_heads, width),
            "ssm_alpha.weight": matrix(shape.state_heads, width),
            "ssm_norm.weight": ones(shape.state_size),
            "ssm_out.weight": matrix(width, inner),
        }
    tensors |= {
        "attn_q.weight": matrix(query * (2 if shape.state_heads else 1), width),
        "attn_k.weight": matrix(key, width),
        "attn_v.weight": matrix(key, width),
        "attn_output.weight": matrix(width, query),
    }
    if shape.architecture == "qwen2":
        sizes = {"q": query, "k": key, "v": key}
        return tensors | {f"attn_{name}.bias": 0 * ones(size) for name, size in sizes.items()}
    return tensors | {f"attn_{name}_norm.weight": ones(shape.head) for name in "qk"}


def mtp_tensors(shape, rng):
    """An attention layer, whose input is the hidden state moved on to a script's next piece."""
    ones, shift = np.ones(shape.width, np.float32), np.eye(shape.width, k=-1)
    return layer_tensors(shape, 3, rng) | {
        "nextn.eh_proj.weight": np.hstack([0 * shift, shift]).astype(np.float16),
        "nextn.enorm.weight": ones,
        "nextn.hnorm.weight": ones,
    }


def word_embeddings(shape, tokens, rng):
    """Tied embeddings that favour whole lower-case words, so that replies are plain text."""
    word = re.compile("[Ġ▁][a-z]{3,}")
    is_word = np.array([word.fullmatch(token) is not None for token in tokens])
    rows = rng.standard_normal((len(tokens), shape.width), np.float32)
    rows *= np.where(is_word, 1.0, 0.3)[:, None] * EMBEDDING_NORM / shape.width**0.5
    return {"token_embd.weight": rows.astype(np.float16)}


def script_embeddings(shape, tokens):
    """Each piece of the script predicts the next one. Any other token predicts the first."""
    chain = [tokens.index(byte_level(piece)) for piece in shape.script]
    inputs, outputs = np.zeros((2, len(tokens), shape.width), np.float16)
    inputs[:, 0] = 1
    inputs[chain] = np.eye(shape.width)[1 : len(chain) + 1]
    outputs[[*chain, QWEN_END_OF_TURN]] = 8 * np.eye(shape.width)[: len(chain) + 1]
    return {"token_embd.weight": inputs, "output.weight": outputs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write stand-in models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=SHAPES, metavar="name")
    arguments = parser.parse_args()
    for wanted in arguments.names:
        write(wanted, target := arguments.folder / f"{wanted}.gguf")
        print(target)
