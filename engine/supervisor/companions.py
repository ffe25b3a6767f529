"""What the settings `projector` and `adapters` name, and the memory that those files take."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from keepwarm.engine.ipc.messages import ProjectorFile
from keepwarm.engine.models import footprint
from keepwarm.engine.models.companions import described, projector_beside
from keepwarm.engine.models.registry import Registry, require
from keepwarm.engine.supervisor.plan import Plan, memory_budget
from keepwarm.engine.types.errors import (
    EngineError,
    InsufficientMemoryError,
    ModelError,
    NotFoundError,
)
from keepwarm.engine.types.model_info import ModelInfo, ModelKind
from keepwarm.engine.types.request import LARGEST_SCALE
from keepwarm.engine.types.settings import NO_PROJECTOR, Settings, split_scale
from keepwarm.engine.types.status import Adapter
from keepwarm.engine.types.units import format_size

log = logging.getLogger("keepwarm.engine")


@dataclass(frozen=True)
class Companions:
    projector: ModelInfo | None = None
    adapters: tuple[tuple[ModelInfo, float], ...] = ()

    @property
    def scaled_files(self) -> tuple[Adapter, ...]:
        return tuple(Adapter(info.files[0], scale) for info, scale in self.adapters)


def companions_of(info: ModelInfo, settings: Settings) -> Companions:
    """A setting for all models applies to those that its file can belong to."""
    if info.kind != "chat" or info.format != "gguf":
        return Companions()
    chosen, own = settings.for_model(info.id), settings.model.get(info.id)
    projector = None
    if chosen.projector and chosen.projector.lower() != NO_PROJECTOR:
        projector = find(chosen.projector, "projector", info, settings)
        if projector.width not in (0, info.width) and not (own and own.projector):
            projector = projector_beside(info)
    elif not chosen.projector:
        projector = projector_beside(info)
    adapters = []
    for written in chosen.adapters or ():
        name, scale = split_scale(written)
        adapter = find(name, "adapter", info, settings)
        if abs(float(scale[1:] or 1)) > LARGEST_SCALE:
            raise ModelError(f"The scale in {written} is over {LARGEST_SCALE}. Lower it.", "model")
        if adapter.architecture == info.architecture or (own and own.adapters):
            adapters.append((adapter, float(scale[1:] or 1)))
    return Companions(projector, tuple(adapters))


def with_companions(plan: Plan, companions: Companions, settings: Settings) -> Plan:
    load = replace(plan.load, adapters=companions.scaled_files)
    plan = replace(plan, load=load).adding(sum(info.size for info, _ in companions.adapters))
    if plan.on_cpu:
        plan = replace(plan, on_cpu=with_companions(plan.on_cpu, companions, settings))
    budget = memory_budget(settings)
    if companions.adapters and not plan.refusal and plan.memory > budget:
        refusal = InsufficientMemoryError(
            f"{load.model} fits in {format_size(budget)}, but not with its adapters. "
            "Leave some out, lower --context, or raise --max-memory.",
            "model",
        )
        return replace(plan, refusal=refusal)
    if not (projector := companions.projector):
        return plan
    seeing = plan.adding(memory := footprint.projector_memory(projector))
    if seeing.memory > budget:
        log.warning(
            "%s runs without its projector, for which %s more is needed. Lower --context, or "
            "raise --max-memory.",
            *(load.model, format_size(min(memory, seeing.memory - budget))),
        )
        return plan
    file = ProjectorFile(projector.files[0], projector.modalities, projector.layers)
    return replace(seeing, load=replace(seeing.load, projector=file))


def find(name: str, kind: ModelKind, model: ModelInfo, settings: Settings) -> ModelInfo:
    """A file, or the id of one beside the model or in the models folders."""
    try:
        for path in os.path.expanduser(name), model.files[0].parent / f"{name}.gguf":  # noqa: PTH111
            if os.path.isfile(path):  # noqa: PTH113 - unlike Path's, these never raise
                found = described(Path(path).absolute())
                break
        else:
            found = Registry.of(settings).find(name)
        require(found, kind)
    except NotFoundError:
        cause = f"{name} is neither a file nor an id from `keepwarm models`. Check the path."
        raise ModelError(f"The {kind} of {model.id} cannot be used: {cause}", "model") from None
    except EngineError as error:
        raise ModelError(f"The {kind} of {model.id} cannot be used. {error}", "model") from error
    return found
