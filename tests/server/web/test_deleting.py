"""Deleting a chat leaves nothing of it, in the browser or on the server."""

import pytest
from playwright.sync_api import expect

from tests.remains import SECRET, files_with, traces_on
from tests.server.web.records import open_stored, record, turns
from tests.server.web.tab import DESKTOP
from tests.serving import wait_until

IN_BROWSER = """() => JSON.stringify([
    { ...localStorage }, { ...sessionStorage }, document.documentElement.outerHTML,
    [...document.querySelectorAll("input, textarea")].map(({ value }) => value),
])"""


def count_sessions(http):
    return http.get("/v1/sessions").json()["total"]


def delete_chat(tab, title=SECRET):
    tab.button(f"Delete the chat {title}").click()
    tab.button("Delete").click()


def titles_in_history(tab):
    browser = tab.page.context.new_cdp_session(tab.page)
    return [entry["title"] for entry in browser.send("Page.getNavigationHistory")["entries"]]


def test_every_session_that_it_made_is_erased(visit, server, http):
    tab = visit(server, DESKTOP).open()
    tab.fields = {"max_tokens": 3}
    tab.pick("tiny-dense")
    tab.ask(SECRET)
    tab.button("Chat settings").click()
    tab.page.get_by_label("System prompt").fill(f"Know this: {SECRET}.")
    tab.button("Save").click()
    tab.ask("Again.")
    tab.pick("parrot-chat")
    tab.ask("And you?")
    tab.button("Edit").first.click()
    tab.page.get_by_role("textbox", name="Your message").fill(f"{SECRET}!")
    tab.press("Send again")
    tab.wait_for_end()
    wait_until(lambda: count_sessions(http) == 4)
    traces = *traces_on(http, "tiny-dense"), *traces_on(http, "parrot-chat")
    assert {name.rpartition(".")[2] for name in files_with(server.state, *traces)} == {
        "json",
        "seg",
    }

    tab.draft.fill(f"Half of {SECRET}")
    tab.button("Edit").click()
    tab.page.get_by_role("textbox", name="Your message").fill(f"Half an edit of {SECRET}")
    delete_chat(tab, f"{SECRET}!")
    wait_until(lambda: count_sessions(http) == 0 and not files_with(server.state, *traces))
    wait_until(lambda: "unerased" not in tab.page.evaluate(IN_BROWSER))
    expect(tab.replies).to_have_count(0)
    assert tab.stored() == []
    assert "walrus" not in tab.page.evaluate(IN_BROWSER)
    assert set(titles_in_history(tab)) <= {"", "keepwarm"}
    expect(tab.notices).to_be_empty()


@pytest.mark.parametrize("is_stopped", [True, False], ids=["stopped", "still running"])
def test_a_session_whose_only_reply_never_ended_is_erased(visit, server, http, is_stopped):
    tab = visit(server, DESKTOP).open()
    tab.pick("tiny-dense")
    tab.send(SECRET)
    tab.wait_for_words()
    if is_stopped:
        tab.button("Stop").click()
        wait_until(lambda: count_sessions(http) == 1 and tab.stored()[0]["messages"][1]["end"])
        tab.page.reload()
    with tab.page.expect_response(lambda response: response.request.method == "DELETE") as erased:
        delete_chat(tab)
    assert erased.value.ok
    http.post("/v1/models/tiny-dense/unload").raise_for_status()  # which saves all that is left
    assert files_with(server.state, *traces_on(http, "tiny-dense")) == []


def test_other_tabs_drop_their_drafts_but_keep_what_is_on_screen(visit, server):
    visitor, chat = visit(server, DESKTOP), record(*turns(("Tea?", "Yes.")))
    typing, away, deleting = open_stored(visitor, chat), visitor.open(), visitor.open()
    away.page.goto(typing.page.url)
    for tab in typing, away:
        tab.button("Edit").click()
        tab.page.get_by_role("textbox", name="Your message").fill("An edit, walrus")
        tab.draft.fill("A draft, walrus")
    away.page.goto(f"{visitor.url}/page/icon.svg")
    delete_chat(deleting, "Tea?")
    expect(typing.replies).to_have_count(0)
    expect(typing.draft).to_have_value("A draft, walrus")
    away.page.goto(visitor.url)
    wait_until(lambda: all(t.page.evaluate("sessionStorage.length") == 0 for t in (typing, away)))


def test_without_the_key_it_says_what_is_left_and_erases_it_later(visit, server, http):
    tab = visit(server, DESKTOP, failures=True, key=False).open()
    tab.ask(SECRET)
    delete_chat(tab)
    expect(tab.page.get_by_role("dialog")).to_contain_text("keepwarm key")
    tab.button("Not now").click()
    expect(tab.notices).to_contain_text("the server still holds its text")
    assert (tab.stored(), count_sessions(http)) == ([], 1)

    tab.page.reload()
    tab.open_status()
    tab.button("Enter it").click()
    tab.page.get_by_label("API key").fill(server.key)
    tab.button("Unlock").click()
    wait_until(lambda: tab.page.evaluate("localStorage['keepwarm.unerased']") is None)
    assert count_sessions(http) == 0


def test_while_the_server_is_away_it_says_so_and_erases_on_its_return(visit, server, http):
    visitor = visit(server, DESKTOP, failures=True)
    tab = visitor.open()
    tab.ask(SECRET)
    visitor.context.set_offline(True)
    delete_chat(tab)
    expect(tab.notices).to_contain_text("the server still holds its text")
    visitor.context.set_offline(False)
    wait_until(lambda: tab.page.evaluate("localStorage['keepwarm.unerased']") is None)
    assert count_sessions(http) == 0
