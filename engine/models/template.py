"""How a model's chats are written out, told without loading the model."""

import json
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from keepwarm.engine.models import go_template
from keepwarm.engine.models.header import HeaderError, Reader, Unread, read_header
from keepwarm.engine.models.recipes import examples_in, renderer_in, stops_in, text_in
from keepwarm.engine.models.stamps import Stamp, stamp
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.model_info import ChatFormat, ModelInfo

# For a file that has no template: a format's name, a token that tells of it, and its turns.
KNOWN_FORMATS = {
    "Llama 3": (
        "<|start_header_id|>",
        "{{ range .Messages }}<|start_header_id|>{{ .Role }}<|end_header_id|>\n\n"
        "{{ .Content }}<|eot_id|>{{ end }}<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "Gemma": (
        "<start_of_turn>",
        "<start_of_turn>user\n{{ with .System }}{{ . }}\n\n{{ end }}{{ .Prompt }}<end_of_turn>\n"
        "<start_of_turn>model\n{{ .Response }}<end_of_turn>\n",
    ),
    "Phi-3": (
        "<|end|>",
        "{{ range .Messages }}<|{{ .Role }}|>\n{{ .Content }}<|end|>\n{{ end }}<|assistant|>\n",
    ),
    "Mistral": (
        "[INST]",
        "[INST] {{ with .System }}{{ . }}\n\n{{ end }}{{ .Prompt }}[/INST] {{ .Response }}</s>",
    ),
}
EXAMPLES_FIRST = """\
{%- set opening = 1 if messages and messages[0].role == "system" else 0 %}
{%- set messages = messages[:opening] + EXAMPLES + messages[opening:] -%}
"""


def template_source(info: ModelInfo, override: Path | None) -> str:
    """As its author wrote it: in Go's language if it is Ollama's, and else in Jinja."""
    with reading(info):
        if override or info.format != "gguf":
            return override.read_text("utf-8-sig", errors="replace") if override else ""
        return ollamas_template(info) or own_template(info.files[0])


def chat_format(info: ModelInfo, override: Path | None) -> ChatFormat:
    if override or (info.kind, info.format) != ("chat", "gguf"):
        return ChatFormat(stops=stops_in(info.recipe))
    with suppress(ModelError), reading(info):  # the load will say what is wrong with the file
        return _chat_format(info, stamp(info.files[0]))
    return ChatFormat()


@lru_cache(256)
def _chat_format(info: ModelInfo, _: Stamp) -> ChatFormat:
    source, warnings = ollamas_template(info), []
    if not (source or info.has_template):
        name, source = guess_format(info.files[0])
        warnings.append(
            f"{info.id} has no chat template, so it gets the {name} format, on which it may not "
            "have been trained. Name its own with `template` in the config."
        )
    source = source and go_template.to_jinja(source)
    if examples := examples_in(info.recipe):
        listed = ", ".join(
            f'{{"role": {json.dumps(role)}, "content": {go_template.quoted(text)}}}'
            for role, text in examples
        )
        opening = EXAMPLES_FIRST.replace("EXAMPLES", f"[{listed}]")
        source = (source := source or own_template(info.files[0])) and opening + source
    return ChatFormat(source, stops_in(info.recipe), warnings)


def ollamas_template(info: ModelInfo) -> str:
    """Empty where the file's own serves better."""
    source = text_in(info.recipe.template)
    if not (source and info.has_template):
        return source
    if template_problem(source) or renderer_in(info.recipe):
        return ""
    # llama.cpp has parsers for the tool calls and the reasoning of a model's own template. One of
    # Ollama's that has those too, or has no words of its own, is only a rendering of that one.
    own = own_template(info.files[0])
    words = [word for text, _ in go_template.pieces(source) for word in re.findall(r"\w+", text)]
    if go_template.uses(source, "Tools", "Think", "Thinking"):
        return "" if re.search("tools|think", own) else source
    is_rendering = all(word in own for word in words) and re.search("tools|think", own)
    return "" if is_rendering or source.strip() == "{{ .Prompt }}" else source


@lru_cache(256)
def template_problem(source: str) -> str | None:
    try:
        go_template.to_jinja(source)
    except go_template.TemplateError as error:
        return f"has a TEMPLATE that {error}"
    return None


def own_template(path: Path) -> str:
    with path.open("rb") as file:
        source = Reader(file, whole=False).header().metadata.get("tokenizer.chat_template", "")
        if isinstance(source, Unread):
            file.seek(source.offset)
            return file.read(source.length).decode(errors="replace")
        return str(source)


def guess_format(path: Path) -> tuple[str, str]:
    """By its vocabulary. llama.cpp has ChatML itself."""
    with path.open("rb") as file:
        header = file.read(read_header(path).size)
    for name, (token, source) in KNOWN_FORMATS.items():
        if struct.pack("<Q", len(token)) + token.encode() in header:
            return name, source
    return "ChatML", ""


@contextmanager
def reading(info: ModelInfo) -> Iterator[None]:
    try:
        yield
    except (OSError, HeaderError, go_template.TemplateError) as error:
        raise ModelError(f"The chat template of {info.id} cannot be read: {error}") from error
