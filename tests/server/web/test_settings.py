from playwright.sync_api import expect

from tests.server.web.records import open_stored, record, turns
from tests.server.web.script import ATTACK
from tests.server.web.tab import DESKTOP
from tests.serving import wait_until


def test_settings_go_with_their_chat_and_to_new_ones_when_asked(tab):
    field = tab.page.get_by_role("dialog").get_by_label
    tab.pick("tiny-dense")
    tab.button("Chat settings").click()
    field("System prompt").fill(ATTACK)
    field("Thinking").select_option("Off")
    tab.page.get_by_text("Sampling").click()
    for name, value in ("Temperature", "0"), ("Top-k", "7"), ("Max tokens", "3"), ("Top-p", "2"):
        field(name).fill(value)
    tab.button("Save").click()
    expect(field("Top-p")).to_be_focused()  # out of range
    field("Top-p").fill("0.5")
    tab.button("Save").click()
    tab.page.reload()
    tab.ask("Hello.")
    expect(tab.reply).to_contain_text("wrote 3 tokens")
    wanted = {"temperature": 0, "top_k": 7, "top_p": 0.5, "max_tokens": 3}
    wanted["chat_template_kwargs"] = {"enable_thinking": False}
    assert wanted.items() <= tab.sent[0].items()
    assert tab.sent[0]["messages"][0] == {"role": "system", "content": ATTACK}

    tab.fields = {"max_tokens": 1}
    tab.page.get_by_role("link", name="New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.ask("Plain.")
    assert not wanted.keys() & tab.sent[1].keys()
    assert len(tab.sent[1]["messages"]) == 1

    tab.page.go_back()
    expect(tab.questions).to_have_text(["Hello."])
    tab.button("Chat settings").click()
    field("Use these for new chats too").check()
    tab.button("Save").click()
    tab.page.get_by_role("link", name="New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.ask("Again.")
    assert wanted.items() <= tab.sent[2].items()


def test_a_typed_setting_outlasts_an_export_and_another_tabs_save(visit, server):
    visitor = visit(server, DESKTOP)
    first = open_stored(visitor, record(*turns(("Tea?", "Yes."))))
    second = visitor.open(first.page.url)
    for tab in first, second:
        expect(tab.questions).to_have_count(1)
        tab.button("Chat settings").click()
    first.page.get_by_label("System prompt").fill("Be brief.")
    first.button("Export").click()
    expect(second.page.locator("#open-settings")).to_contain_class("changed")
    second.page.get_by_label("Thinking").select_option("Off")
    second.button("Save").click()
    (chat,) = wait_until(lambda: [c for c in first.stored() if "thinking" in c["settings"]])
    assert chat["settings"] == {"system": "Be brief.", "thinking": False}


def test_the_dialog_closes_when_its_chat_is_left(tab):
    tab.open_status()
    tab.page.go_back()
    tab.button("Chat settings").click()
    tab.page.go_forward()
    expect(tab.page.get_by_role("dialog")).to_have_count(0)
