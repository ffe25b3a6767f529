"""Routers are imported as they are needed, which no request may notice."""

import re
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from keepwarm.server.app import create_app
from keepwarm.server.config.settings import ServerSettings
from tests.server.common import KEY, routers


def first_client():
    return TestClient(create_app(None, ServerSettings(), KEY), "http://localhost")


def test_no_router_answers_for_the_path_of_another():
    for owner in routers():
        others = [route for router in routers() if router is not owner for route in router.routes]
        for path in (re.sub(r"{.*?}", "x", route.path) for route in owner.routes):
            forms = path, f"{path}/", path.rstrip("/")  # which a router would redirect to
            assert [r.path for r in others if any(map(r.path_regex.match, forms))] == [], path


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/", 200),
        ("GET", "/v1/sessions", 401),
        ("POST", "/reranking", 400),
        ("GET", "/reranking", 405),
        ("POST", "/reranking/", 307),
        ("GET", "/nowhere", 404),
    ],
)
def test_a_first_request_is_answered_as_a_later_one(method, path, status):
    client = first_client()
    first = client.request(method, path, follow_redirects=False)
    client.get("/nowhere")
    later = client.request(method, path, follow_redirects=False)
    assert (first.status_code, first.text) == (status, later.text)


def test_the_description_has_the_routes_that_nobody_has_asked_for():
    listed = {r.path_format for router in routers() for r in router.routes if r.include_in_schema}
    assert first_client().get("/openapi.json").json()["paths"].keys() == listed


def test_a_start_imports_no_other_dialect():
    code = """import sys
from keepwarm.server.app import ServerSettings, create_app
create_app(None, ServerSettings(), "key")
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert set(re.findall(r"keepwarm\.server\.api\.(\w+)", loaded)) == {"admin", "common", "openai"}


def test_a_server_imports_the_rest_unasked():
    code = """import sys, time
from keepwarm.server import routes
from keepwarm.server.listener import Listener, ServerSettings
routes.IMPORT_ALL_AFTER = 0
Listener(ServerSettings(port=0)).start(None, "key", lambda: None)
while not all(f"keepwarm.server.{name}" in sys.modules for name in routes.MODULES):
    time.sleep(0.01)"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
