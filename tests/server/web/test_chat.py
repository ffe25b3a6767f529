import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import httpx
import pytest
from playwright.sync_api import expect

from tests.server.common import CHAT, STORY, THOUGHT
from tests.server.web.records import open_stored, record, turns
from tests.server.web.script import CODE, TEXT
from tests.server.web.tab import DESKTOP, PHONE, REQUESTS, suspended
from tests.serving import wait_until

# Prompts pass too quickly to look at, so the page notes every label that it shows.
NOTE_PROGRESS = """() => {
    window.labels = new Set();
    const note = () => labels.add(document.querySelector(".progress")?.textContent ?? "");
    new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
}"""
# Timed by the page, since a loaded machine would stretch the gap between two commands.
TAP_TWICE = """async () => {
    const { x, y, width, height } = document.getElementById("send").getBoundingClientRect();
    const tap = () => document.elementFromPoint(x + width / 2, y + height / 2).closest("button");
    tap().click();
    await new Promise((resolve) => setTimeout(resolve, 150));
    tap().click();
    return tap().ariaLabel;
}"""
HOLD_STREAM = """([path, text]) => {
    const real = fetch;
    const held = ({ signal }) => new Response(new ReadableStream({ start(stream) {
        stream.enqueue(new TextEncoder().encode(text));
        signal.onabort = () => stream.error(signal.reason);
    } }));
    window.fetch = async (url, options) => `/${url}` === path ? held(options) : real(url, options);
}"""
GAP_BELOW = "(e) => e.scrollHeight - e.scrollTop - e.clientHeight"


def pasted(tab):
    tab.draft.clear()
    tab.draft.press("Control+V")
    return tab.draft.input_value()


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_a_reply_is_markdown_with_its_reasoning_folded(visit, server, device):
    tab = visit(server, device).open()
    assert tab.page.evaluate("isSecureContext") is False
    tab.pick("parrot-markdown")
    tab.ask("How do I make tea?")
    expect(tab.text).to_contain_text("That is all.")
    expect(tab.text.get_by_role("heading")).to_have_text("Brewing tea")
    expect(tab.text.locator("ol")).to_have_text("Warm the pot. Steep the leaves.")
    expect(tab.text.get_by_role("cell", name="1")).to_have_css("text-align", "right")

    expect(tab.reply.get_by_text(THOUGHT)).to_be_hidden()
    tab.reply.get_by_text("Reasoning").click()
    expect(tab.reply.get_by_text(THOUGHT)).to_be_visible()

    tab.button("Copy the code").click()
    assert pasted(tab) == CODE
    tab.button("Copy").click()
    assert pasted(tab) == TEXT


def test_a_reply_shows_the_servers_figures(tab, server):
    tab.pick("parrot-chat")
    tab.ask("Figures, please.")
    tab.ask("And again.")
    again = tab.sent[-1] | {"stream": False}
    usage = httpx.post(server.url + CHAT, json=again, timeout=60).json()["usage"]
    assert sum(tab.tokens()) == usage["prompt_tokens"]
    figures = tab.reply.locator(".stats")
    expect(figures).to_contain_text(re.compile(r"First token in [\d.]+ m?s · [\d.,]+ tokens/s"))
    figures.locator("summary").click()
    expect(figures.get_by_text(f"wrote {usage['completion_tokens']} tokens")).to_be_visible()
    expect(figures.get_by_text("Cache: the prompt")).to_be_visible()


def test_history_is_sent_exactly_so_only_the_new_message_is_read(tab):
    question = "  Spaces\tand lines stay.\n\n"
    tab.pick("parrot-chat")
    tab.ask(question)
    tab.page.reload()
    expect(tab.text).to_have_text(STORY)
    tab.ask("More.")
    asked, answered, _ = tab.sent[-1]["messages"]
    assert asked == {"role": "user", "content": question}
    assert (answered["content"], answered["reasoning_content"].strip()) == (STORY, THOUGHT)

    tab.pick("tiny-dense")
    tab.fields = {"max_tokens": 40}
    tab.ask("Now you.")
    before = sum(tab.tokens())
    tab.page.reload()
    expect(tab.picker).to_have_value("tiny-dense")
    tab.ask("More.")
    assert tab.tokens()[0] >= before + 39


