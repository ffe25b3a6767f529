"""Who may call the server: the Host and Origin checks, and the key."""

import hmac
import ipaddress
import logging
import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.http.errors import ApiError, error_response

logger = logging.getLogger(__name__)

Check = Callable[[Request, ServerSettings], None]

# Names that no web site can make its own, as it must to reach a local server by DNS rebinding.
LOCAL_NAMES = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")
PUBLIC_PATHS = ("/health",)


def guards(settings: ServerSettings) -> list[Middleware]:
    """Outermost first: CORS sees only allowed origins, and a preflight needs no key."""
    return [
        Middleware(_Guard, _check_host, settings),
        Middleware(_Guard, _check_origin, settings),
        Middleware(
            CORSMiddleware,
            allow_origins=["*"],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        ),
        Middleware(_Guard, _check_key, settings),
    ]


def warn_if_open(settings: ServerSettings) -> None:
    if not (settings.api_key or _is_loopback(settings.host)):
        logger.warning(
            "WARNING: listening on %s with no API key. Anyone who can reach this address can use "
            "the models and read every stored conversation. Set --api-key.",
            settings.host,
        )


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if _is_address(host) else host == "localhost"


class _Guard:
    def __init__(self, app: ASGIApp, check: Check, settings: ServerSettings) -> None:
        self.app = app
        self.check = check
        self.settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            http = Request(scope)
            try:
                self.check(http, self.settings)
            except ApiError as refusal:
                app = await error_response(http, refusal)
        await app(scope, receive, send)


def _check_host(http: Request, settings: ServerSettings) -> None:
    # A server on an open address goes by names that it cannot know, unless it is told them.
    checked = _is_loopback(settings.host) or settings.allow_host
    name = _host_name(http.headers.get("host", "localhost"))
    if checked and not _is_known(name, settings):
        problem = f"This server does not answer to the host name {name!r}."
        remedy = "Allow it with --allow-host (allow_host in the config)."
        raise ApiError(403, "host_not_allowed", f"{problem} {remedy}")


def _check_origin(http: Request, settings: ServerSettings) -> None:
    origin, host = http.headers.get("origin"), http.headers.get("host", "")
    if origin is None or _matches(origin, (o.rstrip("/") for o in settings.allow_origin)):
        return
    if _is_page_file(http):  # so that a page which is refused can load, and say why
        return
    # A rebound name passes for our own page too, but it is not a known name and has no key.
    own_page = origin.partition("://")[2] == host
    if not (own_page and (settings.api_key or _is_known(_host_name(host), settings))):
        problem = f"Pages from {origin!r} may not call this server."
        remedy = "Allow them with --allow-origin (allow_origin in the config)."
        raise ApiError(403, "origin_not_allowed", f"{problem} {remedy}")


def _check_key(http: Request, settings: ServerSettings) -> None:
    if not settings.api_key or http.scope["path"] in PUBLIC_PATHS or _is_page_file(http):
        return
    scheme, _, token = http.headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    key = os.fsencode(settings.api_key)
    offered = (bearer, http.headers.get("x-api-key", ""))
    if not any(hmac.compare_digest(offer.encode("latin-1"), key) for offer in offered):
        remedy = "Send it as 'Authorization: Bearer KEY' or as 'x-api-key: KEY'."
        raise ApiError(401, "invalid_api_key", f"The API key is missing or wrong. {remedy}")


def _is_page_file(http: Request) -> bool:
    """These are the same on every server, and hold nothing of its owner's."""
    path = http.scope["path"]
    return http.method in ("GET", "HEAD") and (path == "/" or path.startswith("/page/"))


def _host_name(host: str) -> str:
    """Without the port, or the brackets of an IPv6 address."""
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0].removesuffix(".")


def _is_known(name: str, settings: ServerSettings) -> bool:
    allowed = (*LOCAL_NAMES, settings.host, *map(_host_name, settings.allow_host))
    return _is_address(name) or _matches(name, allowed)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _matches(text: str, patterns: Iterable[str]) -> bool:
    """`*` is the only wildcard: a bracket belongs to an IPv6 address."""
    return any(fnmatchcase(text.lower(), p.lower().replace("[", "[[]")) for p in patterns)
