import pytest
from playwright.sync_api import expect

from tests.companions import data_url, picture, seeing, tone
from tests.server.web.records import open_stored, question, record, reply
from tests.server.web.tab import DESKTOP, HOST
from tests.serving import serve
from tests.standins import standin

NOTE = "Crème brûlée <b>for two</b>".encode()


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
    choose(tab, "Attach a file", picture(2))
    tab.button("Remove picture 2").click()
    tab.draft.fill("Look.")
    tab.wait_until_attachments_are_kept()
    tab.page.reload()
    expect(tab.draft).to_have_value("Look.")
    expect(tab.attached).to_have_count(1)
    tab.press("Send")
    tab.wait_for_end()
    _, read = tab.tokens()
    assert 200 < read < 260  # 1,280 by 160 pixels
    tab.page.reload()
    tab.button("Picture 1").tap()
    assert tab.page.get_by_role("dialog").get_by_role("img").bounding_box()["width"] == 360
    tab.button("Close").tap()
    expect(tab.attached).to_have_count(0)
    tab.ask("And?")
    assert tab.tokens()[0] > read
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_draft_outlasts_its_tab_and_two_tabs_keep_their_own(visit, server):
    visitor = visit(server, DESKTOP)
    first, second = visitor.open(), visitor.open()
    for tab, name in (first, "one"), (second, "two"):
        tab.draft.fill(name)
        tab.hand_over("drop", f"{name}.txt", NOTE)
        expect(tab.attached.last).to_have_text(f"{name}.txt")
        tab.wait_until_attachments_are_kept()
    second.page.close()
    first.page.reload()
    expect(first.draft).to_have_value("one")
    later = visitor.open()
    expect(later.draft).to_have_value("two")
    expect(later.attached).to_have_text(["one.txt", "two.txt"])


def test_a_document_and_a_recording_reach_the_model_and_move_with_the_chat(visit, server):
    tab = visit(server, DESKTOP).open()
    tab.fields = {"max_tokens": 2}
    tab.hand_over("drop", "menu.txt", NOTE)
    tab.hand_over("paste", "memo.wav", tone(440), tab.draft)
    expect(tab.attached).to_have_count(2)
    tab.press("Send")
    tab.wait_for_end()
    asked = {"model": "tiny-dense", "messages": tab.sent[0]["messages"]}
    with server.as_owner() as http:
        prompt = http.post("/apply-template", json=asked).json()["prompt"]
    assert NOTE.decode() in prompt
    assert "<__media__>" in prompt

    other = visit(server, DESKTOP).open()
    other.import_file(tab.export())
    expect(other.notices).to_contain_text("with its session")
    with other.page.expect_download() as download:
        other.button("menu.txt").click()
    assert download.value.path().read_bytes() == NOTE
    other.page.locator("#search").fill("memo")
    expect(other.chats.locator("mark")).to_have_text("memo")


def test_a_file_that_cannot_be_used_is_named_until_the_next(visit, server):
    tab = visit(server, DESKTOP, failures=True).open()
    tab.pick("parrot-chat")
    for name, content, why in [
        ("IMG_1.HEIC", b"\0\0\0\x18ftypheic" + bytes(range(256)), "IMG_1.HEIC"),
        ("empty.txt", b"", "“empty.txt” is empty"),
        ("shot.png", picture(1), "cannot see pictures"),
    ]:
        tab.hand_over("drop", name, content)
        expect(tab.notices).to_contain_text(why)
        expect(tab.attached).to_have_count(0)
    choose(tab, "Attach a file", NOTE, "menu.txt")
    expect(tab.attached).to_have_text(["menu.txt"])
    expect(tab.notices).to_be_empty()
    tab.hand_over("drop", "empty.txt", b"")
    expect(tab.notices).not_to_be_empty()
    tab.ask("Read it.")
    expect(tab.notices).to_be_empty()


def test_an_edit_removes_and_adds_attachments(visit, server):
    pictures = [data_url(picture(seed, (64, 64))) for seed in (1, 2)]
    asked = question("q", None, "Look.", pictures=pictures)
    tab = open_stored(visit(server), record(asked, reply("r", "q", "Yes.", "tiny-dense")))
    tab.fields = {"max_tokens": 2}
    tab.button("Edit").click()
    tab.button("Remove picture 1").click()
    choose(tab, "Attach a file to the edit", NOTE, "menu.txt")
    expect(tab.button("Remove menu.txt")).to_be_visible()
    tab.wait_until_attachments_are_kept()
    tab.page.reload()
    expect(tab.button("Remove menu.txt")).to_be_visible()
    tab.press("Send again")
    kept, added, text = tab.sent[0]["messages"][0]["content"]
    assert kept["image_url"]["url"] == pictures[1]
    assert (added["file"]["filename"], text["text"]) == ("menu.txt", "Look.")
    tab.button("Previous version").click()
    expect(tab.page.get_by_role("img", name="Picture")).to_have_count(2)
