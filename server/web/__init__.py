"""The page at `/`: its files, and the routes that render its Markdown and download a model."""

import threading
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.staticfiles import StaticFiles

from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.wire import Name, Wire
from keepwarm.server.http.jsontext import Json
from keepwarm.server.web.download import Download

MOST_CHARACTERS = 2**18  # of Markdown
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "manifest-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # Only views/prose.js can turn a string into HTML.
    "require-trusted-types-for 'script'",
    "trusted-types markdown",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "Cache-Control": "no-cache",  # or an upgrade would mix old modules with new
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",  # or a link in a reply would be looked up unasked
}

files = StaticFiles(directory=Path(__file__).parent / "page")
router = APIRouter(route_class=JsonRoute, include_in_schema=False)


class MarkdownBody(Wire):
    text: Annotated[str, Field(max_length=MOST_CHARACTERS)]


class DownloadBody(Wire):
    name: Name | None = None


@router.api_route("/", methods=["GET", "HEAD"])
async def get_page(http: Request) -> Response:
    return await get_file("index.html", http)


@router.api_route("/page/{name:path}", methods=["GET", "HEAD"])
async def get_file(name: str, http: Request) -> Response:
    response = await files.get_response(name, http.scope)
    response.headers.update(HEADERS)
    return response


@router.post("/page/markdown")
def render_markdown(body: MarkdownBody) -> Json:
    from keepwarm.server.web import markdown  # slow to import

    return asdict(markdown.render(body.text))


@router.post("/page/download")  # a GET under /page/ would need no key
async def download_model(body: DownloadBody, http: Request) -> Json:
    """The last download. A `name` starts another, if that one has ended."""
    last: Download | None = getattr(http.app.state, "download", None)
    if body.name and (last is None or last.ended):
        last = http.app.state.download = Download(body.name)
        threading.Thread(target=last.run, args=[engine_of(http)], daemon=True).start()
    return {"download": last and asdict(last)}
