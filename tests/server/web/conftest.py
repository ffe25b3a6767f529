import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.web.script import HOSTILE_MODEL, markdown_parrot
from tests.server.web.tab import HOST, PHONE, Tab, address
from tests.serving import serve
from tests.standins import standin

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
TIMEOUT = 20_000  # ms, for a loaded machine
FAILED_REQUEST = re.compile("Failed to load resource")


# Not for the whole session: while Playwright lives, asyncio.run cannot be used on its thread.
@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not chromium:
        leave = pytest.fail if os.environ.get("CI") else pytest.skip
        leave("The page's tests need chromium on PATH. On Debian: apt install chromium")
    expect.set_options(timeout=TIMEOUT)
    rules = f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        args = [rules, "--no-proxy-server", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=args)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    hostile = tmp_path_factory.mktemp("models") / f"{HOSTILE_MODEL}.gguf"
    shutil.copy(standin("parrot-chat"), hostile)
    models = [standin("parrot-chat"), standin("tiny-dense"), markdown_parrot(), hostile]
    args = ["--threads", "1", "--context", "16384", "--allow-host", HOST]
    with serve(*models, args=args) as running:
        yield running


@pytest.fixture
def http(server):
    """The owner's client, of a server that has no sessions."""
    with server.as_owner() as client:
        client.delete("/v1/sessions").raise_for_status()
        yield client


class Visitor:
    """A fresh browser profile, which notes all that a page should never do."""

    def __init__(self, browser, url, **device):
        self.url, self.faults = url, []
        self.context = browser.new_context(reduced_motion="reduce", **device)
        self.context.set_default_timeout(TIMEOUT)
        self.context.on("console", self._note_message)
        self.context.on("request", self._note_request)
        self.context.on("weberror", lambda error: self.faults.append(str(error.error)))
        self.context.on("dialog", self._note_dialog)

    def open(self, url=None):
        tab = Tab(self.context.new_page())
        tab.page.goto(url or self.url)
        return tab

    def _note_message(self, message):
        if message.type in ("error", "warning"):
            self.faults.append(message.text)

    def _note_request(self, request):
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(f"a request to {request.url}")

    def _note_dialog(self, dialog):
        self.faults.append(f"a dialog: {dialog.message}")
        dialog.accept()


@pytest.fixture
def visit(browser):
    """With `failures`, the browser may log requests that failed. With `key`, it is the owner's."""
    visitors = []

    def visit(server, device=PHONE, failures=False, key=True, **options):
        if key:
            kept = [{"name": "keepwarm.key", "value": server.key}]
            options["storage_state"] = {
                "origins": [{"origin": address(server), "localStorage": kept}]
            }
        visitors.append((Visitor(browser, address(server), **device, **options), failures))
        return visitors[-1][0]

    yield visit
    for visitor, failures in visitors:
        faults = [f for f in visitor.faults if not (failures and FAILED_REQUEST.match(f))]
        visitor.context.close()
        assert faults == []


@pytest.fixture
def tab(visit, server):
    return visit(server).open()
