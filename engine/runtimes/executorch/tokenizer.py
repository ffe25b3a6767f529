"""A tokenizer.json, as a llama.cpp model without weights.

That gives a .pte the same tokenising, chat templates, parsers, grammars and sampling as a GGUF,
so both runtimes treat a request alike.
"""

import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf

from keepwarm.engine.models.convert.architectures import add_sampling_advice
from keepwarm.engine.models.convert.checkpoint import MALFORMED, UnsupportedError, read_json
from keepwarm.engine.models.convert.vocabulary import add_vocabulary
from keepwarm.engine.runtimes.llama.model import Model
from keepwarm.engine.runtimes.llama.native import NativeError, checked, llama
from keepwarm.engine.types.errors import ModelError

TOKENIZER = "tokenizer.json"
COMPANIONS = ("tokenizer_config.json", "chat_template.jinja", "generation_config.json")
BEGINNINGS = ("<|begin_of_text|>", "<bos>", "<s>")
ENDINGS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>", "<|endoftext|>", "</s>", "<eos>")
LEAST_FILLED = 0.98  # of a model's vocabulary, which may be padded to a round number


def find_tokenizer(model: Path, named: Path | None) -> Path:
    if not (file := named or model.with_name(TOKENIZER)).is_file():
        raise ModelError(
            f"{model.name} needs its tokenizer, and there is no {file}. Put the model's "
            f"{TOKENIZER} beside it, or name that with `tokenizer` in the config.",
            "model",
        )
    return file


class Tokenizer(Model):
    def __init__(self, file: Path, size: int, endings: Sequence[int]) -> None:
        """`size` is the model's vocabulary size, and `endings` its declared end-of-turn tokens."""
        params = llama.llama_model_default_params()
        params.vocab_only = True
        try:
            with tempfile.TemporaryDirectory() as scratch:
                path = write_vocabulary(file, size, endings, Path(scratch))
                self.handle = checked(llama.llama_model_load_from_file(os.fsencode(path), params))
        except (UnsupportedError, NativeError, OSError, *MALFORMED) as error:
            malformed = isinstance(error, MALFORMED)
            cause = f"it is not as expected ({error!r})" if malformed else error
            raise ModelError(
                f"The tokenizer {file} cannot be used: {cause}. "
                "Name the model's own with `tokenizer` in the config.",
                "model",
            ) from error


def write_vocabulary(file: Path, size: int, endings: Sequence[int], scratch: Path) -> Path:
    # Link the files under their usual names, which is how the gguf package finds them.
    for name, source in [(TOKENIZER, file), *((name, file.with_name(name)) for name in COMPANIONS)]:
        (scratch / name).symlink_to(source.absolute())
    tokenizer = read_json(scratch / TOKENIZER)
    require_size(tokenizer, size)
    with closing(gguf.GGUFWriter(None, "llama")) as out:
        add_vocabulary(out, scratch, size, roles(tokenizer, size, endings))
        if gguf.Keys.Tokenizer.EOS_ID not in out.kv_data[0]:
            raise UnsupportedError("no tokenizer_config.json beside it names its eos_token")
        add_sampling_advice(out, scratch)
        out.write_header_to_file(target := scratch / "vocabulary.gguf")
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
    return target


def require_size(tokenizer: Any, size: int) -> None:
    ordinary = len(tokenizer["model"]["vocab"])
    total = max([ordinary, *(added["id"] + 1 for added in tokenizer["added_tokens"])])
    if ordinary > size or total < LEAST_FILLED * size:
        raise UnsupportedError(f"it has {total} tokens, and the model has {size}")


def roles(tokenizer: Any, size: int, declared: Sequence[int]) -> dict[str, int]:
    """Guess BOS and EOS for a tokenizer with no config. llama.cpp's default EOS is token 11."""
    added = (token for token in tokenizer["added_tokens"] if token["id"] < size)
    special = {token["content"]: token["id"] for token in added if token["special"]}
    # Exporters fill in Llama 2's ids by default, which are ordinary text to other models.
    declared = [token for token in declared if token in special.values()]
    endings = [special[name] for name in ENDINGS if name in special] + declared
    beginnings = [special[name] for name in BEGINNINGS if name in special] + endings
    choices = {"bos": beginnings, "eos": endings, "eot": declared, "eom": declared[1:]}
    return {role: tokens[0] for role, tokens in choices.items() if tokens}
