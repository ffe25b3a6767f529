"""Who may call the server: the Host and Origin checks, and the key."""

import hmac
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from keepwarm.server.config.settings import ServerSettings, as_address
from keepwarm.server.http.errors import ApiError, error_response, needs_key
from keepwarm.server.http.open_routes import HEALTH_CHECKS, is_open

logger = logging.getLogger(__name__)

# Names that no web site can make its own, as it must to reach a local server by DNS rebinding.
LOCAL_NAMES = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")
IS_OWNER = "keepwarm.is_owner"


def guards(settings: ServerSettings, key: str) -> list[Middleware]:
    """Outermost first: CORS sees only allowed origins, and a preflight needs no key."""

    def admit(http: Request) -> None:
        http.scope[IS_OWNER] = _has_key(http, key)
        _check_host(http, settings)
        _check_origin(http, settings)

    return [
        Middleware(_Guard, admit),
        Middleware(
            CORSMiddleware,
            allow_origins=["*"],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        ),
        Middleware(_Guard, partial(_check_key, settings=settings)),
    ]


def is_owner(http: Request) -> bool:
    """Whether the caller sent the key. A wrong one counts as none, as clients send dummies."""
    return bool(http.scope[IS_OWNER])


async def guard_route(http: Request) -> None:
    """A dependency of every route, so that one which nobody has listed as open needs the key."""
    if not (is_owner(http) or is_open(http.method, http.scope["route"].path_format)):
        raise needs_key("Only the server's owner may do this.")


def warn_if_open(settings: ServerSettings) -> None:
    if not (settings.is_loopback or settings.always_needs_key):
        logger.warning(
            "With --no-key, anyone who can reach %s can use and download models.", settings.host
        )


@dataclass
class _Guard:
    app: ASGIApp
    check: Callable[[Request], None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            http = Request(scope)
            try:
                self.check(http)
            except ApiError as refusal:
                app = await error_response(http, refusal)
        await app(scope, receive, send)


def _has_key(http: Request, key: str) -> bool:
    scheme, _, token = http.headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    offers = (offer.encode("latin-1") for offer in (bearer, http.headers.get("x-api-key", "")))
    return any(offer and hmac.compare_digest(offer, os.fsencode(key)) for offer in offers)


def _check_host(http: Request, settings: ServerSettings) -> None:
    # Beyond loopback a server goes by names that it cannot know. Unless it is told them, any
    # will do where the key is needed, which a rebound page does not have.
    passes_keyless = not settings.always_needs_key or http.scope["path"] in HEALTH_CHECKS
    checked = settings.is_loopback or settings.allow_host or (passes_keyless and not is_owner(http))
    name = _host_name(http.headers.get("host", "localhost"))
    if checked and not _is_known(name, settings):
        problem = f"This server does not answer to the host name {name!r}."
        remedy = "Allow it with --allow-host (allow_host in the config)."
        raise ApiError(403, "host_not_allowed", f"{problem} {remedy}")


def _check_origin(http: Request, settings: ServerSettings) -> None:
    origin = http.headers.get("origin")
    if origin is None or _matches(origin, (o.rstrip("/") for o in settings.allow_origin)):
        return
    # A rebound name passes for our own page too, but it has failed the Host check or has no key.
    own_page = origin.partition("://")[2] == http.headers.get("host", "")
    if not (own_page or _is_page_file(http)):  # a page that is refused can load, and say why
        problem = f"Pages from {origin!r} may not call this server."
        remedy = "Allow them with --allow-origin (allow_origin in the config)."
        raise ApiError(403, "origin_not_allowed", f"{problem} {remedy}")


def _check_key(http: Request, settings: ServerSettings) -> None:
    is_public = http.scope["path"] in HEALTH_CHECKS or _is_page_file(http)
    if settings.always_needs_key and not (
        is_owner(http) or (is_public and not settings.is_private)
    ):
        raise needs_key("This server answers only to its key.")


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
    return as_address(name) is not None or _matches(name, allowed)


def _matches(text: str, patterns: Iterable[str]) -> bool:
    """`*` is the only wildcard: a bracket belongs to an IPv6 address."""
    return any(fnmatchcase(text.lower(), p.lower().replace("[", "[[]")) for p in patterns)
