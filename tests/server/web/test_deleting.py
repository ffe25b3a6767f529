"""Deleting a chat leaves nothing of it, in the browser or on the server."""

import re

import pytest
from playwright.sync_api import expect

from tests.remains import SECRET, files_with, traces_on
from tests.server.web.records import open_stored, record, turns
from tests.server.web.tab import DESKTOP
from tests.serving import wait_until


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
    holders = files_with(server.state, *traces)
    kinds = {"transcript" if "transcripts/" in name else name.split(".")[-1] for name in holders}
    assert kinds == {"json", "seg", "transcript"}

    tab.draft.fill(f"Half of {SECRET}")
    tab.button("Edit").click()
    tab.page.get_by_role("textbox", name="Your message").fill(f"Half an edit of {SECRET}")
    for field in tab.draft, tab.editor:
        tab.hand_over("paste", "walrus.txt", b"Notes.", field)
    expect(tab.button("Remove walrus.txt")).to_have_count(2)
    delete_chat(tab, f"{SECRET}!")
    wait_until(lambda: count_sessions(http) == 0 and not files_with(server.state, *traces))
    wait_until(lambda: "unerased" not in tab.all_it_holds())
    expect(tab.replies).to_have_count(0)
    assert tab.stored() == []
    assert "walrus" not in tab.all_it_holds()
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


def test_what_another_tab_shows_unsent_is_kept_for_a_new_chat(visit, server):
    visitor = visit(server, DESKTOP)
    typing = open_stored(visitor, record(*turns(("Tea?", "Yes."))))
    asleep, deleting = visitor.open(typing.page.url), visitor.open()
    asleep.draft.fill("Typed before a sleep")
    asleep.page.goto(f"{visitor.url}/page/icon.svg")
    typing.draft.fill("A draft")
    typing.hand_over("drop", "notes.txt", b"Notes.")
    expect(typing.attached).to_have_text(["notes.txt"])
    typing.button("Edit").click()
    typing.editor.fill("An edit")
    delete_chat(deleting, "Tea?")
    expect(typing.notices).to_contain_text("Another tab deleted that chat. What you had not sent")
    expect(typing.draft).to_have_value("A draft\n\nAn edit")  # until then, it shows the old chat's
    expect(typing.attached).to_have_text(["notes.txt"])
    typing.page.reload()
    expect(typing.draft).to_have_value("A draft\n\nAn edit")
    expect(typing.attached).to_have_text(["notes.txt"])
    asleep.page.go_back()
    expect(asleep.draft).to_have_value(re.compile("Typed before a sleep$"))


def test_a_chat_that_is_deleted_from_the_other_view_leaves_the_page(visit, server):
    tab = open_stored(visit(server, DESKTOP), record(*turns((SECRET, "Noted."))))
    expect(tab.questions).to_have_text(SECRET)
    tab.draft.fill(f"Half of {SECRET}")
    tab.open_status()
    delete_chat(tab)
    wait_until(lambda: "walrus" not in tab.all_it_holds())


def test_a_tab_that_was_away_drops_a_deleted_chats_drafts(visit, server):
    visitor = visit(server, DESKTOP)
    away = open_stored(visitor, record(*turns(("Tea?", "Yes."))))
    away.button("Edit").click()
    away.editor.fill("An edit, walrus")
    away.draft.fill("A draft, walrus")
    away.hand_over("drop", "walrus.txt", b"Notes.")
    expect(away.attached).to_have_count(1)
    away.wait_until_attachments_are_kept()
    away.page.goto(f"{visitor.url}/page/icon.svg")
    delete_chat(deleting := visitor.open(), "Tea?")
    wait_until(lambda: "walrus" not in deleting.all_it_holds())
    away.page.goto(visitor.url)
    wait_until(lambda: "walrus" not in away.all_it_holds())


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
