import pytest
from playwright.sync_api import expect

from tests.companions import encoded, picture, seeing
from tests.server.web.tab import DESKTOP, HOST
from tests.serving import serve
from tests.standins import standin

PASTE = """(field, text) => {
    const clipboardData = new DataTransfer();
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    clipboardData.items.add(new File([bytes], "shot.png", { type: "image/png" }));
    field.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""


@pytest.fixture(scope="module")
def server():
    args = ["--threads", "1", "--context", "4096", "--allow-host", HOST]
    with serve(seeing("tiny-dense"), standin("parrot-chat"), args=args) as running:
        yield running


def choose(tab, button, content, name="photo.jpg"):
    with tab.page.expect_file_chooser() as chooser:
        tab.button(button).click()
    chooser.value.set_files({"name": name, "mimeType": "image/jpeg", "buffer": content})


def test_a_photo_is_taken_sent_and_kept(tab):
    tab.fields = {"max_tokens": 4}
    choose(tab, "Take a picture", picture(1, (4000, 500), "JPEG"))
    choose(tab, "Attach a picture", picture(2))
    tab.button("Remove picture 2").click()
    tab.press("Send")
    tab.wait_for_end()
    _, read = tab.tokens()
    assert 200 < read < 260  # 1,280 by 160 pixels
    tab.page.reload()
    expect(tab.page.get_by_role("img", name="Picture 1")).to_be_visible()
    tab.ask("And?")
    assert tab.tokens()[0] > read
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_picture_is_pasted_and_one_that_is_none_is_named(visit, server):
    tab = visit(server, DESKTOP).open()
    choose(tab, "Attach a picture", b"\0\0\0\x18ftypheic", "IMG_1.HEIC")
    expect(tab.notices).to_contain_text("IMG_1.HEIC")
    tab.draft.evaluate(PASTE, encoded(picture(1)))
    expect(tab.page.get_by_role("img", name="Picture 1")).to_be_visible()
    tab.pick("parrot-chat")
    expect(tab.button("Attach a picture")).to_be_hidden()
    tab.draft.evaluate(PASTE, encoded(picture(1)))
    expect(tab.notices).to_contain_text("cannot see pictures")
