"""Stored chats: old records, versions, edits, search and deletion."""

from playwright.sync_api import expect

from tests.companions import encoded, picture
from tests.server.common import STORY
from tests.server.web.records import open_stored, question, record, reply, turns
from tests.server.web.script import ATTACK
from tests.server.web.tab import DESKTOP
from tests.serving import wait_until

TALL = "line\n\n" * 60


def test_a_chat_of_the_first_release_opens_whole_and_goes_on(visit, server):
    url = f"data:image/png;base64,{encoded(picture(1))}"
    html = {"blocks": ["<p><em>Kept</em></p>"], "shown": 6, "settled": 0, "offset": 0}
    stats = {"cached": 5, "read": 7, "written": 9, "source": "disk", "firstTokenMs": 80, "speed": 3}
    old = record(
        question("q0", None, "Look.", pictures=[url]),
        reply("other", "q0", "Another version."),
        reply("r0", "q0", "*Kept*", reasoning="Hmm.", html=html, stats=stats),
        question("q1", "r0", "More."),
        reply("r1", "q1", "Half", end=None, stats={"cached": 12, "read": 4}),
    )
    tab = open_stored(visit(server), old)
    expect(tab.questions).to_have_text(["Look.", "More."])
    expect(tab.page.get_by_role("img", name="Picture 1")).to_have_attribute("src", url)
    expect(tab.replies.first.locator("em")).to_have_text("Kept")
    for shown in "Hmm.", "5 cached from disk · 7 read", "wrote 9 tokens", "2 / 2":
        expect(tab.replies.first).to_contain_text(shown)
    expect(tab.reply).to_contain_text("This reply was cut off.")
    assert tab.stored() == [old]

    tab.ask("Go on.")
    expect(tab.text).to_have_text(STORY)
    assert [m["content"] for m in tab.sent[0]["messages"][1:4]] == ["*Kept*", "More.", "Half"]
    assert "prompt_cache_key" not in tab.sent[0]  # which would give it another session


def test_switching_an_early_version_keeps_the_place_the_inner_choice_and_the_title(visit, server):
    chat = record(
        *turns(("Tea?", TALL), ("Why?", "Older.")),
        reply("newer", "q1", "Newer."),
        question("coffee", None, "Coffee?"),
        reply("short", "coffee", "No."),
        tip="r1",
    )
    tab = open_stored(visit(server, DESKTOP), chat)
    expect(tab.replies.first.locator(".prose p")).to_have_count(60)
    switch = tab.page.locator(".versions").first
    tab.page.locator("#scroller").evaluate("(e) => e.scrollTo(0, 20)")
    place = switch.bounding_box()["y"]
    for button, title, last in ("Next", "Coffee?", "No."), ("Previous", "Tea?", "Older."):
        tab.button(f"{button} version").first.click()
        expect(tab.text).to_have_text(last)
        expect(tab.chats).to_have_text([title])
        tab.next_frame()
        assert abs(switch.bounding_box()["y"] - place) < 1


def test_a_half_typed_edit_outlasts_leaving_and_a_reload(visit, server):
    tab = open_stored(visit(server), record(*turns(("Tea?", "Yes."))))
    field = tab.page.get_by_role("textbox", name="Your message")
    tab.button("Edit").click()
    field.fill("Half an ed")
    tab.page.get_by_role("link", name="New chat").click()
    expect(field).to_have_count(0)
    tab.page.go_back()
    expect(field).to_have_value("Half an ed")
    tab.page.reload()
    expect(field).to_have_value("Half an ed")
    tab.button("Cancel").click()
    tab.page.reload()
    expect(tab.questions).to_have_text(["Tea?"])


def test_search_finds_any_version_and_deleting_names_the_chat(visit, server):
    fruit = record(*turns(("Fruit?", "Apples (green).")), name="fruit")
    hidden = reply("hidden", "q0", f"Green SENCHA {ATTACK}")
    tea = record(*turns(("Tea?", "Assam.")), hidden, name="tea", tip="r0")
    tab = open_stored(visit(server, DESKTOP), fruit, tea)
    search = tab.page.get_by_role("searchbox", name="Search chats")
    search.fill("(green")
    expect(tab.chats).to_have_text(["Fruit?Apples (green)."])
    search.fill("green oolong")
    expect(tab.page.locator("#chats")).to_have_text("No chat has those words.")
    search.fill("sencha tea")
    expect(tab.chats).to_have_text([f"Tea?Green SENCHA {ATTACK}"])
    tab.chats.click()
    expect(tab.text).to_have_text(hidden["content"])
    wait_until(lambda: tab.marked() == ["SENCHA"])
    assert [chat["tip"] for chat in tab.stored()] == ["r0", "r0"]
    tab.button("Go back").click()
    expect(tab.text).to_have_text("Assam.")
    tab.chats.click()
    expect(tab.text).to_have_text(hidden["content"])
    tab.ask("And?")
    assert tab.sent[0]["messages"][1]["content"] == hidden["content"]
    expect(tab.button("Go back")).to_have_count(0)

    tab.button("Delete the chat Tea?").click()
    dialog = tab.page.get_by_role("dialog", name="Delete the chat “Tea?”?")
    expect(dialog).to_contain_text("its sessions from the server. They cannot be brought back")
    tab.button("Delete").click()
    expect(tab.chats).to_have_count(0)
    search.clear()
    expect(tab.chats).to_have_text(["Fruit?"])


