"""Fetch a model from the hub: its GGUF files, or else its safetensors, converted."""

import fcntl
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path, PurePosixPath

from keepwarm.engine.models.choice import choose, fits, gguf_models, is_gguf, shards_of
from keepwarm.engine.models.companions import PROJECTOR, projectors_for
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.hub import RefusedError, RemoteFile, Repository
from keepwarm.engine.models.naming import model_id
from keepwarm.engine.models.receipts import has_changed, listed_as, receipt_of, receipted
from keepwarm.engine.models.references import (
    Reference,
    advice_on_short_names,
    listed_name,
    parse_reference,
)
from keepwarm.engine.models.starter import SECOND_CHOICE, STARTER
from keepwarm.engine.models.stores import owner_of
from keepwarm.engine.types.errors import InvalidRequestError, ModelError, NotFoundError, StateError
from keepwarm.engine.types.units import format_size

log = logging.getLogger("keepwarm.pull")

WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
DESCRIPTIONS = re.compile(
    r"(config|generation_config|modules|tokenizer|tokenizer_config|\d+_Pooling/config)\.json"
    r"|(preprocessor_config|chat_template)\.json|chat_template\.jinja"
)


@dataclass(frozen=True)
class Wishes:
    memory: int | None = None  # that the model should fit in
    approve: Callable[[str], None] = lambda _: None  # is told what will be downloaded; may raise
    progress: Callable[[int, int], None] = lambda *_: None  # bytes so far, and in all


def pull(text: str, folder: Path, wishes: Wishes | None = None) -> Path:
    """Put a model under `folder`, and return the path of its first file."""
    if not (reference := parse_reference(text) or origin_of(text, folder)):
        advice = advice_on_short_names(text)
        raise InvalidRequestError(f"{text[:200]!r} does not name a repository. {advice}")
    if owner := owner_of(folder, [folder]):
        raise InvalidRequestError(
            f"{folder} is {owner}'s. Put a folder of your own first in models."
        )
    try:
        return fetch(
            reference,
            listed_name(text) if parse_reference(text) else "",
            folder,
            wishes or Wishes(),
        )
    except OSError as error:
        raise StateError(
            f"The model cannot be written in {folder}: {error.strerror or error}. "
            "Mend that and pull again, which goes on from where it stopped."
        ) from error


def origin_of(model: str, folder: Path) -> Reference | None:
    """Of a file that was pulled, by its id. A projector is pulled again with its model."""
    for file in sorted(folder.glob("*/*/**/*.gguf")):
        if model_id(file.name) != model:
            continue
        if receipt_of(file).exists() or describe((file,)).problem:
            beside = sorted(file.parent.glob("*.gguf")) if PROJECTOR.search(model) else [file]
            whole = (model_id(each.name) for each in beside if not PROJECTOR.search(each.name))
            return Reference("/".join(file.relative_to(folder).parts[:2]), next(whole, None))
    return None


def fetch(reference: Reference, asked: str, folder: Path, wishes: Wishes) -> Path:
    """`asked` is the name to list it under."""
    name = reference.repository
    with Repository(name, reference.revision) as repository, one_at_a_time(folder, name):
        files = repository.files()
        if models := gguf_models({path: file.size for path, file in files.items()}, reference.path):
            chosen = choose(reference, models, wishes.memory)
            return listed_as(asked, download_gguf(repository, files, chosen, folder / name, wishes))
        if is_checkpoint(files) and not is_gguf(reference.path):
            with scratch_in(folder / name) as scratch:
                label = reference.label and reference.label.removeprefix(f"{scratch.parent.name}-")
                return listed_as(asked, convert(repository, files, label, scratch, wishes))
    if reference.path:
        raise NotFoundError(f"{name} has no model at {reference.path}. Check the address.")
    raise NotFoundError(f"{name} holds no GGUF or safetensors model. Look for a GGUF build of it.")


