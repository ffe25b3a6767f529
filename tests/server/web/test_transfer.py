"""A chat and its session: the link between them, and moving both in a file."""

import json

from playwright.sync_api import expect

from tests.server.web.records import question, record, reply
from tests.server.web.script import ATTACK
from tests.server.web.tab import DESKTOP
from tests.serving import wait_until


def export(tab):
    tab.button("Chat settings").click()
    with tab.page.expect_download() as download:
        tab.button("Export").click()
    return download.value.path().read_bytes()


def import_file(tab, content):
    tab.open_menu()
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Import a chat").click()
    chooser.value.set_files({"name": "a.kwchat", "mimeType": "text/plain", "buffer": content})


def follow_link(tab):
    tab.button("Chat settings").click()
    tab.page.get_by_role("dialog").get_by_role("link", name="Its session").click()
    return tab.page.get_by_role("region", name="Sessions").locator("[aria-current]")


def packed(chat, session=b""):
    text = json.dumps(chat).encode()
    return b"keepwarm chat 1 %d\n" % len(text) + text + session


def test_a_chat_leads_to_its_session_and_moves_with_it(visit, server, http):
    tab, words = visit(server, failures=True).open(), "Moving day. " + "box " * 100
    tab.fields = {"max_tokens": 5}
    tab.pick("tiny-dense")
    tab.ask(words)
    prompt, file = sum(tab.tokens()), export(tab)
    expect(tab.notices).to_contain_text("with its session")

    row = follow_link(tab)
    expect(row).to_contain_text("Moving day.")
    expect(row).to_be_in_viewport()
    row.get_by_role("button", name="Delete").click()
    dialog = tab.page.get_by_role("dialog", name="Delete the session “Moving day.")
    expect(dialog).to_contain_text("own copy of the messages stays")
    tab.button("Delete").click()
    expect(row).to_have_count(0)
    tab.page.go_back()
    assert len(export(tab)) < len(file) / 10
    expect(tab.notices).to_contain_text("without a session")
    expect(follow_link(tab)).to_contain_text("no longer stored")

    other = visit(server, DESKTOP).open()
    other.fields = tab.fields
    import_file(other, file)
    expect(other.notices).to_contain_text("Imported the chat with its session")
    other.ask("Arrived.")
    expect(other.questions).to_have_text([words, "Arrived."])
    expect(other.reply).to_contain_text("cached from disk")
    assert other.tokens()[0] >= prompt
    other.reply.locator(".stats summary").click()
    other.page.get_by_role("link", name="Show its session").click()
    expect(other.page.locator("#status [aria-current]")).to_contain_text("Moving day.")


def test_a_damaged_file_is_refused_and_imported_text_stays_text(visit, server):
    tab = visit(server, DESKTOP, failures=True).open()
    html = {"blocks": ["<h1>Planted</h1>"], "shown": 999, "settled": 1, "offset": 999}
    asked, answered = question("q", None, ATTACK), reply("r", "q", ATTACK, html=html)
    good = record(asked, answered)
    for content, why in [
        (b"notes", "not a chat that this page exported"),
        (packed(good)[:-9], "damaged"),
        (packed(good).replace(b"chat 1", b"chat 2"), "newer keepwarm"),
        (packed(record(asked | {"parent": "r"}, answered)), "damaged"),
        (packed(record(asked | {"pictures": ["/health"]}, answered)), "damaged"),
    ]:
        import_file(tab, content)
        expect(tab.notices).to_contain_text(why)
        tab.button("Dismiss").click()
    assert tab.stored() == []

    import_file(tab, packed(good, b"not a session"))
    expect(tab.notices).to_contain_text("Imported the chat without a session")
    expect(tab.notices).to_contain_text("The session cannot be imported")
    expect(tab.questions).to_have_text([ATTACK])
    expect(tab.text.locator("p")).to_have_text(ATTACK)
    expect(tab.page.locator("#thread :is(h1, img, script)")).to_have_count(0)


def test_chats_that_open_alike_do_not_share_a_session(tab):
    tab.ask("Hello.")
    tab.page.get_by_role("link", name="New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.ask("Hello.")
    wait_until(lambda: all(chat["messages"][1]["end"] for chat in tab.stored()))
    assert len({chat["messages"][1]["stats"]["session"] for chat in tab.stored()}) == 2
