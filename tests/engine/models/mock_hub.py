"""A local stand-in for Hugging Face: an API host that redirects downloads to a second host."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 4


class MockHub:
    def __init__(self):
        self.repositories = {}  # name -> path -> bytes
        self.downloads = []  # the path and the Range header of each
        self.tokens = {"api": set(), "storage": set()}
        self.cut_after = None  # bytes of each download that are sent before hanging up
        self.honours_range = True
        self.corrupts = False
        self.limits = []  # the headers of a 429 for each of the next requests

    @contextmanager
    def running(self):
        with serving(self.answer_api) as self.address, serving(self.send_file) as self.storage:
            yield self

    def answer_api(self, http):
        self.tokens["api"].add(http.headers["Authorization"])
        if self.limits:
            return reply(http, 429, **self.limits.pop(0))
        url = urlsplit(http.path)
        name = "/".join(url.path.removeprefix("/api/models").split("/")[1:3])
        if name not in self.repositories:
            return reply(http, 401)
        if "/resolve/main/" in url.path:
            return reply(http, 302, Location=self.storage + url.path)
        entries = [entry(*file) for file in self.repositories[name].items()]
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        # The link names the other host, to show whether the client would follow it there.
        link = f'<{self.storage}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        more = {"Link": link} if start + PAGE < len(entries) else {}
        return reply(http, 200, json.dumps(entries[start : start + PAGE]).encode(), **more)

    def send_file(self, http):
        self.tokens["storage"].add(http.headers["Authorization"])
        name, path = unquote(http.path[1:]).split("/resolve/main/")
        content, wanted = self.repositories[name][path], http.headers["Range"]
        self.downloads.append((path, wanted))
        start = int(wanted.removeprefix("bytes=")[:-1]) if wanted and self.honours_range else 0
        content = content[::-1] if self.corrupts else content
        reply(http, 206 if start else 200, content[start:], self.cut_after)


def entry(path, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    listed = {"type": "file", "path": path, "size": len(content), "oid": blob}
    if path.endswith((".gguf", ".safetensors")):
        listed["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
    return listed


def reply(http, status, body=b"", cut_after=None, **headers):
    http.send_response(status)
    for name, value in {"Content-Length": len(body), **headers}.items():
        http.send_header(name, value)
    http.end_headers()
    http.wfile.write(body[:cut_after])


@contextmanager
def serving(answer):
    methods = {"do_GET": lambda http: answer(http), "log_message": lambda *_: None}
    handler = type("Handler", (BaseHTTPRequestHandler,), methods)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
