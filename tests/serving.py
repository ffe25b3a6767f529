"""The real `keepwarm serve`, in a process of its own."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import openai
import psutil


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {condition}"
        time.sleep(0.01)
    return result


class Server:
    def __init__(self, arguments, home, state):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url, self.state, self.home = f"http://127.0.0.1:{port}", state, home
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)
        options = ["--port", port, "--state", state, *arguments]
        self.command = [sys.executable, "-m", "keepwarm", "serve", *map(str, options)]

    def start(self):
        own = {k: v for k, v in os.environ.items() if not k.startswith("KEEPWARM_")}
        own |= {"KEEPWARM_BACKEND": "cpu", "KEEPWARM_OTHER_STORES": "false"}
        folders = {f"XDG_{kind}_HOME": str(self.home) for kind in ("CONFIG", "DATA", "STATE")}
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=own | folders)
        wait_until(self.answers)

    @property
    def key(self):
        """The one in the state folder. `client` sends a dummy, as clients on loopback do."""
        return (self.state / "key").read_text().strip()

    def as_owner(self):
        headers = {"Authorization": f"Bearer {self.key}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def answers(self):
        assert self.process.poll() is None, self.log()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False)

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def kill(self):
        """As Android does: every process, without warning."""
        if self.process.poll() is None:
            for process in [self.process, *self.workers()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def log(self):
        return (self.home / "log").read_text(errors="replace")


@contextmanager
def serve(*model_files, args=(), state=None):
    with tempfile.TemporaryDirectory() as home:
        server = Server([*model_files, *args], Path(home), state or Path(home, "state"))
        try:
            server.start()
            yield server
        finally:
            server.kill()
            server.client.close()
