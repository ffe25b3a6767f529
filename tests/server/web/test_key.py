"""The page chats without the owner's key, and asks for it only when the user needs it."""

from playwright.sync_api import expect

from tests.server.common import STORY
from tests.server.web.tab import DESKTOP


def test_the_links_key_is_kept_and_leaves_the_address_and_the_history(visit, server):
    visitor = visit(server, DESKTOP, key=False)
    tab = visitor.open(f"{visitor.url}/#key={server.key}")
    expect(tab.page).to_have_url(f"{visitor.url}/")
    history = visitor.context.new_cdp_session(tab.page).send("Page.getNavigationHistory")
    assert not [entry for entry in history["entries"] if server.key in entry["url"]]
    tab.ask("By the link.")
    later = visitor.open()
    with later.page.expect_request("**/v1/sessions?*") as listing:
        later.open_status()
    assert listing.value.headers["authorization"] == f"Bearer {server.key}"
    expect(later.row("Sessions", "By the link.")).to_be_visible()
    assert server.key not in server.log()


def test_the_link_works_in_a_tab_that_is_open(visit, server):
    visitor = visit(server, DESKTOP, failures=True, key=False)
    tab = visitor.open(f"{visitor.url}/#status")
    expect(tab.button("Enter it")).to_be_visible()
    tab.page.goto(f"{visitor.url}/#key={server.key}")
    expect(tab.page).to_have_url(f"{visitor.url}/")
    tab.open_status()
    expect(tab.page.get_by_role("heading", name="Disk use")).to_be_visible()


def test_without_it_nothing_nags_and_an_export_asks_until_it_is_right(visit, server):
    tab = visit(server, DESKTOP, failures=True, key=False).open()
    dialog, field = tab.page.get_by_role("dialog"), tab.page.get_by_label("API key")
    tab.ask("No key.")
    expect(tab.text).to_have_text(STORY)
    tab.open_status()
    expect(tab.button("Enter it")).to_be_visible()
    expect(tab.button("Unload parrot-chat")).to_be_enabled()
    expect(dialog).to_have_count(0)
    expect(tab.notices).to_be_empty()

    tab.page.go_back()
    tab.button("Chat settings").click()
    tab.button("Export").click()
    expect(dialog).to_contain_text("keepwarm key")
    field.fill("wrong")
    field.press("Enter")
    expect(tab.page.get_by_role("alert")).to_have_text("That key was refused.")
    field.fill(server.key)
    with tab.page.expect_download():
        field.press("Enter")
    expect(tab.notices).to_contain_text("with its session")
