"""Every router. To add a route, put it in one of these, or list its new module here.

It then needs the key, until server/http/open_routes.py lists it. No two routers may share a path.
"""

import threading
from collections import deque
from importlib import import_module
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.types import Receive, Scope, Send

# The first three are imported at the start. Of the rest, those that chat come first.
MODULES = (
    "api.openai.chat",
    "api.openai.models",
    "api.admin.status",
    "api.ollama.generating",
    "api.ollama.models",
    "api.anthropic",
    "api.openai.responses",
    "api.openai.embeddings",
    "web.routes",
    "api.admin.sessions",
    "api.openai.completions",
    "api.llama.completion",
    "api.llama.utilities",
    "api.llama.adapters",
    "api.ollama.embedding",
    "api.ollama.pulling",
    "api.rerank",
)
AT_START = 3
IMPORT_ALL_AFTER = 5.0  # seconds


def router_of(module: str) -> APIRouter:
    router: APIRouter = import_module(f"keepwarm.server.{module}").router
    return router


def import_all_later() -> None:
    """Then no import holds up a stream, or meets the files of an upgrade."""
    timer = threading.Timer(IMPORT_ALL_AFTER, lambda: list(map(router_of, MODULES)))
    timer.daemon = True
    timer.start()


class App(FastAPI):
    """Adds routers until one has a request's path, so that a first reply waits for few imports."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._unread = deque(MODULES)
        self.router.default = self._look_further
        for _ in range(AT_START):
            self._include_next()

    def openapi(self) -> dict[str, Any]:
        while self._unread:
            self._include_next()
        return super().openapi()

    async def _look_further(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._unread:
            return await self.router.not_found(scope, receive, send)
        self._include_next()
        return await self.router(scope, receive, send)

    def _include_next(self) -> None:
        self.include_router(router_of(self._unread[0]))
        self._unread.popleft()
