"""The models on disk, by name. A header is read when first needed, and again if it changes."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from keepwarm.engine.models import copies
from keepwarm.engine.models.choice import PREFERRED
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.discover import Shards, discover
from keepwarm.engine.models.naming import model_id, plain, printable
from keepwarm.engine.models.ollama import Named, as_ollamas, ollama_models
from keepwarm.engine.models.receipts import pulled_as
from keepwarm.engine.models.references import (
    advice_on_sizes,
    has_label,
    parse_reference,
    references_in,
    short_names_of,
)
from keepwarm.engine.models.stamps import Stamp, stamp
from keepwarm.engine.models.stores import files_in, is_stale, other_stores, owner_of
from keepwarm.engine.types.errors import InvalidRequestError, ModelError, NotFoundError
from keepwarm.engine.types.model_info import RUNNABLE, ModelInfo, ModelKind
from keepwarm.engine.types.settings import Settings

log = logging.getLogger("keepwarm.models")

KINDS: dict[ModelKind, str] = {
    "chat": "a chat model",
    "embedding": "an embedding model",
    "reranker": "a reranker",
    "projector": "a vision or audio projector",
    "adapter": "a LoRA adapter or control vector",
    "draft_head": "a head that drafts for another model",
    "vocabulary": "a vocabulary without weights",
}
MOST_LISTED = 20
COPY_NAME = re.compile(r"\w[\w./-]{0,199}(:[\w.-]{1,80})?")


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


def own_first(models: list[ModelInfo]) -> list[ModelInfo]:
    """Other programs' models count only where there are none of ours."""
    return [info for info in models if not info.owner] or models


class Index(NamedTuple):
    """What one walk of the folders found."""

    files: Mapping[str, Shards]  # by id
    ollamas: Mapping[str, Named]
    pulled: Mapping[str, str]  # the id for each name that a model was pulled as
    copies: Mapping[str, str]  # likewise
    named: dict[ModelInfo, ModelInfo]  # a cache for `_with_names`, which every request calls


