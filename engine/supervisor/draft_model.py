"""What the setting `draft_model` names, whether it suits a model, and the memory that it takes."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from keepwarm.engine.models import footprint
from keepwarm.engine.models.header import read_header
from keepwarm.engine.models.registry import Registry, require
from keepwarm.engine.supervisor.plan import Plan, memory_budget
from keepwarm.engine.types.errors import EngineError, InsufficientMemoryError, ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings
from keepwarm.engine.types.units import format_size

log = logging.getLogger("keepwarm.engine")

OWN_HEAD = "mtp"
PADDING = 128  # tokens by which llama.cpp lets two vocabularies differ


def with_draft_model(plan: Plan, info: ModelInfo, settings: Settings) -> Plan:
    load, own = plan.load, plan.load.settings
    if not own.draft_model or own.drafts is False or load.embedding or info.format != "gguf":
        return plan
    try:
        draft = find(own.draft_model, info, settings)
    except EngineError as error:
        problem = f"The draft_model of {info.id} cannot be used. {error}"
        raise ModelError(problem, "model") from error
    is_own = draft.files[0].samefile(info.files[0])
    tensors = [name for file in draft.files for name in read_header(file).tensors]
    has_head = any(name.endswith(".nextn.eh_proj.weight") for name in tensors)
    is_head = has_head and draft.width == info.width
    if is_own and not is_head and own.draft_model.lower() != OWN_HEAD:
        return plan  # it is there to draft for the others
    objections = {
        "its file has no MTP head": is_own and not is_head,
        "the two have different vocabularies": abs(draft.vocabulary - info.vocabulary) > PADDING,
        "that head is another model's, or not for MTP": not is_head and draft.kind != "chat",
        "an MTP head does not work with prefill_backend": is_head and own.prefill_backend,
    }
    if objection := next((text for text, holds in objections.items() if holds), None):
        log.warning("%s runs without its draft_model: %s.", info.id, objection)
        return plan

    if is_head:
        memory = footprint.mtp_memory(info, load.context) + (0 if is_own else draft.size)
    else:
        cells = footprint.DRAFT_CONTEXT * load.parallel
        memory = (
            footprint.memory_needed(draft, cells, own.kv_type, load.parallel) - footprint.WORKER
        )
    files = info.files if is_own else draft.files
    plan = replace(plan, load=replace(load, draft_files=files, draft_is_head=is_head))
    if (
        not plan.on_cpu
        and plan.memory <= (budget := memory_budget(settings)) < plan.memory + memory
    ):
        raise InsufficientMemoryError(
            f"{info.id} fits in {format_size(budget)}, but not with the {format_size(memory)} that "
            "its draft_model needs. Leave that out, lower --context, or raise --max-memory.",
            "model",
        )
    return plan.adding(memory)


def find(name: str, target: ModelInfo, settings: Settings) -> ModelInfo:
    """A file, or a model in the models folders or beside the target."""
    if name.lower() == OWN_HEAD:
        return target
    if os.path.isfile(path := os.path.expanduser(name)):  # noqa: PTH111, PTH113 - these never raise
        draft = Registry([Path(path)], [], {}).scan()[0]
    else:
        beside = list(target.files[0].parent.glob("*.gguf"))
        draft = Registry.of(settings, beside).find(name)
    require(draft, "draft_head" if draft.kind == "draft_head" else "chat")
    if draft.format != "gguf":
        raise ModelError(f"{draft.id} is not a GGUF file.")
    return draft
