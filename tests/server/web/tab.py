"""The page in a browser's tab, as a user handles it."""

import base64
import json
import re
from contextlib import contextmanager

from playwright.sync_api import expect

# Not localhost, so the page is no secure context, as on a home network.
HOST = "phone.test"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
REQUESTS = "**/v1/chat/completions"

HAND_OVER = """(element, [kind, name, text]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name));
    const event = new Event(kind, { bubbles: true, cancelable: true });
    element.dispatchEvent(Object.assign(event, { clipboardData: files, dataTransfer: files }));
    return event.defaultPrevented;
}"""
IN_BROWSER = """async () => {
    const done = (asked) => new Promise((resolve) => asked.onsuccess = () => resolve(asked.result));
    const stored = [];
    for (const { name } of await indexedDB.databases()) {
        const database = await done(indexedDB.open(name));
        for (const store of database.objectStoreNames) {
            stored.push(await done(database.transaction(store).objectStore(store).getAll()));
        }
    }
    return JSON.stringify([
        stored, { ...localStorage }, { ...sessionStorage }, document.documentElement.outerHTML,
        [...document.querySelectorAll("input, textarea")].map(({ value }) => value),
    ]);
}"""


def address(server):
    return server.url.replace("127.0.0.1", HOST)


class Tab:
    def __init__(self, page):
        self.page = page
        self.draft = page.get_by_role("textbox", name="Message", exact=True)
        self.picker = page.get_by_role("combobox", name="Model")
        self.notices = page.get_by_role("status")
        self.questions = page.get_by_role("article", name="You").locator(".bubble")
        self.replies = page.get_by_role("article", name="Reply")
        self.reply = self.replies.last
        self.text = self.reply.locator(".prose")
        self.chats = page.locator("#chats a")
        self.editor = page.get_by_role("textbox", name="Your message")
        self.attached = page.get_by_role("list", name="Attachments").get_by_role("listitem")
        self.sent = []
        self.fields = {}  # added to each request: the tiny models never end a reply
        page.route(REQUESTS, self._pass_on)

    def _pass_on(self, route):
        self.sent.append(body := route.request.post_data_json)
        route.continue_(post_data=json.dumps(body | self.fields))

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def pick(self, model):
        self.picker.select_option(model)

    def send(self, text):
        self.draft.fill(text)
        with self.page.expect_request(REQUESTS):
            self.button("Send").click()
        expect(self.questions.last).to_have_text(text)

    def ask(self, text):
        self.send(text)
        self.wait_for_end()

    def press(self, name):
        """A button that starts a reply."""
        with self.page.expect_request(REQUESTS):
            self.button(name).last.click()
        self.next_frame()

    def next_frame(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def wait_for_end(self):
        expect(self.reply).to_have_attribute("aria-busy", "false")

    def wait_for_words(self, count=10):
        expect(self.text).to_have_text(re.compile(rf"^\s*(\S+\s+){{{count}}}"))

    def words(self):
        return self.text.inner_text().split()

    def tokens(self):
        """Cached and read, as the last reply shows them."""
        shown = self.reply.locator(".stats summary").inner_text().replace(",", "")
        return tuple(map(int, re.match(r"(\d+) cached.* (\d+) read", shown).groups()))

    def stored(self):
        return self.page.evaluate("""async () => {
            const storage = await import("/page/storage.js");
            return Promise.all((await storage.list()).map(({ id }) => storage.read(id)));
        }""")

    def all_it_holds(self):
        return self.page.evaluate(IN_BROWSER)

    def wait_until_attachments_are_kept(self):
        """A transaction waits for those before it."""
        self.page.evaluate("import('/page/storage.js').then((s) => s.namesWithAttachments())")

    def hand_over(self, how, name, content, target=None):
        """`how` is "drop" or "paste"."""
        file = [how, name, base64.b64encode(content).decode()]
        assert (target or self.page.locator("#scroller")).evaluate(HAND_OVER, file)

    def marked(self):
        """The words that a search has marked, if they are on the screen."""
        return self.page.evaluate("""() => [...CSS.highlights.get("found")].filter((range) => {
            const { x, y, width, height } = range.getBoundingClientRect();
            const there = document.elementFromPoint(x + width / 2, y + height / 2);
            return there === range.startContainer.parentElement;
        }).map(String)""")

    def open_menu(self):
        if self.button("Menu").is_visible():
            self.button("Menu").click()

    def export(self):
        self.button("Chat settings").click()
        with self.page.expect_download() as download:
            self.button("Export").click()
        return download.value.path().read_bytes()

    def import_file(self, content):
        self.open_menu()
        with self.page.expect_file_chooser() as chooser:
            self.button("Import a chat").click()
        chooser.value.set_files({"name": "a.kwchat", "mimeType": "text/plain", "buffer": content})

    def set_system_prompt(self, text):
        self.button("Chat settings").click()
        self.page.get_by_label("System prompt").fill(text)
        self.button("Save").click()

    def open_status(self):
        self.open_menu()
        self.page.get_by_role("link", name="Models and sessions").click()

    def row(self, section, title):
        rows = self.page.get_by_role("region", name=section).get_by_role("listitem")
        return rows.filter(has=self.page.get_by_role("heading", name=title, exact=True))


@contextmanager
def suspended(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()
