"""What the commands and Ollama's API both say: of a model, and of what keepwarm does not do."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from keepwarm.engine import Engine, ModelInfo
from keepwarm.engine.models.recipes import stops_in, text_in

NO_MODELFILES = (
    "keepwarm does not build models from a Modelfile. Put a GGUF file in a models folder, and give "
    'it `system`, `template`, `temperature` and the like under [model."ID"] in the config file, '
    "~/.config/keepwarm/config.toml. Models that Ollama itself has created are served as they are."
)
NO_PUBLISHING = "keepwarm has no accounts, and publishes no models. Use Ollama's own server."


def shown(engine: Engine, name: str | None) -> dict[str, Any]:
    status = engine.model(name)
    info, template = status.info, engine.chat_template(status.info.id)
    own = engine.model_settings(info.id)
    sampling = asdict(own.sampling)
    given = {"num_ctx": status.context, "num_predict": sampling.pop("max_tokens")} | sampling
    parameters = [
        f"{name} {json.dumps(value)}" for name, value in given.items() if value is not None
    ]
    parameters += [f"stop {json.dumps(stop, ensure_ascii=False)}" for stop in stops_in(info.recipe)]
    texts = {"TEMPLATE": template, "SYSTEM": own.system}
    modelfile = [f"FROM {info.id}", *(f'{key} """{text}"""' for key, text in texts.items() if text)]
    thinks = any(word in template.lower() for word in ("<think>", "thinking", "reasoning"))
    chat = ["completion", "tools", *["thinking"] * thinks]
    chat += ["vision" if modality == "image" else modality for modality in status.modalities]
    sizes = {
        "context_length": status.context,
        "embedding_length": info.width,
        "block_count": info.layers,
    }
    return {
        "modelfile": "\n".join([*modelfile, *(f"PARAMETER {line}" for line in parameters)]),
        "parameters": "\n".join(parameters),
        "system": own.system or "",
        "template": template,
        "license": text_in(info.recipe.license),
        "details": details(info),
        "model_info": {
            "general.architecture": info.architecture,
            "general.basename": info.id,
            "general.parameter_count": info.parameters,
            **{f"{info.architecture}.{name}": size for name, size in sizes.items()},
        },
        "capabilities": chat if info.kind == "chat" else [info.kind],
        "modified_at": modified_at(info),
    }


def details(info: ModelInfo) -> dict[str, Any]:
    millions = info.parameters / 1e6
    return {
        "parent_model": "",
        "format": info.format,
        "family": info.architecture,
        "families": [info.architecture],
        "parameter_size": f"{millions / 1000:.1f}B" if millions >= 1000 else f"{millions:.0f}M",
        "quantization_level": info.quantization,
    }


def modified_at(info: ModelInfo) -> str:
    return datetime.fromtimestamp(info.modified, UTC).isoformat()
