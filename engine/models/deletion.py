"""Deleting a model's files."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from keepwarm.engine.models.companions import projector_beside
from keepwarm.engine.models.receipts import receipt_of, was_pulled
from keepwarm.engine.types.errors import InvalidRequestError, NotOwnerError
from keepwarm.engine.types.model_info import ModelInfo


def files_to_delete(
    info: ModelInfo, others: Sequence[ModelInfo], folders: Sequence[Path], is_owner: bool
) -> list[Path]:
    """With its projector, unless another model has that too."""
    if info.owner:
        raise InvalidRequestError(f"{info.id} is {info.owner}'s, so delete it there.", "model")
    if copies := ", ".join(
        name for other in others if other.id == info.id for name in other.copies
    ):
        raise InvalidRequestError(
            f"{info.id} shares its files with {copies}, which would be lost. Delete that first.",
            "model",
        )
    place = info.files[0].parent.resolve()
    if not any(place.is_relative_to(folder.resolve()) for folder in folders):
        raise InvalidRequestError(
            f"{info.id} is not in a models folder, so it is yours to delete.", "model"
        )
    projector = projector_beside(info) if info.kind == "chat" else None
    sharing = (other for other in others if other.kind == "chat" and other.id != info.id)
    files = list(info.files)
    if projector and all(projector_beside(other) != projector for other in sharing):
        files += projector.files
    if not is_owner and (own := next(filterfalse(was_pulled, files), None)):
        raise NotOwnerError(f"Only the owner may delete {own.name}: keepwarm did not pull it.")
    return files


def delete(files: Sequence[Path], folders: Sequence[Path]) -> None:
    """And the folders that a pull made for them, if that leaves those empty."""
    try:
        for file in files:
            file.unlink(missing_ok=True)
            receipt_of(file).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidRequestError(
            f"{error.filename} cannot be deleted: {error.strerror}.", "model"
        ) from error
    roots = [folder.absolute() for folder in folders]
    with suppress(OSError):
        for parent in files[0].parents:
            if parent not in roots and any(map(parent.is_relative_to, roots)):
                parent.rmdir()
