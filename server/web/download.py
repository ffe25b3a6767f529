"""The page's download of a model. The server holds it, so it outlasts the tab that began it."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from keepwarm.engine import Engine, EngineError, ModelError, NotFoundError
from keepwarm.server.http.jsontext import Json

logger = logging.getLogger(__name__)


@dataclass
class Download:
    """It ends with the id of its `model`, or with an `error`."""

    name: str
    completed: int = 0  # bytes
    total: int = 0
    model: str | None = None
    error: Json | None = None

    @property
    def ended(self) -> bool:
        return self.model is not None or self.error is not None

    def run(self, engine: Engine) -> None:
        try:
            self.model = self._fetch(engine)
        except (EngineError, OSError) as error:
            self.error = {"message": str(error)}
        except Exception:  # one that never ended would hold up every later one
            logger.exception("The download of %r failed", self.name)
            self.error = {"message": "The server's log has the cause."}

    def _fetch(self, engine: Engine) -> str:
        with suppress(NotFoundError, ModelError):
            return engine.model(self.name).info.id
        return engine.pull(self.name, self._note_progress).info.id

    def _note_progress(self, completed: int, total: int) -> None:
        self.completed, self.total = completed, total
