"""The `keepwarm` command, run as a user runs it."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.standins import standin

KEEPWARM = [sys.executable, "-m", "keepwarm"]
CHAT = {"messages": [{"role": "user", "content": "Tell me about foxes."}], "max_tokens": 4}


class User:
    """Someone with an empty home folder."""

    def __init__(self, home):
        self.home = home
        self.models = home / ".local/share/keepwarm/models"
        self.state = home / ".local/state/keepwarm"
        own = "KEEPWARM_", "XDG_", "HF_", "OLLAMA_", "LLAMA_"
        kept = {k: v for k, v in os.environ.items() if not k.startswith(own)}
        self.env = kept | {"HOME": str(home), "KEEPWARM_PORT": "0", "KEEPWARM_OTHER_STORES": "no"}
        self.env |= {"KEEPWARM_THREADS": "1", "KEEPWARM_BACKEND": "cpu"}

    def add_model(self, name):
        self.models.mkdir(parents=True, exist_ok=True)
        (self.models / f"{name}.gguf").symlink_to(standin(name))

    def start(self, *words):
        command = [*KEEPWARM, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        pipes |= {"stdin": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.home, env=self.env, text=True, **pipes)

    def finish(self, process):
        try:
            return process.communicate(timeout=60)
        finally:
            process.kill()

    def run(self, *words):
        output, errors = self.finish(process := self.start(*words))
        assert process.returncode == 0, errors
        return output

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def refusal(self, *words, status=1):
        _, errors = self.finish(process := self.start(*words))
        assert (process.returncode, errors.count("\n")) == (status, 1), errors
        return errors

    @contextmanager
    def serving(self, *words):
        server = self.start("serve", *words)
        try:
            server.address = server.stdout.readline().rpartition(" ")[2].strip()
            assert server.address, server.stderr.read()
            yield server
        finally:
            server.terminate()
            server.log = self.finish(server)[1]
        assert "Traceback" not in server.log
