import statistics

import pytest

from tests.server.common import CHAT, chat, refusal

ROUTE = "/v1/sessions"
LABEL = "notes \N{FOX FACE}\r\nX-Evil: 1"
NOTES = chat("Remember the harbour. " * 200, prompt_cache_key=LABEL)


def cached_tokens(http):
    return http.post(CHAT, json=NOTES).json()["timings"]["cache_n"]


@pytest.fixture
def session(http):
    http.post(CHAT, json=NOTES).raise_for_status()
    return next(s for s in http.get(ROUTE).json()["data"] if s["label"].startswith("notes"))


def test_a_chat_is_listed_under_its_label(http, session):
    assert (session["model"], session["pinned"]) == ("tiny-dense", False)
    assert session["tokens"] > 800
    assert http.get(f"{ROUTE}/{session['id']}").json()["label"] == session["label"]
    disk = http.get(ROUTE).json()["disk"]
    assert 0 < session["size"] <= disk["used"] <= disk["cap"]


def test_a_session_is_pinned_and_unpinned(http, session):
    address = f"{ROUTE}/{session['id']}"
    for pinned in (True, False):
        assert http.patch(address, json={"pinned": pinned}).json()["pinned"] is pinned
        assert http.get(address).json()["pinned"] is pinned
    assert refusal(http.patch(address, json={}))["param"] == "pinned"


def test_an_export_carries_a_chat_to_another_server(http, strict_http, session):
    file = http.get(f"{ROUTE}/{session['id']}/export").content
    assert strict_http.delete(ROUTE).json()["deleted"]
    assert refusal(strict_http.post(f"{ROUTE}/import", content=file[: len(file) // 2]))["message"]
    imported = strict_http.post(f"{ROUTE}/import", content=file).raise_for_status().json()
    assert imported["tokens"] == session["tokens"]
    assert cached_tokens(strict_http) > 800


def test_an_import_is_limited_by_the_disk_cap(strict_http):
    cap = strict_http.get(ROUTE).json()["disk"]["cap"]
    response = strict_http.post(f"{ROUTE}/import", content=bytes(cap + 1))
    assert str(cap) in refusal(response, 413)["message"]


def test_deleting_all_forgets_chats_and_stored_responses(http, session):
    stored = http.post("/v1/responses", json={"model": "parrot-chat", "input": "Hi"}).json()["id"]
    http.delete(ROUTE).raise_for_status()
    assert http.get(ROUTE).json()["data"] == []
    assert http.get(f"/v1/responses/{stored}").status_code == 404
    assert cached_tokens(http) == 0


def test_a_deleted_session_is_gone_from_every_route(http, session):
    address = f"{ROUTE}/{session['id']}"
    assert http.delete(address).json() == {
        "id": session["id"],
        "object": "session",
        "deleted": True,
    }
    for response in (
        http.get(address),
        http.get(f"{address}/export"),
        http.patch(address, json={"pinned": True}),
        http.delete(address),
        http.delete(f"{ROUTE}/", follow_redirects=True),
    ):
        assert refusal(response, 404)["type"] == "not_found_error"


def test_the_list_pages_and_an_ids_beginning_is_enough(http):
    http.delete(ROUTE)
    for number in range(17):  # so that two ids have the same first digit
        http.post(CHAT, json=chat(f"Chat {number}")).raise_for_status()
    ids, paged, query = [session["id"] for session in http.get(ROUTE).json()["data"]], [], {}
    for has_more in True, True, False:
        page = http.get(ROUTE, params={"limit": 6} | query).json()
        assert (page["has_more"], page["total"]) == (has_more, 17)
        paged += [session["id"] for session in page["data"]]
        query = {"after": paged[-1]}
    assert paged == ids
    assert refusal(http.get(ROUTE, params={"limit": 0}))["param"] == "limit"

    shared = statistics.mode(id_[0] for id_ in ids)
    assert "Give more of the id" in refusal(http.delete(f"{ROUTE}/{shared}"))["message"]
    assert http.delete(f"{ROUTE}/{ids[3][:10]}").json()["id"] == ids[3]
    assert http.get(ROUTE).json()["total"] == 16


def test_deleting_by_model_leaves_the_others(http, session):
    http.post(CHAT, json=chat("Hello", model="parrot-chat")).raise_for_status()
    for model in "", "tiny":
        assert refusal(http.delete(ROUTE, params={"model": model}), 404)["param"] == "model"
    http.delete(ROUTE, params={"model": "parrot-chat"}).raise_for_status()
    assert {session["model"] for session in http.get(ROUTE).json()["data"]} == {"tiny-dense"}
