"""Nothing that was said is lost: to a kill, a reload, another tab or a full disk."""

import re

import psutil
from playwright.sync_api import expect

from tests.server.common import STORY
from tests.server.web.script import TEXT
from tests.server.web.tab import DESKTOP, suspended
from tests.serving import wait_until


def start_endless_reply(tab):
    tab.pick("tiny-dense")
    tab.send("Go on for ever.")
    tab.wait_for_words()


def assert_goes_on(tab, so_far):
    tab.wait_for_words(len(so_far) + 5)
    assert tab.words()[: len(so_far)] == so_far


def test_one_tap_recovers_from_a_kill_in_mid_reply(visit, server):
    tab = visit(server, failures=True).open()
    tab.pick("tiny-dense")
    tab.fields = {"max_tokens": 20}
    tab.ask("Before the kill.")
    first_turn, tab.fields = sum(tab.tokens()) + 19, {}
    start_endless_reply(tab)
    server.kill()
    try:
        expect(tab.reply).to_contain_text("The connection was lost.")
        so_far, tab.fields = tab.words(), {"max_tokens": 10}
        tab.button("Continue").click()
        expect(tab.reply).to_contain_text("Waiting for the server")
        expect(tab.notices).to_contain_text("not answering")
    finally:
        server.start()
    assert_goes_on(tab, so_far)
    expect(tab.reply).to_contain_text("cached from disk")
    assert tab.tokens()[0] >= first_turn
    expect(tab.notices).to_be_empty()


def test_a_workers_death_is_explained_and_recovered(tab, server):
    start_endless_reply(tab)
    for worker in server.workers():
        worker.kill()
    expect(tab.reply.locator(".notice")).to_contain_text("tiny-dense")
    so_far = tab.words()
    tab.press("Continue")
    assert_goes_on(tab, so_far)


def test_a_stream_that_falls_silent_is_given_up(visit, server):
    visitor = visit(server, failures=True)
    visitor.context.clock.install()
    start_endless_reply(tab := visitor.open())
    with suspended(psutil.Process(server.process.pid)):
        lost = tab.reply.get_by_text("The connection was lost.")
        wait_until(lambda: tab.page.clock.fast_forward(31_000) or lost.is_visible())
    expect(tab.button("Continue")).to_be_visible()


def test_chats_keep_their_markdown_while_the_server_is_away(visit, server):
    visitor = visit(server, DESKTOP, failures=True)
    tab = visitor.open()
    tab.pick("parrot-markdown")
    tab.ask("Tea?")
    wait_until(lambda: "That is all" in "".join(tab.stored()[0]["messages"][1]["html"]["blocks"]))
    tab.page.goto(visitor.url)
    expect(tab.chats).to_have_text(["Tea?"])
    visitor.context.set_offline(True)
    tab.chats.click()
    expect(tab.text.get_by_role("heading")).to_have_text("Brewing tea")


def test_text_that_could_not_be_rendered_is_shown_plain_and_rendered_later(visit, server):
    tab = visit(server, failures=True).open()
    tab.page.route("**/markdown", lambda route: route.abort())
    tab.pick("parrot-markdown")
    tab.ask("Tea?")
    expect(tab.text).to_contain_text("## Brewing tea")
    expect(tab.text).to_contain_text("That is all.")
    wait_until(lambda: tab.stored()[0]["messages"][1]["end"])
    tab.page.unroute("**/markdown")
    tab.page.reload()
    expect(tab.text.get_by_role("heading")).to_have_text("Brewing tea")


def test_a_reload_in_mid_reply_keeps_the_reply_and_the_draft(tab):
    start_endless_reply(tab)
    tab.draft.fill("Half a thought")
    seen = tab.words()
    wait_until(lambda: len(tab.stored()[0]["messages"][1]["content"].split()) >= len(seen))
    tab.page.reload()
    expect(tab.draft).to_have_value("Half a thought")
    tab.press("Continue")
    assert_goes_on(tab, seen)


