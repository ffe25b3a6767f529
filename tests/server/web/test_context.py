"""A chat that does not fit in the model's context."""

import pytest
from playwright.sync_api import expect

from tests.server.web.records import open_stored, record, turns
from tests.server.web.tab import HOST
from tests.serving import serve
from tests.standins import standin

LONG = "river " * 1200


@pytest.fixture(scope="module")
def server():
    args = ["--threads", "1", "--context", "1024", "--allow-host", HOST]
    with serve(standin("tiny-dense"), args=args) as running:
        yield running


def open_chat(visit, server, *pairs):
    tab = open_stored(visit(server, failures=True), record(*turns(*pairs, model="tiny-dense")))
    tab.fields = {"max_tokens": 2}
    return tab


def test_old_turns_are_left_out_in_one_block_and_the_rest_stays_cached(visit, server):
    tab = open_chat(visit, server, *((f"Part {n}. " + "stone " * 90, "Noted.") for n in range(12)))
    tab.ask("And now?")
    expect(tab.reply).to_contain_text("did not fit in the model's context of 1,024 tokens")
    expect(tab.button("Try again")).to_have_count(0)
    tab.press("Leave out old turns")
    tab.wait_for_end()
    kept = sum(tab.tokens())
    assert 300 < kept < 600

    tab.page.reload()
    tab.ask("Next.")
    assert tab.sent[-1]["messages"][:-2] == tab.sent[-2]["messages"]
    assert tab.tokens()[0] >= kept
    expect(tab.questions).to_have_count(14)
    expect(tab.page.get_by_text("no longer sees the messages above")).to_have_count(1)
    tab.button("Put them back").click()
    tab.press("Regenerate")
    assert tab.sent[-1]["messages"][0]["content"].startswith("Part 0.")


def test_an_overlong_message_is_left_out_or_edited(visit, server):
    tab = open_chat(visit, server, ("Hello.", "Hi."))
    tab.ask(LONG)
    expect(tab.reply.locator(".notice button")).to_have_text(["Edit the long message"])
    tab.ask("Short.")
    offers = ["Edit the long message", "Leave out old turns"]
    expect(tab.reply.locator(".notice button")).to_have_text(offers)
    tab.button("Edit the long message").click()
    field = tab.page.get_by_role("textbox", name="Your message")
    expect(field).to_have_value(LONG)

    tab.press("Leave out old turns")
    tab.wait_for_end()
    assert tab.sent[-1]["messages"] == [{"role": "user", "content": "Short."}]
    field.fill("river")
    tab.press("Send again")
    expect(tab.questions).to_have_text(["Hello.", "river"])
    expect(tab.reply).to_contain_text("wrote 2 tokens")


def test_a_reply_that_fills_the_context_goes_on_without_old_turns(visit, server):
    tab = open_chat(visit, server, ("stone " * 950, "Noted."))
    tab.fields = {}
    tab.ask("Go on.")
    expect(tab.reply).to_contain_text("reached the end of the model's context")
    so_far, tab.fields = tab.words(), {"max_tokens": 10}
    tab.press("Leave out old turns")
    expect(tab.reply).to_contain_text("reached its limit of tokens")
    assert len(tab.words()) > len(so_far)
