"""The engine, as a program sees it."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from keepwarm.engine.ipc.messages import (
    Count,
    Embed,
    Generate,
    Render,
    Rerank,
    Result,
    Tokenize,
    Work,
)
from keepwarm.engine.models import deletion
from keepwarm.engine.models.catalog import is_path
from keepwarm.engine.models.downloads import Downloads
from keepwarm.engine.models.naming import model_id
from keepwarm.engine.models.registry import Registry, require, require_runnable
from keepwarm.engine.models.stamps import stamp
from keepwarm.engine.models.starter import defaults_for
from keepwarm.engine.models.template import template_source
from keepwarm.engine.sessions.format.migration import migrate
from keepwarm.engine.sessions.format.names import LEDGER
from keepwarm.engine.sessions.manager import archive
from keepwarm.engine.sessions.manager.sessions import Sessions
from keepwarm.engine.sessions.manager.storage import SESSIONS, StorageManager
from keepwarm.engine.state import chats, lock
from keepwarm.engine.supervisor.plan import memory_budget
from keepwarm.engine.supervisor.pool import Pool
from keepwarm.engine.supervisor.power import Power
from keepwarm.engine.supervisor.stream import Stream, gather
from keepwarm.engine.types.errors import (
    EngineError,
    InvalidRequestError,
    ModelError,
    NotFoundError,
    StateError,
    WorkerError,
)
from keepwarm.engine.types.events import Embeddings, Ranking, Reply, Statistics, Tokens
from keepwarm.engine.types.model_info import RUNNABLE, ModelInfo, ModelKind
from keepwarm.engine.types.request import Request
from keepwarm.engine.types.settings import ModelSettings, Settings, overlay
from keepwarm.engine.types.status import DiskUsage, ModelStatus, Saved, Session, SharedUsage

if TYPE_CHECKING:
    from keepwarm.engine.sessions.shared.tier import SharedTier

log = logging.getLogger("keepwarm.engine")

HOUSEKEEPING_EVERY = 2.0  # seconds
TIDY_EVERY = 30  # rounds of housekeeping


class Engine:
    """Serves the given files and the models in `settings.models`. Safe to share between threads.

    The first of `models`, be it a file or an id, answers the requests that name none.
    """

    def __init__(self, *models: str | PathLike[str], settings: Settings | None = None) -> None:
        self._settings = settings = settings or Settings()
        files = [Path(model) for model in models if is_path(model)]
        self._named = [model_id(Path(m).name) if is_path(m) else str(m) for m in models]
        self._registry = Registry.of(settings, files)
        self._shared: SharedTier | None = None
        if settings.shared_store:
            from keepwarm.engine.sessions.shared import tier

            objects = tier.connect(settings.shared_store)
        self._ownership = lock.Ownership(settings.state)
        migrate(settings.state / SESSIONS)
        self._storage = StorageManager(settings.state, settings.max_disk, self._ownership.require)
        self._sessions = Sessions(self._storage)
        if settings.shared_store:
            limits = settings.max_shared, settings.expire_after
            self._shared = tier.SharedTier(objects, self._storage, *limits)
            self._shared.start()
            self._sessions = self._shared.sessions
        elif (settings.state / LEDGER).exists():
            from keepwarm.engine.sessions.shared.detached import DetachedSessions

            self._sessions = DetachedSessions(self._storage)
        chats.migrate(settings.state, self._sessions.page)
        self._pool = Pool(settings, self._storage)
        self.records = (self._shared or self._storage).records
        self.downloads = Downloads(settings.models, lambda: memory_budget(settings))
        self._closing = threading.Event()
        self._housekeeper = threading.Thread(target=self._keep_house, daemon=True)
        self._housekeeper.start()

    def stream(self, request: Request) -> Stream:
        """The reply's events as they come. Closing the stream stops the work."""
        info = self._find(request.model, "chat")
        lora = request.lora or self._pool.scales.get(info.id, ())
        return self._pool.ask(info, Generate(replace(request, lora=lora)))

    def generate(self, request: Request) -> Reply:
        with self.stream(request) as events:
            return gather(events)

    def count_tokens(self, request: Request) -> int:
        return self._answer(self._find(request.model, "chat"), Count(request))

    def render(self, request: Request) -> str:
        """The prompt that the chat template makes of a request's messages."""
        return self._answer(self._find(request.model, "chat"), Render(request))

    def tokenize(
        self,
        text: str | Sequence[int],
        model: str | None = None,
        *,
        add_special: bool = False,
        parse_special: bool = True,
    ) -> Tokens:
        """A text's tokens, or the pieces of these ids. `add_special` adds BOS and the like."""
        info = self._registry.find(model) if model else self._default(*RUNNABLE)
        require_runnable(info)
        return self._answer(info, Tokenize(text, add_special, parse_special))

    def embed(
        self,
        texts: Sequence[str | Sequence[int]],
        model: str | None = None,
        *,
        truncate: bool | None = None,
    ) -> Embeddings:
        return self._answer(self._find(model, "embedding"), Embed(texts, truncate))

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        model: str | None = None,
        *,
        truncate: bool = True,
        raw: bool = False,
    ) -> Ranking:
        """Each document's relevance to the query, from 0 to 1, or with `raw` the model's logit."""
        return self._answer(self._find(model, "reranker"), Rerank(query, documents, truncate, raw))

    @property
    def last_statistics(self) -> Statistics | None:
        """Of the reply that finished last."""
        return self._pool.last_statistics

    def reset(self) -> None:
        """Forget the conversations that are in memory. Those on disk stay."""
        self._pool.forget()

    def close(self) -> None:
        """Save what is under way, and end it with a `WorkerError`."""
        self._closing.set()
        self._pool.close()
        self._housekeeper.join()
        self._pool.savings.close()
        self._pool.digests.close()
        if self._shared:
            self._shared.close()
        self._storage.close()
        self._ownership.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def models(self) -> list[ModelStatus]:
        """Every model file there is, usable or not, and any loaded model whose file has gone."""
        infos = {info.id: info for info in self._registry.scan()}
        for model in self._pool.loaded():
            infos.setdefault(model.info.id, model.info)
        return list(map(self._pool.status, infos.values()))

    def model(self, name: str | None = None, *, kind: ModelKind = "chat") -> ModelStatus:
        """Without a name, the model of that kind that a request which names none would get."""
        info = self._default(kind) if name is None else self._locate(name)
        if info.problem:
            raise ModelError(info.problem, "model")
        return self._pool.status(info)

    def chat_template(self, model: str) -> str:
        """Its source, without loading the model. Empty if the file has none."""
        info = self._registry.find(model)
        return template_source(info, self._settings.for_model(info.id).template)

    def pull(
        self,
        reference: str,
        progress: Callable[[int, int], None] = lambda *_: None,
        approve: Callable[[str], None] = lambda _: None,
    ) -> ModelStatus:
        """From Hugging Face into the first models folder. `progress` gets bytes and a total.

        `approve` is first told what would be downloaded. Either may raise, which ends the pull.
        """
        from keepwarm.engine.models.pull import Wishes, pull  # slow to import

        if not self._settings.models:
            raise InvalidRequestError("There is no models folder to pull into.", "model")
        wishes = Wishes(memory_budget(self._settings), approve, progress)
        path = pull(reference, self._settings.models[0], wishes)
        found = (i for i in self._registry.scan() if stamp(i.files[0]).inode == stamp(path).inode)
        return self._pool.status(next(found))

    def copy_model(self, model: str, name: str) -> None:
        """Gives it another name, which lasts. `delete_model` of that name removes only the name."""
        self._registry.copy(model, name)

    def model_settings(self, model: str) -> ModelSettings:
        """Those that it comes with, beneath the user's."""
        info = self._registry.find(model)
        return overlay(defaults_for(info), self._settings.for_model(info.id))

    def delete_model(self, model: str, *, is_owner: bool = True) -> str:
        """Its files, unless it has open requests. Its sessions stay. Gives its id.

        For anyone but the owner, it deletes only what `pull` downloaded.
        """
        if copy := self._registry.delete_copy(model):
            return copy
        info = self._locate(model, only_one=True)
        files = self.files_to_delete(model, is_owner=is_owner)
        if self._pool.status(info).requests:
            raise InvalidRequestError(
                f"{info.id} is answering. Wait, or end that with `keepwarm stop`.", "model"
            )
        self._pool.unload(info.id)
        deletion.delete(files, self._settings.models)
        return info.id

    def files_to_delete(self, model: str, *, is_owner: bool = True) -> list[Path]:
        """What `delete_model` would delete."""
        info, folders = self._locate(model, only_one=True), self._settings.models
        return deletion.files_to_delete(info, self._registry.scan(), folders, is_owner)

    def scale_adapters(self, lora: Sequence[tuple[int, float]], model: str | None = None) -> None:
        """For requests without a `lora`, until the engine closes. Those not listed are off."""
        self._pool.scale_adapters(self._find(model, "chat"), dict(lora))

    def keep_loaded(self, model: str, seconds: float) -> None:
        """In place of `unload_after`, until the model is next unloaded."""
        self._pool.keep_loaded(self._registry.find(model).id, seconds)

    def loaded(self) -> list[ModelStatus]:
        """The models that are loading or ready. Reads no file."""
        return self._pool.loaded()

    def preload(self) -> None:
        """Start to load the model that a request which names none would get, if there is one."""
        try:
            self._pool.worker(self._find(None, "chat"))
        except (NotFoundError, InvalidRequestError):
            pass
        except EngineError as error:
            log.warning("%s", error)

    def load(self, model: str) -> None:
        info = self._registry.find(model)
        require_runnable(info)
        worker = self._pool.worker(info)
        worker.settled.wait()
        if worker.failure:
            raise worker.failure

    def unload(self, model: str, *, force: bool = False) -> None:
        """Waits for its open requests, or with `force` saves them and ends them with an error."""
        self._pool.unload(self._locate(model).id, force)

    def sessions(self, limit: int | None = None, after: str | None = None) -> list[Session]:
        """The one used last comes first. `after` is the id of the last one on the page before."""
        return self._sessions.page(limit, after)

    def count_sessions(self) -> int:
        return self._sessions.count()

    def session(self, session: str) -> Session:
        """Here and below, the beginning of an id is enough if only one session has it."""
        return self._sessions.describe(session)

    def pin_session(self, session: str, pinned: bool = True) -> Session:
        """A pinned session is neither evicted nor expired."""
        return self._sessions.pin(session, pinned)

    def delete_session(self, session: str) -> str:
        """With every other copy of its text in the state folder. Gives its whole id."""
        return self._sessions.delete(session)

    def delete_sessions(self, model: str | None = None) -> None:
        """Those of a model, pinned or not. Without one, all of them and all that tells of them."""
        if model is not None:
            self._sessions.delete_of_model(self._settings.aliases.get(model, model))
            return
        self._sessions.delete_all()
        self._pool.savings.clear()

    def export_session(self, session: str) -> Iterator[bytes]:
        return archive.export_session(self._storage, session)

    def import_session(self, file: BinaryIO) -> Session:
        return archive.import_session(self._storage, file)

    def disk_usage(self) -> DiskUsage:
        return self._storage.usage()

    def shared_usage(self) -> SharedUsage | None:
        return self._shared.usage() if self._shared else None

    def saved(self) -> Saved:
        return self._pool.savings.total()

    def _answer(self, info: ModelInfo, work: Work[Result]) -> Result:
        with self._pool.ask(info, work) as answers:
            for answer in answers:
                return answer
        raise WorkerError("The request was cancelled.")

    def _locate(self, name: str, *, only_one: bool = False) -> ModelInfo:
        """Usable or not. One that is loaded may have lost its file."""
        loaded = (model.info for model in self._pool.loaded() if model.info.id == name)
        return next(loaded, None) or self._registry.locate(name, only_one=only_one)

    def _find(self, name: str | None, kind: ModelKind) -> ModelInfo:
        info = self._registry.find(name) if name else self._default(kind)
        require(info, kind)
        return info

    def _default(self, *kinds: ModelKind) -> ModelInfo:
        """The first that was named at start, else the one used last, else the only one."""
        preferred = [*self._named, self._pool.digests.last_used]
        for kind in kinds[:-1]:
            with suppress(NotFoundError):
                return self._registry.default(kind, preferred)
        return self._registry.default(kinds[-1], preferred)

    def _keep_house(self) -> None:
        rounds, power = 0, Power(self._pool)
        while not self._closing.wait(HOUSEKEEPING_EVERY):
            self._pool.unload_idle()
            self._pool.follow_cores()
            self._pool.ping()
            power.follow()
            expiry = self._settings.expire_after
            if rounds % TIDY_EVERY == 0 or (expiry and expiry < 3600):
                try:
                    self._sessions.tidy(expiry)
                except (OSError, StateError) as error:
                    log.warning("The state folder could not be tidied: %s", error)
            self._storage.sync_when_quiet(self._closing)
            rounds += 1
