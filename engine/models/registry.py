"""The models on disk, by name. A header is read when first needed, and again if it changes."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.discover import Shards, discover
from keepwarm.engine.models.naming import model_id, printable
from keepwarm.engine.models.stamps import Stamp, stamp
from keepwarm.engine.types.errors import InvalidRequestError, ModelError, NotFoundError
from keepwarm.engine.types.model_info import RUNNABLE, ModelInfo, ModelKind

log = logging.getLogger("keepwarm.models")

KINDS: dict[ModelKind, str] = {
    "chat": "a chat model",
    "embedding": "an embedding model",
    "reranker": "a reranker",
    "projector": "a vision or audio projector",
    "adapter": "a LoRA adapter or control vector",
    "vocabulary": "a vocabulary without weights",
}
MOST_LISTED = 20


def require_runnable(info: ModelInfo) -> None:
    require(info, info.kind if info.kind in RUNNABLE else "chat")


def require(info: ModelInfo, kind: ModelKind) -> None:
    if info.problem:
        raise ModelError(info.problem, "model")
    if info.kind != kind:
        raise ModelError(
            f"{info.id} is {KINDS[info.kind]}, and this needs {KINDS[kind]}. "
            "`keepwarm models` shows what each file is.",
            "model",
        )


class Registry:
    def __init__(
        self, files: Sequence[Path], folders: Sequence[Path], aliases: Mapping[str, str]
    ) -> None:
        self._files = [file.absolute() for file in files]
        self._folders = [folder.absolute() for folder in folders]
        self._aliases = aliases
        self._lock = threading.Lock()
        self._ids: dict[str, Shards] = {}
        self._read: dict[Shards, tuple[list[Stamp], ModelInfo]] = {}

    def scan(self) -> list[ModelInfo]:
        """Every model there is now, usable or not: the named files, then the folders' models."""
        with self._lock:
            self._index()
            return [self._info(name) for name in self._ids]

    def find(self, name: str) -> ModelInfo:
        """The usable model with this id or alias. Only a miss walks the folders."""
        with self._lock:
            found = self._resolve(name)
            if found is None or not stamp(self._ids[found][0]).mode:
                self._index()
                found = self._resolve(name)
            if found is None:
                raise NotFoundError(self._explain_miss(name), "model")
            info = self._info(found)
        if info.problem:
            raise ModelError(info.problem, "model")
        return info

    def default(self, kind: ModelKind, preferred: Iterable[str | None]) -> ModelInfo:
        """For a request that names no model: the first usable of `preferred`, else the only one."""
        for name in filter(None, preferred):
            with suppress(NotFoundError, ModelError):
                if (info := self.find(name)).kind == kind:
                    return info
        found = [info for info in self.scan() if info.kind == kind]
        if len(found) == 1:
            return found[0]
        if not found:
            remedy = "keepwarm pull --starter" if kind == "chat" else "keepwarm pull ORG/REPO"
            raise NotFoundError(f"There is no {kind} model. Get one with `{remedy}`.", "model")
        names = ", ".join(info.id for info in found[:MOST_LISTED])
        raise InvalidRequestError(f"Name a model. There are several: {names}.", "model")

    def _resolve(self, name: str) -> str | None:
        names = dict(self._aliases) | {known: known for known in self._ids}
        folded = name.casefold()
        meant = names.get(name) or next((names[n] for n in names if n.casefold() == folded), None)
        return meant if meant in self._ids else None

    def _index(self) -> None:
        models = discover(self._files, self._folders)
        self._read = {shards: self._read[shards] for shards in models if shards in self._read}
        namesakes = defaultdict(list)
        for shards in models:
            namesakes[model_id(shards[0].name)].append(shards)
        self._ids = {}
        for name, rivals in namesakes.items():
            if len(rivals) > 1:  # a broken file must not take a sound one's name
                rivals.sort(key=lambda shards: self._describe(shards).kind == "invalid")
            self._ids[name] = rivals[0]
            for shards in rivals[1:]:
                longer = f"{name}@{printable(shards[0].parent.name)}"
                options = (f"{longer}-{number}" if number > 1 else longer for number in count(1))
                free = next(o for o in options if o not in self._ids and o not in namesakes)
                self._ids[free] = shards

    def _info(self, name: str) -> ModelInfo:
        info = self._describe(self._ids[name])
        return info if info.id == name else replace(info, id=name)

    def _describe(self, shards: Shards) -> ModelInfo:
        stamps = [stamp(path) for path in shards]
        known_stamps, known = self._read.get(shards, (None, None))
        if known and stamps == known_stamps:
            return known
        info = describe(shards)
        # A file that is still being copied has a new problem at every look.
        if info.problem and not (known and known.problem):
            log.warning("%s", info.problem)
        self._read[shards] = stamps, info
        return info

    def _explain_miss(self, name: str) -> str:
        missing = f"There is no model {name[:200]!r}"
        if name in self._aliases:
            missing = f"The alias {name!r} stands for {self._aliases[name]!r}, which is not there"
        usable = [known for known in self._ids if self._info(known).kind in RUNNABLE]
        if not usable:
            return f"{missing}, nor any other. Get one with `keepwarm pull`."
        listed = ", ".join(usable[:MOST_LISTED])
        if len(usable) > MOST_LISTED:
            listed += f" and {len(usable) - MOST_LISTED} more"
        return f"{missing}. The models are: {listed}."
