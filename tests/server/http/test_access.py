import logging

import httpx
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.testclient import TestClient

from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.http import access
from keepwarm.server.http.log import RequestLog
from tests.server.common import CHAT, KEY, ORIGIN, chat, refusal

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
    with httpx.Client(base_url=strict_server.url) as keyless:
        for path, methods in strict_http.get("/openapi.json").json()["paths"].items():
            statuses = {keyless.request(method, path).status_code for method in methods}
            assert statuses == {200 if path == "/health" else 401}, path
    assert KEY not in strict_server.log()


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


@pytest.mark.parametrize(
    ("settings", "headers", "status"),
    [
        ({}, {}, PASSED),
        ({"allow_host": ["other"]}, {}, 403),
        ({}, {"origin": "http://keepwarm"}, 403),
        ({"allow_host": ["keepwarm"]}, {"origin": "http://keepwarm"}, PASSED),
        ({"api_key": KEY}, {"origin": "http://keepwarm", "x-api-key": KEY}, PASSED),
        ({"allow_origin": ["moz-extension://*"]}, {"origin": "moz-extension://abc"}, PASSED),
    ],
)
def test_an_open_address_takes_any_name_but_not_any_page(settings, headers, status):
    guards = access.guards(ServerSettings(host="0.0.0.0", **settings))
    app = Starlette(middleware=[Middleware(RequestLog), *guards])
    client = TestClient(app, "http://keepwarm", headers=headers)
    assert client.get("/v1/models").status_code == status
    page = 403 if settings.get("allow_host") == ["other"] else PASSED  # it loads, to say why not
    assert client.get("/").status_code == page


@pytest.mark.parametrize(
    ("host", "key", "warned"),
    [("0.0.0.0", None, True), ("0.0.0.0", KEY, False), ("::1", None, False)],
)
def test_an_open_address_without_a_key_is_warned_of(caplog, host, key, warned):
    with caplog.at_level(logging.WARNING):
        access.warn_if_open(ServerSettings(host=host, api_key=key))
    assert ("--api-key" in caplog.text) == warned