def test_search_leads_to_the_word_deep_in_a_long_message(visit, server):
    said = f"{TALL}A **Café** at last.\n\n{TALL}```\n{'wide ' * 60}needle\n```\n\n{TALL}"
    chat = record(*turns((f"{TALL}A thimble\n{TALL}", said), ("More?", TALL)))
    tab = open_stored(visit(server), chat)
    for typed, written in ("cafe", "Café"), ("needle", "needle"), ("THIMBLE", "thimble"):
        tab.open_menu()
        tab.page.get_by_role("searchbox").fill(typed)
        tab.chats.get_by_text(written).click()
        wait_until(lambda: tab.marked() == [written])  # noqa: B023


def test_a_reply_that_an_older_renderer_changed_is_shown_as_written(visit, server):
    html = {"blocks": ["<p>2<em>3</em>4 = 24</p>"], "shown": 10, "settled": 0, "offset": 0}
    old = record(question("q", None, "Sum?"), reply("r", "q", "2*3*4 = 24", html=html))
    expect(open_stored(visit(server), old).text).to_have_text("2*3*4 = 24")


def test_the_address_of_a_chat_that_does_not_exist_says_so(visit, server):
    visitor = visit(server)
    tab = visitor.open(f"{visitor.url}/#chat/absent")
    expect(tab.notices).to_contain_text("This browser has no chat at that address.")
    tab.ask("A new one.")
    expect(tab.notices).to_be_empty()


def test_search_ignores_accents_and_the_shape_of_quotes(visit, server):
    foxes, curly = "\N{FOX FACE}" * 7, "\N{RIGHT SINGLE QUOTATION MARK}"
    said = f"Cafe\u0301 in İzmir? I don{curly}t know. It's {foxes * 2}needles{foxes * 9}"
    tab = open_stored(visit(server, DESKTOP), record(*turns(("Tea?", said))))
    search = tab.page.get_by_role("searchbox", name="Search chats")
    search.fill("a" * 70_000)
    expect(tab.chats).to_have_count(0)
    for typed, written in [
        ("café", "Cafe\u0301"),
        ("izmir", "İzmir"),
        ("don't", f"don{curly}t"),
        (f"it{curly}s", "It's"),
        ("eedle", "eedle"),
    ]:
        search.fill(typed)
        expect(tab.chats.locator("mark")).to_have_text(written)
    assert tab.chats.evaluate("(link) => link.textContent.isWellFormed()")


def test_a_chat_deleted_while_another_tab_writes_in_it_stays_deleted(visit, server):
    visitor = visit(server, DESKTOP, failures=True)  # both erase its session, so one gets a 404
    writer = visitor.open()
    writer.pick("tiny-dense")
    writer.send("Endless.")
    other = visitor.open()
    # The writer must find out by itself, as one that was frozen would.
    other.page.evaluate("void (BroadcastChannel.prototype.postMessage = () => {})")
    other.button("Delete the chat Endless.").click()
    other.button("Delete").click()
    expect(writer.replies).to_have_count(0)
    wait_until(lambda: not server.client.models.retrieve("tiny-dense").requests)
    assert writer.stored() == []


def test_two_tabs_wait_for_the_server_together(visit, server):
    visitor = visit(server, DESKTOP, failures=True)
    visitor.context.clock.install()
    visitor.context.route("**/health", lambda route: route.abort())
    first = open_stored(visitor, record(*turns(("Tea?", "Yes."))))
    first.draft.fill("Still there?")
    first.button("Send").click()
    wait_until(lambda: len(first.stored()[0]["messages"]) == 4)
    second = visitor.open(first.page.url)
    for _ in range(8):
        second.page.clock.fast_forward(1000)
        second.stored()  # time for the first tab to answer
    for tab in first, second:
        expect(tab.reply).to_have_text("Waiting for the server", use_inner_text=True)
    visitor.context.unroute("**/health")
    for tab in first, second:
        expect(tab.text).to_have_text(STORY)
    assert len(first.stored()) == 1