def test_stop_ends_the_work_and_continue_takes_it_up(tab, server):
    tab.pick("tiny-dense")
    tab.send("Never stop.")
    tab.wait_for_words()
    tab.button("Stop").click()
    expect(tab.reply).to_contain_text("Stopped.")
    wait_until(lambda: not httpx.get(f"{server.url}/v1/models/tiny-dense").json()["requests"])
    so_far, prompt = tab.words(), sum(tab.tokens())

    tab.fields = {"max_tokens": 10}
    tab.press("Continue")
    tab.wait_for_end()
    tab.wait_for_words(len(so_far) + 5)
    assert tab.words()[: len(so_far)] == so_far
    assert tab.tokens()[0] > prompt
    # The stopped part is what the second prompt has more than the first.
    stats = tab.stored()[0]["messages"][1]["stats"]
    written = stats["cached"] + stats["read"] - prompt + 10
    expect(tab.reply).to_contain_text(f"wrote {written:,} tokens")
    expect(tab.reply).to_contain_text(
        f"{stats['earlier'][0]['read'] + stats['read']} read in 2 parts"
    )
    expect(tab.replies).to_have_count(1)


def test_a_limit_inside_a_character_then_continue_gives_the_character_once(tab):
    tab.pick("parrot-chat")
    tab.fields = {"max_tokens": 6}
    tab.ask("A story.")
    expect(tab.text).to_have_text("A fox")
    tab.fields = {}
    tab.press("Continue")
    tab.wait_for_end()
    expect(tab.text).to_contain_text("story told.")
    assert [letter for letter in tab.text.inner_text() if not letter.isascii()] == ["\N{FOX FACE}"]


def test_sending_during_a_reply_says_why_it_has_to_wait(visit, server):
    tab = open_stored(visit(server, DESKTOP), record(*turns(("Tea?", "Yes."), model="tiny-dense")))
    tab.button("Edit").click()
    tab.editor.fill("Coffee?")
    tab.send("Endless.")
    tab.draft.fill("Next.")
    for field in tab.draft, tab.editor:
        field.press("Enter")
        expect(tab.notices).to_contain_text("A reply is being written.")
    tab.button("Stop").click()
    expect(tab.notices).to_be_empty()
    tab.fields = {"max_tokens": 1}
    tab.press("Send again")
    expect(tab.questions).to_have_text(["Coffee?"])
    expect(tab.draft).to_have_value("Next.")


def test_an_edit_and_a_regeneration_keep_the_earlier_versions(tab):
    tab.pick("parrot-chat")
    tab.ask("First.")
    tab.ask("Second.")
    tab.press("Regenerate")
    expect(tab.reply).to_contain_text("2 / 2")
    assert tab.sent[-1] == tab.sent[-2]

    tab.button("Edit").first.click()
    tab.page.get_by_role("textbox", name="Your message").fill("Changed.")
    tab.press("Send again")
    tab.wait_for_end()
    assert tab.sent[-1]["messages"] == [{"role": "user", "content": "Changed."}]
    expect(tab.questions).to_have_text(["Changed."])

    tab.button("Previous version").click()
    expect(tab.questions).to_have_text(["First.", "Second."])
    expect(tab.button("Next version").first).to_be_focused()
    tab.button("Previous version").last.click()
    expect(tab.reply).to_contain_text("1 / 2")


def test_progress_shows_while_a_model_loads_and_a_prompt_is_read(tab, server):
    httpx.post(f"{server.url}/v1/models/tiny-dense/unload", timeout=60).raise_for_status()
    others = set(server.workers())

    def catch_the_worker():
        worker = wait_until(lambda: set(server.workers()) - others).pop()
        wait_until(lambda: "keepwarm.engine.worker" in " ".join(worker.cmdline()))
        worker.suspend()
        return worker

    tab.page.evaluate(NOTE_PROGRESS)
    tab.fields = {"max_tokens": 1}
    with ThreadPoolExecutor() as pool:
        catching = pool.submit(catch_the_worker)
        tab.pick("tiny-dense")
        with suspended(catching.result()):
            tab.send("river " * 10_000)
            expect(tab.reply.get_by_role("progressbar", name="Loading weights")).to_be_visible()
    tab.wait_for_end()
    labels = tab.page.evaluate("[...labels]")
    assert any(re.match(r"Reading [1-9][\d,]* of [\d,]+ tokens", label) for label in labels)


def test_a_refusal_is_shown_with_its_remedy(visit, server):
    tab = visit(server, failures=True).open()
    tab.ask("river " * 17_000)
    expect(tab.reply).to_contain_text("context of 16,384 tokens")
    expect(tab.reply.locator(".notice button")).to_have_text(["Edit the long message"])


