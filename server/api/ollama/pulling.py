"""Ollama's /api/pull."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response

from keepwarm.engine import Engine, ModelError, NotFoundError
from keepwarm.server.api.common.frames import streamed
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.ollama.body import Named
from keepwarm.server.http.jsontext import Json, JsonResponse

PROGRESS_EVERY = 0.5  # seconds
AT_ONCE = 8  # the rest wait their turn, and none takes a thread from the other routes

router = APIRouter(prefix="/api", route_class=JsonRoute)


class Pull:
    """One download, which all who ask for that name follow."""

    def __init__(self, engine: Engine, name: str, threads: CapacityLimiter) -> None:
        self._engine, self._name = engine, name
        self._progress: Json = {"status": "pulling manifest"}
        self.work = asyncio.ensure_future(to_thread.run_sync(self._run, limiter=threads))
        self.work.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def lines(self) -> AsyncIterator[Json]:
        while not self.work.done():
            yield self._progress
            await asyncio.wait([self.work], timeout=PROGRESS_EVERY)
        result = self.work.result()
        if "total" in self._progress:
            yield self._progress | {"completed": self._progress["total"]}
        yield result

    def _run(self) -> Json:
        """Clients pull at each start, so a model that is here and sound needs no network."""
        with suppress(NotFoundError, ModelError):
            if self._engine.downloads.is_intact(info := self._engine.model(self._name).info):
                return {"status": "success", "model": info.id}
        return {"status": "success", "model": self._engine.pull(self._name, self._note).info.id}

    def _note(self, completed: int, total: int) -> None:
        """Clients keep a bar for each digest, and all the files share one."""
        digest = hashlib.sha256(ascii(self._name).encode()).hexdigest()
        counts = {"digest": f"sha256:{digest}", "completed": completed, "total": total}
        self._progress = {"status": f"pulling {digest[:12]}", **counts}


@router.post("/pull")
async def pull(body: Named, http: Request) -> Response:
    """The download goes on if the client hangs up."""
    state = http.app.state
    if not hasattr(state, "pulls"):
        state.pulls, state.pull_threads = {}, CapacityLimiter(AT_ONCE)
    if not (own := state.pulls.get(name := body.model_name)):
        own = state.pulls[name] = Pull(engine_of(http), name, state.pull_threads)
        own.work.add_done_callback(lambda _: state.pulls.pop(name))
    if body.stream:
        return streamed(http, own.lines())
    return JsonResponse(await asyncio.shield(own.work))
