"""Each view fits its screen, and can be read and tapped."""

import pytest
from playwright.sync_api import expect

from tests.server.web.records import open_stored, question, record, reply, turns
from tests.server.web.script import HOSTILE_MODEL
from tests.server.web.tab import DESKTOP, PHONE
from tests.serving import wait_until

NARROW = PHONE | {"viewport": {"width": 320, "height": 568}}

FIND_FLAWS = r"""() => {
    const flaws = [];
    const luminance = (colour) => {
        const scale = colour.startsWith("color(") ? 1 : 255;
        const [r, g, b] = colour.match(/[\d.]+/g).map((c) => ((c / scale + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const backdrop = (e) => {
        const colour = getComputedStyle(e).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? backdrop(e.parentElement) : colour;
    };
    for (const e of document.querySelectorAll("body *")) {
        if (!e.checkVisibility({ visibilityProperty: true }) || e.closest(".unseen")) continue;
        const box = e.getBoundingClientRect();
        const flaw = (what) => flaws.push(`${what}: ${e.outerHTML.slice(0, 100)}`);
        const scrolls = e.closest("pre *, .table *, #chats span");
        if (!scrolls && (box.left < 0 || box.right > innerWidth + 0.5)) flaw("off the screen");
        if (e.matches("#scroller, #status") && e.scrollWidth > e.clientWidth) flaw("too wide");
        if (e.matches("button, select, input, summary, a:not(.prose a)")) {
            if (Math.min(box.width, box.height) < 44) flaw("small target");
            if (!(e.ariaLabel || e.textContent.trim() || e.labels?.length)) flaw("no name");
        }
        if ([...e.childNodes].some((node) => node.data?.trim())) {
            const ratio = luminance(getComputedStyle(e).color) / luminance(backdrop(e));
            if (Math.max(ratio, 1 / ratio) < 4.5) flaw("low contrast");
        }
    }
    return flaws;
}"""


def assert_flawless(tab):
    backgrounds = set()
    for scheme in "light", "dark":
        tab.page.emulate_media(color_scheme=scheme)
        tab.next_frame()
        assert tab.page.evaluate(FIND_FLAWS) == []
        backgrounds.add(tab.page.evaluate("getComputedStyle(document.documentElement).background"))
    assert len(backgrounds) == 2


@pytest.mark.parametrize("device", [NARROW, DESKTOP], ids=["phone", "desktop"])
def test_every_view_in_light_and_dark(visit, server, device):
    tab = visit(server, device).open()
    tab.pick(HOSTILE_MODEL)
    assert_flawless(tab)
    tab.pick("parrot-markdown")
    tab.ask("w" * 200)
    tab.press("Regenerate")
    tab.wait_for_end()
    expect(tab.text).to_contain_text("That is all.")
    tab.reply.get_by_text("Reasoning").click()
    assert_flawless(tab)
    tab.button("Chat settings").click()
    tab.page.get_by_text("Sampling").click()
    assert_flawless(tab)
    tab.button("Cancel").click()
    tab.button("Edit").click()
    assert_flawless(tab)
    tab.open_menu()
    assert_flawless(tab)
    tab.page.get_by_role("link", name="Models and sessions").click()
    tab.button(f"Delete the session {'w' * 59}…").first.click()
    assert_flawless(tab)


def test_the_composer_and_the_last_reply_stay_above_a_keyboard(tab):
    tab.pick("parrot-markdown")
    tab.ask("Tea?")
    expect(tab.text).to_contain_text("That is all.")
    tab.page.set_viewport_size({"width": 360, "height": 340})
    tab.draft.fill("line\n" * 30)
    for part in tab.picker, tab.draft, tab.button("Send"), tab.button("Regenerate"):
        expect(part).to_be_in_viewport(ratio=0.99)


def test_the_drawer_takes_the_focus_and_gives_it_back(tab):
    link = tab.page.get_by_role("link", name="Models and sessions")
    expect(link).to_be_hidden()
    tab.button("Menu").press("Enter")
    expect(link).to_be_focused()
    tab.page.keyboard.press("Escape")
    expect(link).to_be_hidden()
    expect(tab.button("Menu")).to_be_focused()


def test_what_is_too_wide_for_a_phone_says_that_there_is_more(visit, server):
    wide = " + ".join(f"x_{n}" for n in range(30))
    text = f"$${wide}$$\n\nSo ${wide}$ and $x$.\n\n```\n{wide}\n```\n\n|{'word|' * 9}\n|{'-|' * 9}"
    tab = open_stored(visit(server), record(*turns(("Wide?", text))))
    hints = "(frames) => frames.map((frame) => getComputedStyle(frame, '::after').content)"
    frames, more = tab.text.locator(".wide"), '"more →"'
    wait_until(lambda: frames.evaluate_all(hints) == [more, more, "none", more, more])
    frames.evaluate_all("(frames) => frames.forEach((frame) => frame.scrollBy(9999, 0))")
    wait_until(lambda: set(frames.evaluate_all(hints)) == {"none"})


def test_the_focus_stays_near_a_button_that_goes_away(visit, server):
    said = question("q", None, "Tea?"), reply("r", "q", "Half", end="stopped")
    chats = [record(*said, name=name) for name in "abc"]
    tab = open_stored(visit(server, DESKTOP), *chats)

    def press(button, stays_in):
        button.press("Enter")
        tab.next_frame()
        expect(tab.page.locator(f"{stays_in} :focus")).to_be_visible()

    for name in "Continue", "Regenerate":
        press(tab.button(name), "main")
        tab.wait_for_end()
    tab.hand_over("drop", "notes.txt", b"Notes.")
    press(tab.button("Remove notes.txt"), "#composer")
    tab.page.locator("#chats li:not([aria-current='true']) button").first.press("Enter")
    tab.button("Delete").press("Enter")
    expect(tab.chats).to_have_count(2)
    expect(tab.page.locator("#chats :focus")).to_be_visible()
    tab.reply.locator(".stats summary").press("Enter")
    tab.page.get_by_role("link", name="Show its session").press("Enter")
    expect(tab.page.locator("#status")).to_be_visible()
    expect(tab.page.locator("main :focus")).to_be_visible()
