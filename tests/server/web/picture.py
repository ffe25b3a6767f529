"""Takes the README's picture, of a real chat and a real kill: python -m tests.web.picture"""

import base64
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.real_models import smollm2
from tests.server.web.tab import PHONE, Tab
from tests.serving import serve
from tests.standins import ROOT

SCREEN = PHONE | {"viewport": {"width": 340, "height": 470}, "device_scale_factor": 1.5}
FRAME = """<body style="margin: 0; font: 600 15px sans-serif; color: #333; background: white">
<main style="display: inline-flex; gap: 16px; padding: 12px">{}</main>"""
PANEL = """<div><p style="margin: 0 0 8px">{}</p>
<img width=340 style="border: 1px solid #bbb; border-radius: 16px" src="data:image/png;base64,{}">
</div>"""


def panels(browser, server):
    tab = Tab(browser.new_page(**SCREEN))
    tab.fields = {"temperature": 0, "max_tokens": 40}
    tab.page.goto(server.url)

    def panel(caption):
        tab.page.wait_for_timeout(500)
        return PANEL.format(caption, base64.b64encode(tab.page.screenshot()).decode())

    tab.draft.fill(f"{(ROOT / 'LICENSE').read_text()}\nWhich license is this? One sentence.")
    tab.button("Send").click()
    expect(tab.reply).to_contain_text("0 cached", timeout=600_000)
    yield panel("1. A long document is read once")

    server.kill()
    expect(tab.notices).to_contain_text("not answering", timeout=60_000)
    yield panel("2. kill -9")

    server.start()
    expect(tab.page.locator("#lamp")).to_have_attribute("data-state", "ready", timeout=60_000)
    tab.ask("May I use it commercially? One sentence.")
    expect(tab.reply).to_contain_text("cached from disk")
    yield panel("3. Restarted, it goes straight on")


def main():
    with sync_playwright() as playwright, serve(smollm2()) as server:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        shown = "".join(panels(browser, server))
        page = browser.new_page(device_scale_factor=1.5)
        page.set_content(FRAME.format(shown))
        page.locator("main").screenshot(path=ROOT / "docs/getting-started/resume.png")


if __name__ == "__main__":
    main()
