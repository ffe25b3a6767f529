"""Fetch a model from the hub: its GGUF files, or else its safetensors, converted."""

import logging
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from keepwarm.engine.models.companions import PROJECTOR, projectors_for
from keepwarm.engine.models.hub import RefusedError, RemoteFile, Repository
from keepwarm.engine.models.naming import model_id, shard_names
from keepwarm.engine.models.starter import SECOND_CHOICE, STARTER
from keepwarm.engine.types.errors import InvalidRequestError, ModelError, NotFoundError
from keepwarm.engine.types.units import format_size

log = logging.getLogger("keepwarm.pull")

REFERENCE = re.compile(r"(?:(?:https://)?(?:hf|huggingface)\.co/)?(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")
PREFERRED_QUANTIZATIONS = ("Q4_K_M", "Q8_0")
ACCESSORY = re.compile("mmproj|imatrix", re.IGNORECASE)
WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
DESCRIPTIONS = re.compile(
    r"(config|generation_config|modules|tokenizer|tokenizer_config|\d+_Pooling/config)\.json"
    r"|(preprocessor_config|chat_template)\.json|chat_template\.jinja"
)


def pull(reference: str, folder: Path) -> Path:
    """Put `ORG/REPO[:QUANT]` under `folder`, and return the path of its first file."""
    parts = REFERENCE.fullmatch(reference)
    if parts is None:
        raise InvalidRequestError(
            f"{reference!r} does not name a repository. Write ORG/REPO or ORG/REPO:QUANT."
        )
    name, quantization = parts.groups()
    with Repository(name) as repository:
        files = repository.files()
        if models := gguf_models(files):
            chosen = choose(name, models, quantization)
            return download_gguf(repository, files, chosen, folder / name)
        if is_checkpoint(files):
            with scratch_in(folder / name) as scratch:
                return convert(repository, files, quantization, scratch)
    raise NotFoundError(f"{name} holds no GGUF or safetensors model. Look for a GGUF build of it.")


def pull_starter(folder: Path) -> Path:
    log.info("There is no chat model yet, so keepwarm is fetching %s", STARTER)
    try:
        return pull(STARTER, folder)
    except RefusedError:
        log.info("The hub refused that model, so keepwarm is fetching %s", SECOND_CHOICE)
        return pull(SECOND_CHOICE, folder)


def gguf_models(paths: Collection[str]) -> list[PurePosixPath]:
    """The first file of each model."""
    files = filter(is_gguf, map(PurePosixPath, paths))
    firsts = {file.with_name(shard_names(file.name)[0]) for file in files}
    return sorted(file for file in firsts if not ACCESSORY.search(file.name))


def is_gguf(path: PurePosixPath) -> bool:
    return path.suffix.lower() == ".gguf"


def choose(name: str, models: list[PurePosixPath], wanted: str | None) -> PurePosixPath:
    if wanted is None and len(models) == 1:
        return models[0]
    for label in [wanted] if wanted else PREFERRED_QUANTIZATIONS:
        word = re.compile(rf"(?<![^-._/]){re.escape(label)}(?![^-./])", re.IGNORECASE)
        exact = [model for model in models if label.lower() == model_id(model.name).lower()]
        if matching := exact or [model for model in models if word.search(str(model))]:
            if len(matching) == 1:
                return matching[0]
            choices = ", ".join(map(str, matching))
            raise NotFoundError(
                f"{name} has several {label} models. After ':', name one: {choices}"
            )
    choices = ", ".join(model_id(model.name) for model in models)
    missing = wanted or " or ".join(PREFERRED_QUANTIZATIONS)
    raise NotFoundError(f"{name} has no {missing} model. After ':', name one: {choices}")


def download_gguf(
    repository: Repository, files: Mapping[str, RemoteFile], first: PurePosixPath, folder: Path
) -> Path:
    shards = [str(first.with_name(name)) for name in shard_names(first.name)]
    if missing := next((shard for shard in shards if shard not in files), None):
        raise ModelError(f"{repository.name} lacks the shard {missing}. Choose another model.")
    top = (path for path in files if "/" not in path and is_gguf(PurePosixPath(path)))
    projectors = projectors_for(first.name, filter(PROJECTOR.search, top))
    size = format_size(sum(files[path].size for path in shards + projectors[:1]))
    log.info("Fetching %s (%s) from %s", model_id(first.name), size, repository.name)
    for shard in shards:
        repository.download(files[shard], folder / shard)
    for name in projectors[:1]:
        repository.download(files[name], folder / first.with_name(name))
    return folder / first


def is_checkpoint(paths: Collection[str]) -> bool:
    return "config.json" in paths and any(map(WEIGHTS.fullmatch, paths))


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """The downloads stay only after a failure that a second pull can get past."""
    scratch = folder / ".safetensors"
    try:
        yield scratch
    except ModelError:
        shutil.rmtree(scratch)
        raise
    shutil.rmtree(scratch)


def fetch_descriptions(repository: Repository, files: Mapping[str, RemoteFile], to: Path) -> None:
    """The small files come first, so that a model we cannot convert costs no download."""
    for path in filter(DESCRIPTIONS.fullmatch, files):
        repository.download(files[path], to / path)


def fetch_weights(repository: Repository, files: Mapping[str, RemoteFile], to: Path) -> list[Path]:
    weights = [files[path] for path in sorted(files) if WEIGHTS.fullmatch(path)]
    size = format_size(sum(file.size for file in weights))
    log.info("Fetching the weights of %s (%s)", repository.name, size)
    for file in weights:
        repository.download(file, to / file.path)
    return [to / file.path for file in weights]


def convert(
    repository: Repository, files: Mapping[str, RemoteFile], quantization: str | None, scratch: Path
) -> Path:
    from keepwarm.engine.models.convert import Conversion  # numpy and gguf are slow to import

    fetch_descriptions(repository, files, scratch)
    conversion = Conversion(repository.name, scratch, quantization)
    target = scratch.with_name(f"{scratch.parent.name}-{conversion.quantization}.gguf")
    if target.exists():
        return target
    weights = fetch_weights(repository, files, scratch)
    log.info("Converting them to %s", conversion.quantization)
    temporary = scratch / f"{os.getpid()}.gguf"
    if conversion.projector:  # first, so that the model is never there without it
        conversion.projector.write(weights, temporary)
        temporary.replace(target.with_name(f"mmproj-{target.name}"))
    conversion.write(weights, temporary)
    return temporary.replace(target)
