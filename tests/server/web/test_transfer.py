"""A chat and its session: the link between them, and moving both in a file."""

import json

from playwright.sync_api import expect

from tests.server.web.records import question, record, reply
from tests.server.web.script import ATTACK
from tests.server.web.tab import DESKTOP, HOST
from tests.serving import serve, wait_until
from tests.standins import standin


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
    prompt, file = sum(tab.tokens()), tab.export()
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
    assert len(tab.export()) < len(file) / 10
    expect(tab.notices).to_contain_text("without a session")
    expect(follow_link(tab)).to_contain_text("no longer stored")

    other = visit(server, DESKTOP).open()
    other.fields = tab.fields
    other.import_file(file)
    expect(other.notices).to_contain_text("Imported the chat with its session")
    other.ask("Arrived.")
    expect(other.questions).to_have_text([words, "Arrived."])
    assert other.tokens()[0] >= prompt
    other.reply.locator(".stats summary").click()
    other.page.get_by_role("link", name="Show its session").click()
    expect(other.page.locator("#status [aria-current]")).to_contain_text("Moving day.")


def test_a_linked_session_stays_in_view_when_the_models_are_listed_after_it(tab, http):
    tab.ask("Find me.")
    held, models = [], http.get("/v1/models?all=true").json()
    tab.page.route("**/v1/models?all=true", lambda route: held.append(route))
    row = follow_link(tab)
    expect(row).to_be_in_viewport()
    models["data"] += [models["data"][0] | {"id": f"new-{number}"} for number in range(12)]
    tab.page.route("**/v1/models?all=true", lambda route: route.fulfill(json=models))
    for route in held:
        route.fulfill(json=models)
    expect(tab.row("Models", "new-11")).to_be_attached()
    expect(row).to_be_in_viewport()

    tab.page.mouse.move(180, 300)
    tab.page.mouse.wheel(0, -600)
    expect(row).not_to_be_in_viewport()
    models["data"].pop()
    tab.page.evaluate("import('/page/server.js').then((server) => server.listModels())")
    expect(tab.row("Models", "new-11")).to_have_count(0)
    expect(row).not_to_be_in_viewport()


def test_an_export_holds_the_version_shown_and_an_import_tells_if_it_is_of_use(visit, server, http):
    tab = visit(server, DESKTOP).open()
    tab.fields = {"max_tokens": 3}
    tab.pick("tiny-dense")
    tab.ask("First.")
    tab.ask("river " * 100)
    prompt = sum(tab.tokens())
    tab.button("Edit").last.click()
    tab.editor.fill("stone " * 100)
    tab.press("Send again")
    tab.wait_for_end()
    tab.button("Previous version").click()
    file = tab.export()
    expect(tab.notices).to_contain_text("with its session")

    http.delete("/v1/sessions").raise_for_status()
    tab.import_file(file)
    expect(tab.notices).to_contain_text("Imported the chat with its session")
    tab.ask("Arrived.")
    assert tab.tokens()[0] >= prompt

    args = ["--threads", "1", "--context", "512", "--kv-type", "q4_0", "--allow-host", HOST]
    with serve(standin("tiny-dense"), args=args) as unlike:
        other = visit(unlike, DESKTOP).open()
        other.import_file(file)
        expect(other.notices).to_contain_text("KV type, so the model will read the chat again")
        wait_until(lambda: len(other.stored()[0].get("sessions", ())) == 2)  # both, to erase
        other.page.close()


def test_a_pin_follows_its_chat_to_another_session(visit, server, http):
    def pinned():
        return [s["id"] for s in http.get("/v1/sessions").json()["data"] if s["pinned"]]

    tab = visit(server, DESKTOP).open()
    tab.ask("Keep this.")
    follow_link(tab).get_by_role("button", name="Pin").click()
    (first,) = wait_until(pinned)
    tab.page.go_back()
    tab.set_system_prompt("Be brief.")
    tab.ask("And this.")
    wait_until(lambda: first not in pinned())
    expect(follow_link(tab).locator("[aria-pressed]")).to_have_attribute("aria-pressed", "true")


def test_a_damaged_file_is_refused_and_imported_text_stays_text(visit, server):
    tab = visit(server, DESKTOP, failures=True).open()
    html = {"blocks": ["<h1>Planted</h1>"], "shown": 999, "settled": 1, "offset": 999}
    asked, answered = question("q", None, ATTACK), reply("r", "q", ATTACK, html=html)
    good = record(asked, answered)
    for content, why in [
        (b"notes", "not a chat that this page exported"),
        (packed(good)[:-9], "damaged"),
        (packed(good).replace(b"chat 1", b"chat 3"), "newer keepwarm"),
        (packed(record(asked | {"parent": "r"}, answered)), "damaged"),
        (packed(record(asked | {"pictures": ["/health"]}, answered)), "damaged"),
        (packed(record(asked | {"files": [{"name": "a", "data": "/a"}]}, answered)), "damaged"),
    ]:
        tab.import_file(content)
        expect(tab.notices).to_contain_text(why)
        tab.button("Dismiss").click()
    assert tab.stored() == []

    tab.import_file(packed(good, b"not a session"))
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
