"""One walk through the main flows, in Firefox."""

import shutil

import pytest

from tests.companions import picture
from tests.remains import SECRET
from tests.server.web.firefox import ENTER, running
from tests.server.web.tab import IN_BROWSER, address
from tests.serving import wait_until

SCALED = """import("/page/files.js").then(async ({ toAttachment }) => {
    const { data } = await toAttachment(new File([new Uint8Array(%s)], "photo.png"));
    const image = Object.assign(new Image(), { src: data });
    return image.decode().then(() => [image.width, image.height]);
})"""


@pytest.fixture
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH. On Debian: apt install firefox-esr")
    with running(program, tmp_path_factory.mktemp("firefox")) as browser:
        yield browser
        assert browser.faults == []


def test_a_chat_is_written_reloaded_searched_edited_and_deleted(firefox, server, http, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Notes.")
    firefox.in_tab("browsingContext.setViewport", viewport={"width": 360, "height": 740})
    url = f"{address(server)}/#key={server.key}"
    firefox.in_tab("browsingContext.navigate", url=url, wait="complete")
    firefox.find("#picked", "parrot-chat")
    assert firefox.value(SCALED % list(picture(1, (2560, 8)))) == [1280, 4]
    firefox.value("localStorage['keepwarm.model'] = 'parrot-markdown'")
    firefox.click("#draft")
    firefox.type(SECRET)
    firefox.choose("#composer input[multiple]", notes)
    firefox.find("#attached", "notes.txt")
    firefox.value("import('/page/storage.js').then((s) => s.namesWithAttachments())")
    firefox.in_tab("browsingContext.reload", wait="complete")
    firefox.find("#attached", "notes.txt")
    firefox.click("#draft")
    firefox.type(ENTER)
    firefox.find(".bubble", SECRET)
    firefox.find(".answer[aria-busy='false'] h2", "Brewing tea")
    firefox.find(".prose > :last-child p", "That is all.")
    firefox.find("pre.more")

    firefox.click("#menu")
    firefox.click("#search")
    firefox.type("brewing")
    firefox.click("#chats mark", "Brewing")
    wait_until(lambda: firefox.value("[...CSS.highlights.get('found')].map(String)") == ["Brewing"])

    firefox.value("document.getElementById('scroller').scrollTop = 0")
    firefox.click("[aria-label='Edit']")
    firefox.click("[aria-label='Remove notes.txt']")
    firefox.click(".editor button", "Send again")
    firefox.find(".versions", "2 / 2")
    firefox.find(".stats", "tokens/s")

    firefox.click("#menu")
    firefox.click("#status-link")
    firefox.find("[aria-label='Sessions'] h3", SECRET)
    firefox.click("#menu")
    firefox.click("#chats button")
    firefox.click("#confirm")
    wait_until(lambda: http.get("/v1/sessions").json()["total"] == 0)
    wait_until(lambda: "walrus" not in firefox.value(f"({IN_BROWSER})()"))