def test_a_long_reply_is_followed_cheaply_until_the_user_scrolls_away(tab):
    renderings = []
    tab.page.on("request", lambda r: r.url.endswith("/markdown") and renderings.append(r))
    scroller, latest = tab.page.locator("#scroller"), tab.button("Go to the latest message")
    tab.pick("tiny-dense")
    tab.send("At length.")
    tab.wait_for_words(200)
    assert len(renderings) == 1  # plain words need no more
    wait_until(lambda: scroller.evaluate(GAP_BELOW) < 2)

    scroller.evaluate("(e) => e.scrollTo(0, 0)")
    expect(latest).to_be_visible()
    tab.wait_for_words(len(tab.words()) + 20)
    assert scroller.evaluate("(e) => e.scrollTop") == 0
    latest.click()
    expect(latest).to_be_hidden()


@pytest.mark.parametrize(("device", "enter"), [(PHONE, "Enter"), (DESKTOP, "Shift+Enter")])
def test_enter_sends_only_from_a_real_keyboard(visit, server, device, enter):
    tab = visit(server, device).open()
    tab.draft.fill("One")
    tab.draft.press(enter)
    tab.draft.press("2")
    tab.draft.press("Enter" if device is DESKTOP else "Control+Enter")
    tab.wait_for_end()
    assert [body["messages"][0]["content"] for body in tab.sent] == ["One\n2"]


def test_a_prompt_that_is_stopped_counts_only_what_was_read(tab):
    progress = {"total": 532, "cache": 0, "processed": 128}
    chunks = [{"choices": [{"delta": {}}], **more} for more in ({}, {"prompt_progress": progress})]
    # A real prefill cannot be held at a chosen token.
    tab.page.evaluate(
        HOLD_STREAM, [REQUESTS[2:], "".join(f"data: {json.dumps(c)}\n\n" for c in chunks)]
    )
    tab.draft.fill("Long.")
    tab.button("Send").click()
    expect(tab.reply).to_contain_text("Reading 128 of 532 tokens")
    tab.button("Stop").click()
    expect(tab.reply.locator(".stats summary")).to_have_text("0 cached · 128 of 532 read")


def test_a_double_tap_on_send_gives_one_reply(tab):
    tab.pick("tiny-dense")
    tab.draft.fill("Once.")
    expect(tab.button("Send")).to_be_enabled()
    assert tab.page.evaluate(TAP_TWICE) == "Stop"
    tab.wait_for_words(30)
    expect(tab.reply).to_have_attribute("aria-busy", "true")
    assert len(tab.sent) == 1


def test_arrowing_through_the_picker_loads_only_the_choice(visit, server):
    tab, loads = visit(server, DESKTOP).open(), []
    tab.page.on("request", lambda r: r.url.endswith("/load") and loads.append(r.url))
    expect(tab.picker.locator("option")).to_have_count(4)
    for key in "Home", "ArrowDown", "ArrowDown", "ArrowDown":
        tab.picker.press(key)
    last = tab.picker.locator("option").last.text_content()
    expect(tab.page.locator("#picked")).to_have_text(last)
    with tab.page.expect_response("**/load"):
        tab.picker.press("Tab")
    assert [unquote(url.split("/")[-2]) for url in loads] == [last]


def test_addresses_formulas_and_breaks_are_shown_as_on_other_pages(visit, server):
    text = "See https://tea.example/a_b. \\(x^2\\)\n\n| a |\n| - |\n| one<br>two |"
    tab = open_stored(visit(server), record(*turns(("Show.", text))))
    expect(tab.text.get_by_role("link")).to_have_attribute("href", "https://tea.example/a_b")
    base, power = (tab.text.locator(f"math {tag}").bounding_box() for tag in ("mi", "mn"))
    assert power["x"] > base["x"]
    assert power["y"] + power["height"] < base["y"] + base["height"]
    assert tab.text.get_by_role("cell").inner_text() == "one\ntwo"


def test_a_growing_reply_that_the_renderer_refused_is_not_sent_again(visit, server):
    tab, asked = visit(server, failures=True).open(), []

    def refuse(route):
        asked.append(route.request)
        route.fulfill(status=400, json={"error": {"message": "", "code": "invalid_request"}})

    tab.page.route("**/markdown", refuse)
    tab.pick("tiny-dense")
    tab.send("Endless.")
    tab.wait_for_words(60)
    assert len(asked) == 1
    tab.button("Stop").click()
