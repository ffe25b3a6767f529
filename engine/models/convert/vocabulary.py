"""Describe a tokenizer.json in GGUF's terms, or refuse one that llama.cpp would run differently."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from keepwarm.engine.models.convert.checkpoint import UnsupportedError, read_json

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # how SentencePiece writes a space
BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
SPECIAL_TOKENS = ("bos", "eos", "unk", "sep", "pad", "mask")
SPECIAL_TOKEN = re.compile(r"<\|.*\|>")


def split_pattern(digits: str) -> str:
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


# llama.cpp knows byte-level pre-tokenizers only by name. These are their steps.
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("words",): "gpt-2",
    ("single digits", "words"): "smollm",
    (split_pattern(r"\p{N}{1,3}"), "bytes"): "llama-bpe",
    (split_pattern(r"\p{N}"), "bytes"): "qwen2",
}


def add_vocabulary(
    out: gguf.GGUFWriter, folder: Path, size: int, roles: Mapping[str, int] | None = None
) -> None:
    """`roles` gives ids to special tokens, such as "eos", that the folder's files do not name."""
    tokenizer = read_json(folder / "tokenizer.json")
    model = tokenizer["model"]
    kind = model.get("type") or ("BPE" if "merges" in model else "WordPiece")
    if kind not in ("BPE", "WordPiece"):
        raise UnsupportedError(f"its tokenizer is of type {kind!r}")
    byte_level = kind == "BPE" and not model.get("byte_fallback")
    tokens, types = token_table(tokenizer, size)
    special = gguf.SpecialVocab(
        folder, load_merges=byte_level, special_token_types=SPECIAL_TOKENS, n_vocab=size
    )
    special.special_token_ids = {**(roles or {}), **special.special_token_ids}
    if special.chat_template is None and (template := folder / "chat_template.jinja").exists():
        special.chat_template = template.read_text("utf-8-sig")

    if byte_level:
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre(pre_tokenizer_name(tokenizer))
        out.add_bool("tokenizer.ggml.clean_spaces", False)
        special.add_special_token.setdefault("bos", False)
    elif kind == "BPE":
        out.add_tokenizer_model("llama")
        out.add_token_scores(merge_scores(model["merges"], tokens))
        out.add_add_space_prefix(prepends_space(tokenizer))
    else:
        out.add_tokenizer_model("bert")
        add_normalizer(out, tokenizer["normalizer"])
        tokens = list(map(mark_word_start, tokens, types))
    out.add_token_list(tokens)
    out.add_token_types(types)
    special.add_to_gguf(out, quiet=True)


def token_table(tokenizer: Any, size: int) -> tuple[list[str], list[TokenType]]:
    model = tokenizer["model"]
    tokens, types = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for text, index in model["vocab"].items():
        is_byte = model.get("byte_fallback") and BYTE_TOKEN.fullmatch(text)
        tokens[index], types[index] = text, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        index, text = added["id"], added["content"]
        if index >= size:  # as Gemma 3's image token is, in its models for text
            continue
        if added["special"] or SPECIAL_TOKEN.fullmatch(text):
            tokens[index], types[index] = text, TokenType.CONTROL
        else:
            tokens[index], types[index] = text.replace(SPACE, " "), TokenType.USER_DEFINED
    return tokens, types


def steps(tokenizer: Any, stage: str) -> list[Any]:
    """What the normalizer or the pre-tokenizer does, whether that is none, one or a sequence."""
    step = tokenizer.get(stage)
    if step is None:
        return []
    return list(step.get("normalizers") or step.get("pretokenizers") or [step])


def pre_tokenizer_name(tokenizer: Any) -> str:
    summary = tuple(map(summarize, steps(tokenizer, "pre_tokenizer")))
    normalizers = {step["type"] for step in steps(tokenizer, "normalizer")}
    if summary not in PRE_TOKENIZERS or normalizers - {"NFC", "Sequence"}:
        raise UnsupportedError("its tokenizer splits text in a way that is not known here")
    return PRE_TOKENIZERS[summary]


def summarize(step: Any) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "single digits"
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": str(pattern)}}:
            return pattern
    return "unknown"


def merge_scores(merges: list[Any], tokens: list[str]) -> list[float]:
    """llama.cpp merges the pair whose result scores highest, so earlier merges score higher."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def prepends_space(tokenizer: Any) -> bool:
    return any(
        step["type"] == "Prepend"
        or (step["type"] == "Metaspace" and step.get("prepend_scheme") != "never")
        for step in steps(tokenizer, "normalizer") + steps(tokenizer, "pre_tokenizer")
    )


def add_normalizer(out: gguf.GGUFWriter, normalizer: Any) -> None:
    lowercase, strip_accents = normalizer["lowercase"], normalizer.get("strip_accents")
    out.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase)
    if strip_accents is not None:
        out.add_bool("tokenizer.ggml.normalizer.strip_accents", strip_accents)


def mark_word_start(token: str, kind: TokenType) -> str:
    """WordPiece marks the pieces that continue a word, and llama.cpp those that start one."""
    if kind == TokenType.CONTROL:
        return token
    return token[2:] if token.startswith("##") else SPACE + token
