"""Tiny .pte models. All the Llamas have the same made-up weights, and so the same logits.

own, own-int4   from `keepwarm export`
stock           from ExecuTorch's `export_llm`, which does not name the cache
by-position     Optimum's interface: a position for each token, and the logits of each
qualcomm        Qualcomm's model, with its fixed sizes, lowered for the CPU
reference       the same weights as a GGUF, from which llama.cpp gives the expected output
parrot-*        a next-token table that gives one fixed reply
recurrent       a state that cannot go back; `stuck` cannot even start again
uncached        no cache at all
"""

import json
import string
import subprocess
import sys
import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import xxhash

from keepwarm.engine.models.convert.vocabulary import split_pattern
from tests.engine.models.checkpoints import safetensors
from tests.engine.sessions.logits import WORDS
from tests.standins import CACHE, QWEN_MARKUP, ROOT, SHAPES, UPSTREAM_MODELS, byte_level, locked

CONTEXT, VOCABULARY = 4096, 3072
LAYERS, WIDTH, FEED_FORWARD, HEADS, KV_HEADS, HEAD = 2, 64, 96, 4, 2, 16
CONTROLS = ["<|begin_of_text|>", "<|im_start|>", "<|im_end|>"]
PARROTS = ["parrot-chat", "parrot-tools"]
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": CONTEXT,
    "hidden_size": WIDTH,
    "intermediate_size": FEED_FORWARD,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rms_norm_eps": 1e-5,
    "vocab_size": VOCABULARY,
}


def pte(name):
    return folder() / name / f"{name}.pte"


def reference():
    return folder() / "reference.gguf"


@cache
def folder():
    """They are exported together, in a process of their own: the compiler is slow to import."""
    recipes = [
        *Path(__file__).parent.glob("*standins.py"),
        *ROOT.glob("engine/runtimes/*/export/*.py"),
    ]
    digest = xxhash.xxh32_hexdigest(b"".join(map(Path.read_bytes, sorted(recipes))))
    exporter = [sys.executable, "-m", "tests.engine.runtimes.executorch.export_standins"]
    with locked(target := CACHE / f"pte-{digest}"):
        if not target.exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=CACHE) as scratch:
                subprocess.run([*exporter, f"{scratch}/all"], cwd=ROOT, check=True)
                Path(scratch, "all").rename(target)
    return target


@cache
def tokens():
    """Bytes, the tests' words and the parrots' pieces; then made-up words; then special tokens."""
    words = [*WORDS, "forest", "system", "user", "assistant"]
    pieces = [bytes([byte]) for byte in range(256)] + [b"ab"]
    pieces += [f"{space}{word}".encode() for word in words for space in ("", " ")]
    pieces += [
        p for name in PARROTS for p in SHAPES[name].script if p.decode("latin1") not in QWEN_MARKUP
    ]
    pieces += [(" " + "".join(word)).encode() for word in product(string.ascii_lowercase, repeat=3)]
    added = CONTROLS + QWEN_MARKUP
    return [*map(byte_level, dict.fromkeys(pieces))][: VOCABULARY - len(added)] + added


def tokenizer():
    """Like Llama 3's: it adds a BOS token, and skips the merges for a word in its vocabulary."""
    ids = {text: index for index, text in enumerate(tokens())}
    added = [
        {"id": ids.pop(text), "content": text, "special": text in CONTROLS}
        for text in CONTROLS + QWEN_MARKUP
    ]
    split = {"type": "Split", "behavior": "Isolated"}
    steps = [
        split | {"pattern": {"Regex": split_pattern(r"\p{N}{1,3}")}},
        {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
    ]
    text = [{"SpecialToken": {"id": CONTROLS[0]}}, {"Sequence": {"id": "A"}}]
    return {
        "added_tokens": added,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": {"type": "TemplateProcessing", "single": text},
        "model": {"type": "BPE", "vocab": ids, "merges": ["a b"]},
    }


def write_tokenizer(target, template="Qwen-Qwen2.5-7B-Instruct"):
    target.mkdir(parents=True, exist_ok=True)
    (target / "tokenizer.json").write_text(json.dumps(tokenizer()))
    source = (UPSTREAM_MODELS / f"templates/{template}.jinja").read_text(encoding="utf-8")
    config = {"bos_token": CONTROLS[0], "eos_token": CONTROLS[-1], "chat_template": source}
    (target / "tokenizer_config.json").write_text(json.dumps(config))


def write_checkpoint(target):
    rng = np.random.default_rng(0)

    def matrix(rows, columns):
        return rng.standard_normal((rows, columns), np.float32) * columns**-0.5

    def gains():
        return rng.uniform(0.5, 1.5, WIDTH).astype(np.float32)

    is_word = np.array([token[0] == "Ġ" and token[1:].isalpha() for token in tokens()])
    tensors = {
        "model.embed_tokens": matrix(VOCABULARY, WIDTH),
        "model.norm": gains(),
        "lm_head": matrix(VOCABULARY, WIDTH) * np.where(is_word, 3, 0.3)[:, None].astype("f4"),
    }
    for index in range(LAYERS):
        layer = {
            "input_layernorm": gains(),
            "self_attn.q_proj": matrix(HEADS * HEAD, WIDTH),
            "self_attn.k_proj": matrix(KV_HEADS * HEAD, WIDTH),
            "self_attn.v_proj": matrix(KV_HEADS * HEAD, WIDTH),
            "self_attn.o_proj": matrix(WIDTH, HEADS * HEAD),
            "post_attention_layernorm": gains(),
            "mlp.gate_proj": matrix(FEED_FORWARD, WIDTH),
            "mlp.up_proj": matrix(FEED_FORWARD, WIDTH),
            "mlp.down_proj": matrix(WIDTH, FEED_FORWARD),
        }
        tensors |= {f"model.layers.{index}.{name}": values for name, values in layer.items()}
    write_tokenizer(target)
    (target / "config.json").write_text(json.dumps(CONFIG))
    stored = safetensors((f"{name}.weight", values) for name, values in tensors.items())
    (target / "model.safetensors").write_bytes(stored)
