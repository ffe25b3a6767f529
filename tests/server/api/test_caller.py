"""What every dialect does about who is calling."""

import shutil

import httpx
import pytest
from starlette.testclient import TestClient

from keepwarm import Engine, InvalidRequestError
from keepwarm.server.app import create_app
from keepwarm.server.config.settings import ServerSettings
from tests.engine.models.mock_hub import MockHub
from tests.server.common import KEY, chat
from tests.serving import serve
from tests.standins import standin

GENERATING = {
    "/v1/chat/completions": chat(n=2),
    "/v1/completions": {"prompt": "Hello"},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": chat(),
    "/api/chat": chat(),
    "/api/generate": {"prompt": "Hello"},
    "/completion": {"prompt": "Hello"},
    "/infill": {"input_prefix": "Hello"},
}


@pytest.fixture
def asked(start_engine, monkeypatch):
    """Posts a body, and gives the requests that reached the engine."""
    requests = []

    def refuse(_, request):
        requests.append(request)
        raise InvalidRequestError("This is as far as it goes.")

    monkeypatch.setattr(Engine, "stream", refuse)
    app = create_app(start_engine(standin("tiny-dense")), ServerSettings(), KEY)

    def ask(route, key="unused", **fields):
        requests.clear()
        client = TestClient(app, "http://localhost", headers={"Authorization": f"Bearer {key}"})
        assert client.post(route, json=GENERATING[route] | fields).status_code == 400
        return [(request.is_owner, request.cache_salt) for request in requests]

    return ask


@pytest.mark.parametrize("route", GENERATING)
def test_the_engine_is_told_of_the_key_and_the_salt(asked, route):
    assert asked(route, is_owner=True) == [(False, None)]
    assert asked(route, key=KEY, cache_salt="pepper") == [(True, "pepper")]
    assert asked(route, cache_salt="") == asked(route, cache_salt=7) == []


def test_ollamas_clients_can_put_the_salt_in_the_options(asked):
    assert asked("/api/chat", options={"cache_salt": "pepper"}) == [(False, "pepper")]


def test_without_the_key_only_a_download_can_be_deleted(monkeypatch, tmp_path):
    hub, own = MockHub(), tmp_path / "org/own/own.gguf"
    hub.repositories["org/repo"] = {"small-Q8_0.gguf": standin("parrot-chat").read_bytes()}
    own.parent.mkdir(parents=True)
    with hub.running():
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        with serve(args=["--models", tmp_path]) as server:
            owner, stranger = server.as_owner(), httpx.Client(base_url=server.url, timeout=60)
            for delete in (
                lambda http, name: http.delete(f"/v1/models/{name}"),
                lambda http, name: http.request("DELETE", "/api/delete", json={"model": name}),
            ):
                shutil.copy(standin("parrot-chat"), own)
                stranger.post("/api/pull", json={"model": "org/repo", "stream": False})
                assert delete(stranger, "small-Q8_0").status_code == 200
                refused = delete(stranger, "own")
                assert (refused.status_code, own.exists()) == (401, True)
                assert "`keepwarm key`" in refused.text
                assert delete(owner, "own").status_code == 200
                assert list(tmp_path.iterdir()) == []
                own.parent.mkdir(parents=True)
