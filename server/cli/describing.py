"""A model's description, for `show` and for a chat's /show."""

from textwrap import indent
from typing import Any

from keepwarm.engine.types.status import ModelStatus
from keepwarm.engine.types.units import format_count, format_size
from keepwarm.server.cli.client.owner import Owner

TEXTS = ("template", "system", "parameters", "modelfile", "license")


def look_up(host: Owner, name: str) -> tuple[ModelStatus, dict[str, Any]]:
    from keepwarm.server.cli.client.remote import Remote
    from keepwarm.server.showing import shown

    return host.model(name), host.shown(name) if isinstance(host, Remote) else shown(host, name)


def summary(model: ModelStatus, facts: dict[str, Any]) -> str:
    info = model.info
    about = {
        "id": info.id,
        "also named": ", ".join(filter(None, [info.short_name, *info.copies])),
        "from": info.owner,
        "architecture": info.architecture,
        "parameters": info.parameters and format_count(info.parameters),
        "quantization": info.quantization,
        "size": format_size(info.size),
        "trained context": info.trained_context,
        "state": model.state,
    }
    sections = {
        "Model": "\n".join(f"{name:17}{value}" for name, value in about.items() if value),
        "Capabilities": "\n".join(facts["capabilities"]),
        "Parameters": facts["parameters"],
        "System": facts["system"],
    }
    return "\n\n".join(f"{name}\n{indent(text, '  ')}" for name, text in sections.items() if text)