class Registry:
    """Each walk makes a new `Index`, so no lock is needed, and no request waits for another's."""

    def __init__(
        self,
        files: Sequence[Path],
        folders: Sequence[Path],
        aliases: Mapping[str, str],
        stores: Sequence[Path] = (),
        state: Path | None = None,
    ) -> None:
        """`stores` are other programs' folders."""
        self._files = [file.absolute() for file in files]
        self._folders = [folder.absolute() for folder in folders]
        self._aliases, self._stores, self._state = aliases, stores, state
        self._index = Index({}, {}, {}, {}, {})
        self._read: dict[Shards, tuple[list[Stamp], ModelInfo]] = {}

    @classmethod
    def of(cls, settings: Settings, files: Sequence[Path] = ()) -> "Registry":
        """Whoever names folders in place of the usual one gets only those."""
        looks = settings.other_stores and Settings().models[0] in settings.models
        stores = list(other_stores(settings.models)) if looks else []
        return cls(files, settings.models, settings.aliases, stores, settings.state)

    def scan(self) -> list[ModelInfo]:
        """Every model there is now, usable or not: the named files, then the folders' models."""
        index = self._walk()
        return [self._with_names(index, name) for name in index.files]

    def find(self, name: str) -> ModelInfo:
        """The same, if it is usable."""
        if (info := self.locate(name)).problem:
            raise ModelError(info.problem, "model")
        return info

    def locate(self, name: str, *, only_one: bool = False) -> ModelInfo:
        """By its id, an alias, or the name that it was pulled under. Only a miss walks folders.

        Of several that were pulled under that name, it gives the one that a pull would choose.
        """
        found = self._resolve(index := self._index, name)
        if found is None or not stamp(index.files[found][0]).mode or self._yields(index, found):
            found = self._resolve(index := self._walk(), name)
            if found is None or self._yields(index, found):
                found = self._pulled_as(index, name, only_one) or found
        if found is None:
            raise NotFoundError(self._explain_miss(index, name), "model")
        return self._with_names(index, found)

    def copy(self, source: str, name: str) -> None:
        """Gives a model another name."""
        model, index = self.find(source).id, self._walk()
        if not (self._state and COPY_NAME.fullmatch(name)):
            raise InvalidRequestError(f"{name[:200]!r} is not a name. Write NAME or NAME:TAG.")
        if self._resolve(index._replace(copies={}), name):
            raise InvalidRequestError(f"{name} is a model's name already. Choose another.")
        self.delete_copy(name)
        copies.change(self._state, name if ":" in name else f"{name}:latest", model)
        self._walk()

    def delete_copy(self, name: str) -> str | None:
        """Gives the name as it was listed, if it was a copy's."""
        index = self._walk()
        known = next((known for known in index.copies if plain(known) == plain(name)), None)
        if not (known and self._state) or self._resolve(index._replace(copies={}), name):
            return None
        copies.change(self._state, known, None)
        self._walk()
        return known

    def default(self, kind: ModelKind, preferred: Iterable[str | None]) -> ModelInfo:
        """For a request that names no model: the first usable of `preferred`, else the only one."""
        for name in filter(None, preferred):
            with suppress(NotFoundError, ModelError):
                if (info := self.find(name)).kind == kind:
                    return info
        found = own_first([info for info in self.scan() if info.kind == kind])
        if len(found) == 1:
            return found[0]
        if not found:
            remedy = "keepwarm pull --starter" if kind == "chat" else "keepwarm pull ORG/REPO"
            raise NotFoundError(f"There is no {kind} model. Get one with `{remedy}`.", "model")
        names = ", ".join(info.id for info in found[:MOST_LISTED])
        raise InvalidRequestError(f"Name a model. There are several: {names}.", "model")

    def _resolve(self, index: Index, name: str) -> str | None:
        """In any letter case, and with or without :latest."""
        names = {**index.copies, **self._aliases, **{known: known for known in index.files}}
        # An id comes first, unless it is that of a model of Ollama's that cannot run.
        names |= {n: m for n, m in index.pulled.items() if n not in names or self._yields(index, n)}
        alike = (meant for known, meant in names.items() if plain(known) == plain(name))
        meant = names.get(name) or min(alike, key=lambda m: m in index.ollamas, default=None)
        return meant if meant in index.files else None

    def _yields(self, index: Index, name: str) -> bool:
        return name in index.ollamas and bool(self._info(index, name).problem)

    def _pulled_as(self, index: Index, name: str, only_one: bool) -> str | None:
        references = references_in(name[:1000])
        covered = (
            self._info(index, known)
            for reference in references
            for known, shards in index.files.items()
            if reference.covers(shards[0])
        )
        infos = own_first([info for info in covered if info.kind in RUNNABLE])
        if only_one and infos[1:]:
            ids = ", ".join(info.id for info in infos[:MOST_LISTED])
            raise InvalidRequestError(
                f"{name!r} could be any of these, so name one: {ids}.", "model"
            )
        first = [info for info in infos if references[0].covers(info.files[0])] or infos
        usual = (info for label in PREFERRED for info in first if has_label(info.id, label))
        return next((info.id for info in (*usual, *first)), None)

    def _walk(self) -> Index:
        stores = [*self._folders, *self._stores]
        ollamas = {each.name: each for store in stores[::-1] for each in ollama_models(store)}
        blobs = {named.file.parent for named in ollamas.values()}
        borrowed = [file for store in self._stores for file in files_in(store)]
        found = discover(self._files, self._folders, borrowed)
        files = self._by_id(s for s in found if s[0].parent not in blobs or s[0] in self._files)
        ollamas = {name: each for name, each in ollamas.items() if name not in files}
        files |= {name: (named.file,) for name, named in ollamas.items()}
        self._read = {shards: read for shards in files.values() if (read := self._read.get(shards))}
        pulled = {known: name for name, s in files.items() if (known := pulled_as(s[0]))}
        copied = copies.read(self._state) if self._state else {}
        index = self._index = Index(files, ollamas, pulled, copied, {})
        return index

    def _by_id(self, models: Iterable[Shards]) -> dict[str, Shards]:
        namesakes, files = defaultdict(list), {}
        for shards in models:
            namesakes[model_id(shards[0].name)].append(shards)
        for name, rivals in namesakes.items():
            if len(rivals) > 1:  # a broken or outdated file must not take a sound one's name
                rivals.sort(key=lambda s: (self._describe(s).kind == "invalid", is_stale(s[0])))
            files[name] = rivals[0]
            for shards in rivals[1:]:
                longer = f"{name}@{printable(shards[0].parent.name)}"
                options = (f"{longer}-{number}" if number > 1 else longer for number in count(1))
                files[next(o for o in options if o not in files and o not in namesakes)] = shards
        return files

    def _info(self, index: Index, name: str) -> ModelInfo:
        info, named = self._describe(index.files[name]), index.ollamas.get(name)
        return as_ollamas(info, named) if named else replace(info, id=name)

    def _with_names(self, index: Index, name: str) -> ModelInfo:
        info = nameless = self._info(index, name)
        if known_already := index.named.get(nameless):
            return known_already
        asked = (known for known, meant in index.pulled.items() if meant == name)
        for short in *asked, *short_names_of(info.files[0], info.quantization):
            meant = self._resolve(index, short)
            if meant is None or self._yields(index, meant):
                meant = self._pulled_as(index, short, only_one=False)
            if meant == name:
                info = replace(info, short_name=short)
                break
        copied = tuple(known for known, meant in index.copies.items() if meant == name)
        return index.named.setdefault(nameless, replace(info, copies=copied))

    def _describe(self, shards: Shards) -> ModelInfo:
        stamps = [stamp(path) for path in shards]
        known_stamps, known = self._read.get(shards, (None, None))
        if known and stamps == known_stamps:
            return known
        info = replace(describe(shards), owner=owner_of(shards[0].parent, self._folders))
        # A file that is still being copied has a new problem at every look.
        if info.problem and not info.owner and not (known and known.problem):
            log.warning("%s", info.problem)
        self._read[shards] = stamps, info
        return info

    def _explain_miss(self, index: Index, name: str) -> str:
        missing = f"There is no model {name[:200]!r}"
        if name in self._aliases:
            missing = f"The alias {name!r} stands for {self._aliases[name]!r}, which is not there"
        usable = [known for known in index.files if self._info(index, known).kind in RUNNABLE]
        if parse_reference(name[:1000]):
            missing += f" (`keepwarm pull {printable(name[:200])}` downloads it)"
        elif sizes := advice_on_sizes(name[:1000]):
            missing += f" ({sizes})"
        if not usable:
            return f"{missing}, nor any other. Get one with `keepwarm pull`."
        listed = ", ".join(usable[:MOST_LISTED])
        if len(usable) > MOST_LISTED:
            listed += f" and {len(usable) - MOST_LISTED} more"
        return f"{missing}. The models are: {listed}."
