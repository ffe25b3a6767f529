"""The page's downloads of models. The server holds them, so they outlast the tab that began one."""

import logging
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Literal

from keepwarm.engine import Engine, EngineError, InvalidRequestError, ModelError, NotFoundError
from keepwarm.server.http.jsontext import Json

logger = logging.getLogger(__name__)

MOST_KEPT = 16  # downloads that run at once, and as many that have ended


class _InterruptedError(Exception):
    pass


@dataclass
class Download:
    name: str
    state: Literal["running", "done", "unfinished", "cancelled"] = "running"
    completed: int = 0  # bytes
    total: int = 0
    model: str | None = None  # its id, once it is done
    error: str | None = None

    def run(self, engine: Engine) -> None:
        try:
            self.model = engine.pull(self.name, self._note_progress).info.id
        except _InterruptedError:
            pass
        except (EngineError, OSError) as error:
            self.error = str(error)
        except Exception:  # or it would seem to run for ever
            logger.exception("The download of %r failed", self.name)
            self.error = "The server's log has the cause."
        if self.model or self.state == "running":
            self.state = "done" if self.model else "unfinished"

    def _note_progress(self, completed: int, total: int) -> None:
        if self.state == "cancelled":
            raise _InterruptedError
        self.completed, self.total = completed, total


@dataclass
class Downloader:
    """It runs one for each repository, since two would wait for each other."""

    engine: Engine
    _downloads: dict[str, Download] = field(default_factory=dict)  # by repository
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def listing(self) -> list[Json]:
        """With what a restart or a command has left unfinished."""
        left = self.engine.downloads.unfinished()
        found = {key: Download(each.name, "unfinished", each.size) for key, each in left.items()}
        own = {
            key: each for key, each in self._downloads.copy().items() if each.state != "cancelled"
        }
        return list(map(asdict, (found | own).values()))

    def offer(self, name: str) -> Json:
        """What would be downloaded, or the `model` if nothing need be."""

        def interrupt(offer: str) -> None:
            raise _InterruptedError(offer)

        with suppress(NotFoundError, ModelError):
            if self.engine.downloads.is_intact(info := self.engine.model(name).info):
                return {"model": info.id}
        self._require_room(name)
        try:
            return {"model": self.engine.pull(name, approve=interrupt).info.id}
        except _InterruptedError as offer:
            return {"offer": str(offer)}

    def start(self, name: str) -> None:
        with self._lock:
            self._require_room(name)
            ended = [key for key, each in self._downloads.items() if each.state != "running"]
            for key in ended[:-MOST_KEPT]:
                del self._downloads[key]
            download = self._downloads[self.engine.downloads.repository_of(name)] = Download(name)
        threading.Thread(target=download.run, args=[self.engine], daemon=True).start()

    def cancel(self, name: str) -> None:
        """Its files go at once, as a stalled download would not notice for a minute."""
        files = self.engine.downloads
        repository, is_writing = files.repository_of(name), False
        if (download := self._downloads.get(repository)) and download.state != "done":
            is_writing = download.state == "running" and download.total > 0
            download.state = "cancelled"
        if is_writing or repository in files.unfinished():
            files.discard(repository)

    def _require_room(self, name: str) -> None:
        running = {key: d.name for key, d in self._downloads.copy().items() if d.state == "running"}
        if other := running.get(self.engine.downloads.repository_of(name)):
            raise InvalidRequestError(f"{other} is being downloaded. Wait for it, or cancel it.")
        if len(running) >= MOST_KEPT:
            raise InvalidRequestError("Too many are running. Wait for one, or cancel it.")
