import logging
import re

import httpx
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from keepwarm.server.app import create_app
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.http import access
from keepwarm.server.http.log import RequestLog
from tests.server.common import CHAT, KEY, ORIGIN, chat, endless, frames, refusal, routers
from tests.serving import wait_until

HEALTH = ("/health", "/v1/health")
PASSED = 404  # by an application that has guards and no routes


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"authorization": "Bearer wrong"}, 401),
        ({"authorization": KEY}, 401),
        ({"x-api-key": "cl\N{LATIN SMALL LETTER E WITH ACUTE}".encode()}, 401),
        ({"authorization": f"bearer {KEY}"}, 200),
        ({"x-api-key": KEY, "authorization": "Bearer unused"}, 200),
    ],
)
def test_the_key_comes_in_either_header(strict_server, headers, status):
    assert httpx.get(f"{strict_server.url}/v1/models", headers=headers).status_code == status


def test_every_route_but_health_wants_the_key(strict_server, strict_http):
    wait_until(lambda: strict_http.get("/health").json()["ready"])
    with httpx.Client(base_url=strict_server.url) as keyless:
        for path, methods in strict_http.get("/openapi.json").json()["paths"].items():
            statuses = {keyless.request(method, path).status_code for method in methods}
            assert statuses == {200 if path in (*HEALTH, "/health/ready") else 401}, path
    assert KEY not in strict_server.log()


def test_an_api_key_takes_the_place_of_the_stored_key(strict_server):
    assert strict_server.as_owner().get("/v1/models").status_code == 401


def test_on_loopback_only_the_session_routes_want_the_key(server, stranger):
    for path, methods in stranger.get("/openapi.json").json()["paths"].items():
        for method in methods:
            response = stranger.request(method, re.sub("{.*}", "absent", path))
            assert (response.status_code == 401) == path.startswith("/v1/sessions"), (method, path)
    assert "`keepwarm key`" in refusal(stranger.delete("/v1/sessions/"), 401)["message"]
    assert refusal(stranger.get("/v1/absent"), 404)["code"] == "unknown_route"
    assert server.key not in server.log()


def test_a_new_route_wants_the_key_until_it_is_listed():
    app = create_app(None, ServerSettings(), KEY)
    app.get("/v1/new")(lambda: "a secret")
    client = TestClient(app, "http://localhost")
    assert client.get("/v1/new").status_code == 401
    assert client.get("/v1/new", headers={"x-api-key": KEY}).json() == "a secret"
    # The guard is a dependency, which Starlette's own kinds of route would not run.
    routes = [*app.routes, *(route for each in routers() for route in each.routes)]
    assert [r.path for r in routes if type(r) in (Mount, Route)] == ["/openapi.json"]


def test_no_status_shows_a_stranger_what_is_being_said(http, stranger):
    model = "/v1/models/tiny-dense"
    with stranger.stream("POST", CHAT, json=endless("My code is 4711.", stream=True)) as reply:
        next(events := frames(reply))
        assert wait_until(lambda: "My code" in http.get(model).text)
        assert stranger.get(model).json()["running"][0]["label"] == ""
        paths = stranger.get("/openapi.json").json()["paths"]
        answers = [stranger.get(path) for path in paths if "get" in paths[path]]
        answers += [stranger.post(f"{model}/load"), stranger.post("/api/show", json=chat())]
        assert [answer.url for answer in answers if "My code" in answer.text] == []
        events.close()


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/", 200),
        ("HEAD", "/page/main.js", 200),
        ("POST", "/page/markdown", 401),
        ("GET", "/page/%2e%2e/v1/sessions", 404),
        ("GET", "/pages", 401),
    ],
)
def test_the_pages_files_need_no_key(strict_server, method, path, status):
    assert httpx.request(method, strict_server.url + path).status_code == status


@pytest.mark.parametrize(("path", "status"), [("/page/main.js", 200), ("/health", 403)])
def test_a_page_at_an_unlisted_origin_can_load_but_not_call(strict_http, path, status):
    assert strict_http.get(path, headers={"origin": "http://other.example"}).status_code == status


