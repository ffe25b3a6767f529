"""Any OpenAI-compatible server, run from its command line and used as a client would."""

import json
import random
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil

KEEPWARM = (
    f"{shlex.quote(sys.executable)} -m keepwarm serve {{model}} --port {{port}} --state {{state}}"
)
WORDS = ["river", "stone", "garden", "window", "market", "winter", "letter", "bridge", "engine",
         "forest", "candle", "harbor", "silver", "ladder"]  # fmt: skip

Message = dict[str, Any]


def prose(words: int, seed: int) -> str:
    """About one token a word."""
    return " ".join(random.Random(seed).choices(WORDS, k=words)) + "."


def say(role: str, content: str) -> Message:
    return {"role": role, "content": content}


@dataclass
class Reply:
    text: str = ""
    first: float = 0  # seconds to the first token
    last: float = 0
    end: float = 0  # seconds to the stream's last event, which may wait for a save
    prompt: int = 0
    cached: int = 0
    source: str = ""  # of the cached tokens, if it is keepwarm
    generated: int = 0
    drafted: int = 0
    accepted: int = 0
    logprobs: list[Any] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return (self.generated - 1) / (self.last - self.first)


class Server:
    """In the command, {model}, {port} and {state} are filled in. {state} outlasts restarts."""

    def __init__(self, command: str, model: Path, scratch: Path) -> None:
        self.state, self._log = scratch / "state", scratch / "log"
        self._command, self._model = command, model
        limits = httpx.Limits(max_keepalive_connections=0)  # some peers drop a kept connection
        # A long prompt on a CPU sends nothing for an hour or more.
        self.http = httpx.Client(timeout=4 * 3600, trust_env=False, limits=limits)
        self.state.mkdir(exist_ok=True)

    def start(self, port: int | None = None) -> None:
        """Returns as soon as it takes requests, which may be before its model has loaded."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = port or probe.getsockname()[1]
        self.url = self.http.base_url = f"http://127.0.0.1:{port}"
        command = shlex.split(self._command)
        for name, value in {"model": self._model, "port": port, "state": self.state}.items():
            command = [part.replace(f"{{{name}}}", str(value)) for part in command]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        while self.process.poll() is None:
            with suppress(httpx.TransportError):
                if self.http.get("/v1/models").is_success:
                    with suppress(FileNotFoundError):  # only keepwarm has one
                        key = (self.state / "key").read_text().strip()
                        self.http.headers.setdefault("x-api-key", key)
                    return
            time.sleep(0.01)
        raise SystemExit(f"{self.log()[-2000:]}\nThe server did not start: {self._command}")

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            return [root, *root.children(recursive=True)]
        return []

    def kill(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def body(self, messages: list[Message], limit: int, **fields: Any) -> dict[str, Any]:
        return {
            "model": self._model.stem,
            "messages": messages,
            "max_tokens": limit,
            "temperature": 0,
            "chat_template_kwargs": {"enable_thinking": False},
            **fields,
        }

    def chat(self, messages: list[Message], limit: int = 24, **fields: Any) -> Reply:
        body = self.body(messages, limit, stream=True, stream_options={"include_usage": True})
        reply, began = Reply(), time.perf_counter()
        with self.http.stream("POST", "/v1/chat/completions", json=body | fields) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: "):
                    reply.end = time.perf_counter() - began
                if line.startswith("data: {"):
                    take_chunk(reply, json.loads(line.removeprefix("data: ")), began)
        return reply

    def talk(self, history: list[Message], turns: int, words: int) -> Reply:
        for _ in range(turns):
            history.append(say("user", prose(words, 100 + len(history))))
            history.append(say("assistant", (reply := self.chat(history)).text))
        return reply


def take_chunk(reply: Reply, chunk: dict[str, Any], began: float) -> None:
    if "error" in chunk:
        raise httpx.HTTPError(chunk["error"]["message"])
    if usage := chunk.get("usage"):
        reply.prompt, reply.generated = usage["prompt_tokens"], usage["completion_tokens"]
        reply.cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    reply.source = chunk.get("cache", {}).get("source", reply.source)
    if "draft_n" in (timings := chunk.get("timings", {})):
        reply.drafted, reply.accepted = timings["draft_n"], timings["draft_n_accepted"]
    for choice in chunk["choices"]:
        reply.logprobs += (choice.get("logprobs") or {}).get("content") or []
        reply.text += choice["delta"].get("content") or ""
        if any(map(choice["delta"].get, ["content", "reasoning_content", "reasoning"])):
            reply.last = time.perf_counter() - began
            reply.first = reply.first or reply.last


@contextmanager
def running(command: str, model: Path, probes: Path | None = None) -> Iterator[Server]:
    """`probes` passes keepwarm's checks of a GPU on to later servers, to save two loads each."""
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(command, model, Path(scratch))
        try:
            if probes:
                shutil.copytree(probes, server.state / "tuning")
            server.start()
            yield server
            if probes:
                shutil.copytree(server.state / "tuning", probes, dirs_exist_ok=True)
        except Exception:
            print(server.log()[-2000:], file=sys.stderr)
            raise
        finally:
            server.kill()
