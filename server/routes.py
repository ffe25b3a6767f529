"""Every router. To add a route, put it in one of these, or list its new module here.

It then needs the key, until server/http/open_routes.py lists it. No two routers may share a path.
"""

from collections import deque
from importlib import import_module
from typing import Any

from fastapi import FastAPI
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


class App(FastAPI):
    """Imports routers until one has a request's path. All at once would delay a restart's reply."""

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
        self.include_router(import_module(f"keepwarm.server.{self._unread[0]}").router)
        self._unread.popleft()
