"""Chats as the first release stored them. Browsers hold such records, so this shape is fixed."""

STORE = """(records) => new Promise((resolve) => {
    const opening = indexedDB.open("keepwarm", 1);
    opening.onupgradeneeded = () => {
        const chats = opening.result.createObjectStore("chats", { keyPath: "id" });
        chats.createIndex("listing", ["updated", "title"]);
    };
    opening.onsuccess = () => {
        const transaction = opening.result.transaction("chats", "readwrite");
        for (const record of records) transaction.objectStore("chats").put(record);
        transaction.oncomplete = () => resolve(opening.result.close());
    };
})"""


def question(name, parent, content, **fields):
    return {"id": name, "role": "user", "parent": parent, "content": content, **fields}


def reply(name, parent, content, model="parrot-chat", **fields):
    message = {"id": name, "role": "assistant", "parent": parent, "content": content}
    html = {"blocks": [], "shown": 0, "settled": 0, "offset": 0}
    rest = {"reasoning": "", "html": html, "model": model, "end": "stop", "error": None}
    return message | rest | {"stats": {}} | fields


def turns(*pairs, model="parrot-chat"):
    """Their ids are q0, r0, q1 and so on."""
    for n, (asked, answered) in enumerate(pairs):
        yield question(f"q{n}", f"r{n - 1}" if n else None, asked)
        yield reply(f"r{n}", f"q{n}", answered, model)


def record(*messages, name="old", tip=None):
    head = {"id": name, "revision": 3, "updated": 1_700_000_000_000}
    title, tip = messages[0]["content"][:80], tip or messages[-1]["id"]
    return head | {"title": title, "messages": list(messages), "tip": tip}


def open_stored(visitor, *records):
    """A tab at the first of them."""
    tab = visitor.open(f"{visitor.url}/page/icon.svg")
    tab.page.evaluate(STORE, list(records))
    tab.page.goto(f"{visitor.url}/#chat/{records[0]['id']}")
    return tab