@contextmanager
def one_at_a_time(folder: Path, name: str) -> Iterator[None]:
    """Two pulls of a repository would write to the same files."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / name, os.O_RDONLY)
    try:
        with suppress(OSError):  # Android's shared storage has no locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another pull of %s", name)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with suppress(OSError):  # unless something has been pulled
            (folder / name).rmdir()
            (folder / name).parent.rmdir()
        os.close(descriptor)


def pull_starter(folder: Path) -> Path:
    log.info("There is no chat model yet, so keepwarm is fetching %s", STARTER)
    try:
        return pull(STARTER, folder)
    except RefusedError:
        log.info("The hub refused that model, so keepwarm is fetching %s", SECOND_CHOICE)
        return pull(SECOND_CHOICE, folder)


def download_gguf(
    repository: Repository,
    files: Mapping[str, RemoteFile],
    first: PurePosixPath,
    folder: Path,
    wishes: Wishes,
) -> Path:
    shards = shards_of(first)
    if missing := next((shard for shard in shards if shard not in files), None):
        raise ModelError(f"{repository.name} lacks the shard {missing}. Choose another model.")
    top = (path for path in files if "/" not in path and is_gguf(path) and path not in shards)
    projectors = projectors_for(first.name, filter(PROJECTOR.search, top))[:1]
    # The projector comes first, so that the model is never there without it.
    targets = {name: first.with_name(name) for name in projectors} | dict(
        zip(shards, shards, strict=True)
    )
    announce(repository, model_id(first.name), [files[path] for path in targets], wishes)
    for path, target in targets.items():
        with receipted(folder / target):
            repository.download(files[path], folder / target)
    return folder / first


def announce(repository: Repository, what: str, wanted: list[RemoteFile], wishes: Wishes) -> None:
    """Before they are downloaded, in that order."""
    *starts, total = accumulate((file.size for file in wanted), initial=0)
    offer = f"{what} ({format_size(total)}) from {repository.name}"
    if not fits(total, wishes.memory):
        offer += f", which may be too large for this device's {format_size(wishes.memory or 0)}"
    wishes.approve(offer)
    log.info("Fetching %s", offer)
    before = dict(zip(wanted, starts, strict=True))
    repository.on_bytes = lambda file, count: wishes.progress(before[file] + count, total)


def is_checkpoint(paths: Collection[str]) -> bool:
    return "config.json" in paths and any(map(WEIGHTS.fullmatch, paths))


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """The downloads stay only after a failure that a second pull can get past."""
    scratch = folder / ".safetensors"
    try:
        yield scratch
    except BaseException as error:
        if isinstance(error, ModelError) or not any(scratch.glob("*.safetensors*")):
            shutil.rmtree(scratch, ignore_errors=True)
        raise
    shutil.rmtree(scratch)


def fetch_descriptions(repository: Repository, files: Mapping[str, RemoteFile], to: Path) -> None:
    """The small files come first, so that a model we cannot convert costs no download."""
    for path in filter(DESCRIPTIONS.fullmatch, files):
        repository.download(files[path], to / path)


def fetch_weights(
    repository: Repository, files: Mapping[str, RemoteFile], to: Path, wishes: Wishes | None = None
) -> list[Path]:
    weights = [files[path] for path in sorted(files) if WEIGHTS.fullmatch(path)]
    announce(repository, "the weights", weights, wishes or Wishes())
    for file in weights:
        repository.download(file, to / file.path)
    return [to / file.path for file in weights]


def is_sound(converted: Path) -> bool:
    """The hub has no hash of it to compare with."""
    return not (has_changed(converted) or describe((converted,)).problem)


def convert(
    repository: Repository,
    files: Mapping[str, RemoteFile],
    quantization: str | None,
    scratch: Path,
    wishes: Wishes,
) -> Path:
    from keepwarm.engine.models.convert import Conversion  # numpy and gguf are slow to import

    fetch_descriptions(repository, files, scratch)
    conversion = Conversion(repository.name, scratch, quantization)
    target = scratch.with_name(f"{scratch.parent.name}-{conversion.quantization}.gguf")
    projector = target.with_name(f"mmproj-{target.name}")
    if is_sound(target) and (is_sound(projector) or not conversion.projector):
        return target
    weights = fetch_weights(repository, files, scratch, wishes)
    log.info("Converting them to %s", conversion.quantization)
    temporary = scratch / f"{os.getpid()}.gguf"
    if conversion.projector:  # first, so that the model is never there without it
        conversion.projector.write(weights, temporary)
        with receipted(projector):
            temporary.replace(projector)
    conversion.write(weights, temporary)
    with receipted(target):
        return temporary.replace(target)