def test_a_reply_goes_on_while_another_chat_is_open(visit, server):
    start_endless_reply(tab := visit(server, DESKTOP).open())
    so_far = tab.words()
    tab.page.get_by_role("link", name="New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.pick("parrot-chat")
    tab.ask("Meanwhile.")
    expect(tab.chats).to_have_text(["Meanwhile.", "Go on for ever."])
    tab.chats.last.click()
    assert_goes_on(tab, so_far)
    expect(tab.picker).to_have_value("tiny-dense")

    tab.button("Delete the chat Go on for ever.").click()
    tab.button("Delete").click()
    expect(tab.replies).to_have_count(0)
    expect(tab.chats).to_have_text(["Meanwhile."])
    assert [chat["title"] for chat in tab.stored()] == ["Meanwhile."]


def test_a_second_tab_follows_the_first(visit, server):
    visitor = visit(server, DESKTOP)
    start_endless_reply(first := visitor.open())
    second = visitor.open(first.page.url)
    assert_goes_on(second, first.words())
    expect(second.button("Edit")).to_be_disabled()
    first.button("Stop").click()
    expect(second.reply).to_contain_text("Stopped.")

    second.pick("parrot-chat")
    second.ask("From the second.")
    expect(first.text).to_have_text(STORY)
    assert len(first.stored()) == 1


def test_two_tabs_that_change_one_chat_at_once_keep_both(visit, server):
    visitor = visit(server, DESKTOP)
    visitor.context.add_init_script("BroadcastChannel.prototype.postMessage = () => {}")
    first = visitor.open()
    first.ask("Shared.")
    wait_until(first.stored)
    second = visitor.open(first.page.url)
    first.ask("Left.")
    second.ask("Right.")
    expect(second.notices).to_contain_text("Another tab")
    for tab, last in (first, "Left."), (second, "Right."):
        tab.page.reload()
        expect(tab.questions).to_have_text(["Shared.", last])


def test_full_storage_is_announced_and_the_chat_is_saved_once_there_is_room(visit, server):
    visitor = visit(server, DESKTOP)
    browser = visitor.context.new_cdp_session(visitor.context.new_page())
    browser.send("Storage.overrideQuotaForOrigin", {"origin": visitor.url, "quotaSize": 1})
    tab = visitor.open()
    tab.pick("parrot-chat")
    tab.ask("No room.")
    expect(tab.notices).to_contain_text("is not saved")
    expect(tab.chats).to_have_text(["No room."])
    with tab.page.expect_download() as download:
        tab.button("Download").click()
    assert STORY in download.value.path().read_text()

    browser.send("Storage.overrideQuotaForOrigin", {"origin": visitor.url})
    tab.ask("Room again.")
    expect(tab.notices).to_be_empty()
    tab.page.reload()
    expect(tab.questions).to_have_text(["No room.", "Room again."])


def test_a_reply_whose_rendering_stalls_is_shown_whole(visit, server):
    tab, stalled = visit(server, failures=True).open(), []
    tab.page.route("**/markdown", lambda route: stalled.append(route))
    tab.pick("parrot-markdown")
    tab.ask("Tea?")
    assert tab.text.text_content().strip() == TEXT
    assert stalled
    for route in stalled:
        route.abort()


def test_a_message_sent_before_the_models_are_known_gets_the_usual_one(visit, server):
    visitor = visit(server, failures=True)
    visitor.context.route(routes := re.compile("/health|/v1/models"), lambda route: route.abort())
    tab = visitor.open()
    tab.draft.fill("Anyone?")
    tab.button("Send").click()
    expect(tab.reply).to_contain_text("Waiting for the server")
    visitor.context.unroute(routes)
    expect(tab.text).to_have_text(STORY)
    assert tab.sent[0]["model"] == "parrot-chat"
