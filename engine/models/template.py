"""A model's chat template, read without loading the model."""

from pathlib import Path

from keepwarm.engine.models.header import HeaderError, Reader, Unread
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.model_info import ModelInfo


def template_source(info: ModelInfo, override: Path | None) -> str:
    try:
        if override or info.format != "gguf":
            return override.read_text("utf-8-sig", errors="replace") if override else ""
        with info.files[0].open("rb") as file:
            source = Reader(file, whole=False).header().metadata.get("tokenizer.chat_template", "")
            if isinstance(source, Unread):
                file.seek(source.offset)
                return file.read(source.length).decode(errors="replace")
            return str(source)
    except (OSError, HeaderError) as error:
        raise ModelError(f"The chat template of {info.id} cannot be read: {error}") from error
