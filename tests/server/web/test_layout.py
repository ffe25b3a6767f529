"""Each view fits its screen, and can be read and tapped."""

import pytest
from playwright.sync_api import expect

from tests.server.web.script import HOSTILE_MODEL
from tests.server.web.tab import DESKTOP, PHONE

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
