import re

import pytest
from playwright.sync_api import expect

from keepwarm.engine.types.units import format_size
from tests.server.common import CHAT, chat, long_history
from tests.server.web.tab import DESKTOP, PHONE
from tests.serving import wait_until


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_sessions_are_listed_pinned_and_deleted(visit, server, http, device):
    for _ in range(2):
        http.post(CHAT, json=chat("stone " * 200, prompt_cache_key="notes")).raise_for_status()
    tab = visit(server, device).open()
    tab.open_status()
    listing, row = http.get("/v1/sessions").json(), tab.row("Sessions", "notes")
    session, tiles = listing["data"][0], tab.page.locator(".tiles .card")
    expect(row).to_contain_text(f"{session['tokens']} tokens · {format_size(session['size'])}")
    expect(tiles.first).to_contain_text(re.compile(r"Reading time saved[\d.]+ m?s"))
    expect(tiles.first).to_contain_text(f"{listing['saved']['tokens']} tokens")
    expect(tiles.last).to_contain_text(f"of {format_size(listing['disk']['cap'])}")

    tab.button("Pin notes").click()
    expect(tab.button("Pin notes")).to_have_attribute("aria-pressed", "true")
    expect(tab.button("Pin notes")).to_be_focused()
    tab.button("Delete the session notes").click()
    tab.button("Cancel").click()
    assert http.get(f"/v1/sessions/{session['id']}").json()["pinned"]

    tab.button("Delete the session notes").click()
    tab.button("Delete").click()
    expect(row).to_have_count(0)
    assert http.get(f"/v1/sessions/{session['id']}").status_code == 404


def test_a_model_is_loaded_and_unloaded(tab, http):
    http.post("/v1/models/parrot-chat/unload")
    tab.open_status()
    tab.button("Load parrot-chat").click()
    expect(tab.row("Models", "parrot-chat")).to_contain_text("Ready on cpu · context 16,384")
    tab.button("Unload parrot-chat").click()
    expect(tab.button("Load parrot-chat")).to_be_visible()
    assert http.get("/v1/models/parrot-chat").json()["state"] == "unloaded"


def test_durations_round_across_their_units(tab):
    script = "async (times) => times.map((await import('/page/format.js')).duration)"
    shown = tab.page.evaluate(script, [0, 0.082, 0.9999, 59.7, 7190])
    assert shown == ["0 s", "82 ms", "1 s", "1 min 0 s", "2 h 0 min"]


def test_a_needless_miss_is_told_in_the_reply_the_log_and_the_page(visit, server, http):
    history = long_history(4)
    for start in 0, 2:
        reply = http.post(CHAT, json=chat(messages=history[start : start + 5])).json()
    assert "reuse = loose" in reply["cache"]["reason"]
    wait_until(lambda: "the client dropped its oldest messages, so reuse = loose" in server.log())
    tab = visit(server).open()
    tab.open_status()
    expect(tab.row("Models", "tiny-dense")).to_contain_text("--reuse loose")
    for start in 2, 4:
        reply = http.post(
            CHAT, json=chat(messages=history[start : start + 5], reuse="loose")
        ).json()
    assert "the 2 messages before these" in reply["cache"]["reason"]


def test_a_second_tap_undoes_a_pin_though_the_servers_order_has_changed(tab, http):
    for label in "one", "two", "three":
        http.post(CHAT, json=chat(label, prompt_cache_key=label)).raise_for_status()
    tab.open_status()
    names = tab.page.get_by_role("region", name="Sessions").locator("h3")
    expect(names).to_have_text(["three", "two", "one"])
    http.post(CHAT, json=chat("one", prompt_cache_key="one")).raise_for_status()
    tab.button("Pin one").scroll_into_view_if_needed()
    box = tab.button("Pin one").bounding_box()
    for pinned in ["one"], []:
        with tab.page.expect_response(lambda response: response.request.method == "PATCH"):
            tab.page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
        assert [
            s["label"] for s in http.get("/v1/sessions").json()["data"] if s["pinned"]
        ] == pinned
        with tab.page.expect_response("**/v1/sessions?*"):
            tab.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        tab.next_frame()
        expect(names).to_have_text(["three", "two", "one"])


def test_nothing_stale_is_shown_during_an_outage_or_after_it(visit, server, http):
    http.post("/v1/models/parrot-chat/load").raise_for_status()
    visitor = visit(server, failures=True)
    tab = visitor.open(f"{visitor.url}/#status")
    row = tab.row("Models", "parrot-chat")
    expect(row).to_contain_text("Ready")
    # The page's first news of the outage is a request that fails.
    offline = visitor.context.set_offline
    tab.page.route("**/unload*", lambda route: (offline(True), route.abort()))
    tab.button("Unload parrot-chat").click()
    expect(tab.notices).to_have_text("The server is not answering.")
    expect(row).not_to_contain_text("Ready")
    offline(False)
    expect(row).to_contain_text("Ready")
    expect(tab.notices).to_be_empty()
