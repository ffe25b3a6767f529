"""Export a Hugging Face checkpoint of a Llama as a .pte whose sessions can be saved."""

import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keepwarm.engine.models import pull
from keepwarm.engine.models.convert import Conversion
from keepwarm.engine.models.convert.architectures import Llama
from keepwarm.engine.models.hub import Repository
from keepwarm.engine.models.references import parse_reference
from keepwarm.engine.runtimes.executorch.requirements import require_executorch
from keepwarm.engine.runtimes.executorch.tokenizer import COMPANIONS, TOKENIZER
from keepwarm.engine.types.errors import InvalidRequestError, NotFoundError

log = logging.getLogger("keepwarm.export")

CONTEXT = 4096


@dataclass(frozen=True)
class Recipe:
    bits: int | None = None  # of a weight; None keeps them as 32-bit floats
    context: int | None = None


def export(source: str, models: Path, recipe: Recipe) -> Path:
    """`source` is a folder, or `ORG/REPO` on the hub. Gives the new file, under `models`."""
    require_executorch("Exporting")
    if (folder := Path(source)).is_dir():
        name = folder.resolve().name
        weights = sorted(path for path in folder.iterdir() if pull.WEIGHTS.fullmatch(path.name))
        if not weights:
            raise NotFoundError(f"{folder} has no model.safetensors. Name a checkpoint's folder.")
        return export_checkpoint(folder, lambda: weights, models / name, recipe)
    reference = parse_reference(source)
    if reference is None or reference.label or reference.path:
        raise InvalidRequestError(f"{source!r} is neither a folder nor a repository, ORG/REPO.")
    with Repository(reference.repository, reference.revision) as repository:
        if not pull.is_checkpoint(files := repository.files()):
            raise NotFoundError(f"{repository.name} holds no safetensors. Name the original model.")
        with pull.scratch_in(target := models / repository.name) as scratch:
            pull.fetch_descriptions(repository, files, scratch)
            return export_checkpoint(
                scratch, lambda: pull.fetch_weights(repository, files, scratch), target, recipe
            )


def export_checkpoint(
    folder: Path, weights: Callable[[], list[Path]], target: Path, recipe: Recipe
) -> Path:
    conversion = Conversion(target.name, folder)
    if not isinstance(shape := conversion.model, Llama) or conversion.projector:
        raise conversion.refusal("only Llama models are exported")
    context = min(recipe.context or CONTEXT, shape.count("max_position_embeddings"))
    files = weights()
    log.info("Exporting %s with a context of %d. That takes minutes.", target.name, context)
    file = target / f"{target.name}-{f'int{recipe.bits}' if recipe.bits else 'f32'}.pte"
    temporary = file.with_name(f".{os.getpid()}.pte")
    from keepwarm.engine.runtimes.executorch import native

    with native.silence(native.STDERR):  # torch prints hundreds of irrelevant lines
        from keepwarm.engine.runtimes.executorch.export import llama, lower

        with conversion.explaining():
            decoder = llama.from_checkpoint(conversion.tensors(files), shape, context)
        if recipe.bits:
            lower.quantize(decoder, recipe.bits)
        program = lower.to_program(decoder, context, lower.constants_of(shape.config))
    target.mkdir(parents=True, exist_ok=True)
    for name in (TOKENIZER, *COMPANIONS):
        if (folder / name).exists() and not folder.samefile(target):
            shutil.copyfile(folder / name, target / name)
    try:
        with temporary.open("wb") as out:
            program.write_to_file(out)
        return temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
