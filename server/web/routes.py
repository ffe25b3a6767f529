"""The page's files, and the routes that only it uses."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.staticfiles import StaticFiles

from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.wire import Name, Wire
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.jsontext import Json
from keepwarm.server.web.download import Downloader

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
    action: Literal["list", "offer", "start", "cancel"] = "list"
    name: Name = ""


class ModelBody(Wire):
    model: Name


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
def download_model(body: DownloadBody, http: Request) -> Json:
    downloader: Downloader = http.app.state.downloader
    match body.action:
        case "offer":
            return downloader.offer(body.name)
        case "start":
            downloader.start(body.name)
        case "cancel":
            downloader.cancel(body.name)
    return {"downloads": downloader.listing(), "suggested": engine_of(http).downloads.suggested()}


@router.post("/page/files")
def files_to_delete(body: ModelBody, http: Request) -> Json:
    doomed = engine_of(http).files_to_delete(body.model, is_owner=is_owner(http))
    return {"files": [{"name": f.name, "size": f.stat().st_size} for f in doomed if f.exists()]}
