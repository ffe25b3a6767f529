"""Text stays text, and the page gets no further than its key allows."""

import httpx
from playwright.sync_api import expect

from tests.server.common import CHAT, STORY, chat
from tests.server.web.script import ATTACK, HOSTILE_MODEL
from tests.server.web.tab import DESKTOP, HOST
from tests.serving import serve, wait_until
from tests.standins import standin

INTRUDERS = "body :is(img:not([src='page/icon.svg']), script)"


def test_a_models_html_is_text_and_its_image_is_a_link(tab):
    tab.pick("parrot-markdown")
    tab.ask("Do your worst.")
    expect(tab.text).to_contain_text(f"{ATTACK} a kettle [tap](javascript:alert(3))")
    expect(tab.text.get_by_role("link")).to_have_text(["the guide", "a kettle"])
    expect(tab.text.get_by_role("link").last).to_have_attribute("rel", "noreferrer")
    expect(tab.page.locator(INTRUDERS)).to_have_count(0)


def test_a_message_a_label_and_a_models_name_are_text(visit, server):
    labelled = chat(prompt_cache_key=f"{ATTACK} label")
    httpx.post(server.url + CHAT, json=labelled, timeout=60).raise_for_status()
    tab = visit(server, DESKTOP).open()
    tab.pick(HOSTILE_MODEL)
    tab.ask(f"{ATTACK} **said**")
    expect(tab.reply).to_contain_text(f"{HOSTILE_MODEL} wrote")
    expect(tab.chats).to_have_text([f"{ATTACK} **said**"])
    tab.open_status()
    expect(tab.row("Sessions", f"{ATTACK} label")).to_be_visible()
    tab.button(f"Unload {HOSTILE_MODEL}").click()
    expect(tab.button(f"Load {HOSTILE_MODEL}")).to_be_visible()
    expect(tab.page.locator(INTRUDERS)).to_have_count(0)


def test_the_policy_would_stop_what_the_renderer_missed(visit, server):
    visitor = visit(server)
    tab = visitor.open()
    stray = f"<img src='{server.url}/health' onerror='alert(1)'>"  # another origin, to the page
    rendering = {"settled": [], "open": [stray], "rest": ""}
    tab.page.route("**/markdown", lambda route: route.fulfill(json=rendering))
    tab.page.evaluate("""() => {
        window.refused = new Set();
        addEventListener("securitypolicyviolation", (e) => refused.add(e.violatedDirective));
    }""")
    tab.ask("Hello.")
    tab.page.evaluate("try { document.body.innerHTML = '<b>' } catch {}")
    wanted = {"img-src", "script-src-attr", "require-trusted-types-for"}
    wait_until(lambda: set(tab.page.evaluate("[...refused]")) == wanted)
    visitor.faults.clear()


def test_the_page_asks_for_the_key_and_remembers_it(visit):
    key = "cl\N{LATIN SMALL LETTER E WITH ACUTE} \N{KEY}"
    args = ["--threads", "1", "--context", "512", "--api-key", key, "--allow-host", HOST]
    with serve(standin("parrot-chat"), args=args) as locked:
        tab = visit(locked, failures=True, key=False).open()
        field = tab.page.get_by_label("API key")
        field.fill("wrong")
        field.press("Enter")
        expect(tab.page.get_by_role("alert")).to_have_text("That key was refused.")
        field.press("Escape")
        tab.ask("Locked out.")
        expect(tab.reply.locator(".notice p")).to_have_text("The server asked for its key.")
        tab.open_status()
        for name in "Models", "Sessions":
            listing = tab.page.get_by_role("region", name=name).get_by_role("list").first
            expect(listing).to_have_text("Not known until the server lets this page in.")
        tab.page.go_back()
        tab.button("Enter it").click()
        field.fill(key)
        tab.button("Unlock").click()
        expect(tab.notices).to_be_empty()
        tab.page.reload()
        tab.ask("Hello.")
        expect(tab.text.locator("p")).to_have_text(STORY)
        tab.page.close()