@pytest.mark.parametrize(
    "host", ["localhost:1", "127.0.0.1", "[::1]:8080", "host.docker.internal:8080", "Phone.example"]
)
def test_local_and_listed_hosts_are_served(strict_http, host):
    assert strict_http.get("/v1/models", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example", "127.0.0.1.example"])
def test_an_unlisted_host_is_refused_by_setting(http, host):
    assert "--allow-host" in refusal(http.get("/health", headers={"host": host}), 403)["message"]


@pytest.mark.parametrize(
    "origin", ["https://evil.example", "null", "http://localhost:1", f"{ORIGIN}.evil"]
)
def test_an_unlisted_origin_is_refused_by_setting(strict_http, origin):
    response = strict_http.post(CHAT, json=chat(), headers={"origin": origin})
    assert "--allow-origin" in refusal(response, 403)["message"]
    assert "access-control-allow-origin" not in response.headers


def test_the_servers_own_page_needs_no_listing(server, http):
    assert http.post(CHAT, json=chat(), headers={"origin": server.url}).status_code == 200


def test_a_listed_origin_gets_its_preflight_and_can_read_a_refusal(strict_server):
    url = strict_server.url + CHAT
    asks = {"access-control-request-method": "POST", "access-control-request-headers": "x-api-key"}
    preflight = httpx.options(url, headers={"origin": ORIGIN, **asks})
    assert preflight.status_code == 200
    assert preflight.headers["access-control-allow-headers"] == "x-api-key"
    keyless = httpx.post(url, json=chat(), headers={"origin": ORIGIN})
    assert (keyless.status_code, keyless.headers["access-control-allow-origin"]) == (401, "*")


OWNER, OWN_PAGE = {"x-api-key": KEY}, {"origin": "http://keepwarm"}
LISTED, BY_ADDRESS = {"allow_host": ["keepwarm"]}, {"host": "192.0.2.1:8080"}


@pytest.mark.parametrize(
    ("settings", "headers", "route", "health", "page"),
    [
        ({}, BY_ADDRESS, 401, PASSED, PASSED),
        ({}, {}, 401, 403, PASSED),
        ({}, OWN_PAGE, 401, 403, PASSED),
        ({}, OWN_PAGE | OWNER, PASSED, PASSED, PASSED),
        (LISTED, {}, 401, PASSED, PASSED),
        ({"allow_host": ["other"]}, OWNER, 403, 403, 403),
        ({"allow_origin": ["ext://*"]}, {"origin": "ext://abc"} | OWNER, PASSED, PASSED, PASSED),
        ({"no_key": True}, BY_ADDRESS, PASSED, PASSED, PASSED),
        ({"no_key": True}, {}, 403, 403, 403),
        ({"no_key": True}, OWN_PAGE, 403, 403, 403),
        ({"no_key": True} | LISTED, OWN_PAGE, PASSED, PASSED, PASSED),
        ({"no_key": True, "api_key": KEY}, BY_ADDRESS, 401, PASSED, PASSED),
    ],
)
def test_beyond_loopback_a_caller_needs_the_key_or_a_known_host(
    settings, headers, route, health, page
):
    guards = access.guards(ServerSettings(host="0.0.0.0", **settings), KEY)
    app = Starlette(middleware=[Middleware(RequestLog), *guards])
    client = TestClient(app, "http://keepwarm", headers=headers)
    statuses = [client.get(path).status_code for path in ("/v1/models", *HEALTH, "/")]
    assert statuses == [route, health, health, page]


def test_no_key_does_not_open_the_sessions():
    app = create_app(None, ServerSettings(host="0.0.0.0", no_key=True), KEY)
    client = TestClient(app, "http://192.0.2.1")
    assert [client.get(path).status_code for path in ("/api/version", "/v1/sessions")] == [200, 401]


@pytest.mark.parametrize(
    ("host", "no_key", "warned"),
    [("0.0.0.0", True, True), ("0.0.0.0", False, False), ("[::1]", True, False)],
)
def test_an_open_address_without_a_key_is_warned_of(caplog, host, no_key, warned):
    with caplog.at_level(logging.WARNING):
        access.warn_if_open(ServerSettings(host=host, no_key=no_key))
    assert ("--no-key" in caplog.text) == warned


def test_the_log_keeps_no_secret_that_a_path_holds(caplog):
    client = TestClient(Starlette(middleware=[Middleware(RequestLog)]))
    with caplog.at_level(logging.INFO, "keepwarm"):
        client.get(f"/%23key={KEY}")
        client.get(f"/v1/responses/resp_{'ab' * 16}")
    logged = [line.split()[1] for name, _, line in caplog.record_tuples if "keepwarm" in name]
    assert logged == ["/#key=...", "/v1/responses/resp_ababab..."]
