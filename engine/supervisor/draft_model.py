"""What the setting `draft_model` names, and the memory that it takes."""

import os
from dataclasses import replace
from pathlib import Path

from keepwarm.engine.models import footprint
from keepwarm.engine.models.registry import Registry, require
from keepwarm.engine.supervisor.plan import Plan
from keepwarm.engine.types.errors import EngineError, ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings

OWN_HEAD = "mtp"


def with_draft_model(plan: Plan, info: ModelInfo, settings: Settings) -> Plan:
    load, own = plan.load, plan.load.settings
    if not own.draft_model or own.drafts is False or load.embedding or info.format != "gguf":
        return plan
    try:
        draft = find(own.draft_model, info, settings)
    except EngineError as error:
        raise ModelError(
            f"The draft_model of {info.id} cannot be used. {error}", "model"
        ) from error
    if draft.files[0].samefile(info.files[0]):
        draft, memory = info, footprint.mtp_memory(info, load.context)
    else:
        cells = footprint.DRAFT_CONTEXT * load.parallel
        memory = (
            footprint.memory_needed(draft, cells, own.kv_type, load.parallel) - footprint.WORKER
        )
    return replace(plan, load=replace(load, draft_files=draft.files), memory=plan.memory + memory)


def find(name: str, target: ModelInfo, settings: Settings) -> ModelInfo:
    """A file, or a model in the models folders or beside the target."""
    if name.lower() == OWN_HEAD:
        return target
    if os.path.isfile(path := os.path.expanduser(name)):  # noqa: PTH111, PTH113 - these never raise
        draft = Registry([Path(path)], [], {}).scan()[0]
    else:
        aliases = {alias: model for model, own in settings.model.items() for alias in own.aliases}
        beside = list(target.files[0].parent.glob("*.gguf"))
        draft = Registry(beside, settings.models, aliases).find(name)
    require(draft, "chat")
    if draft.format != "gguf":
        raise ModelError(f"{draft.id} is not a GGUF file.")
    return draft
