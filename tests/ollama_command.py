"""The real `ollama` command, which `make test` installs where it can."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.serving import wait_until


class Ollama:
    """Its home is its own, and it knows of no server but the one at `address`."""

    def __init__(self, home, address):
        self.program = shutil.which("ollama", path=f"{sys.prefix}/ollama/bin:{os.environ['PATH']}")
        if not self.program:
            pytest.skip("needs the `ollama` command, which conda-forge has")
        self.home, self.address, self.store = home, address, home / ".ollama/models"
        self.env = {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}

    def attempt(self, *words, text=""):
        options = {"env": self.env, "cwd": self.home, "text": True, "timeout": 120}
        return subprocess.run([self.program, *words], input=text, capture_output=True, **options)

    def run(self, *words, text=""):
        done = self.attempt(*words, text=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 1
        return done.stderr

    def names(self):
        return sorted(line.split()[0] for line in self.run("list").splitlines()[1:])

    def create(self, name, modelfile):
        (self.home / "Modelfile").write_text(modelfile)
        self.run("create", name)


@contextmanager
def ollamas_own_server(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        ollama = Ollama(home, f"http://127.0.0.1:{probe.getsockname()[1]}")

    def answers():
        assert server.poll() is None, (home / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.head(ollama.address, trust_env=False)

    with (home / "log").open("w") as log:
        server = subprocess.Popen([ollama.program, "serve"], env=ollama.env, stdout=log, stderr=log)
    try:
        wait_until(answers)
        yield ollama
    finally:
        server.terminate()
        server.wait()
