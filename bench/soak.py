"""Many clients, hang-ups and worker kills: python -m bench.soak MODEL_FILE MODEL_FILE

Every request must end in a right reply or a clear error. A reply is right when its logprobs are
those that the same chat got alone, with no cache. Use F16 models: batching moves quantised ones by
more than the tolerance. Some requests are hard on a server instead: costly schemas and grammars,
long replies and many choices. Other flags go to `keepwarm serve`.
"""

import argparse
import asyncio
import json
import random
import shlex
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil

from bench.server import KEEPWARM, prose, running, say

Json = dict[str, Any]

ROUTE = "/v1/chat/completions"
CHATS, TURNS = 16, 4
TOLERANCE = 0.05
HANG_UP_SHARE, HARD_SHARE = 0.2, 0.02
REFUSALS = ("invalid_request", "context_length_exceeded")
CLEAR_ERRORS = ("worker_failed", "queue_full")
DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
RULES = "".join(f'r{n} ::= r{n + 1} "a" | r{n + 1} "b"\n' for n in range(30))
HARD: list[Json] = [
    {"json_schema": {"$ref": "#/$defs/d0", "$defs": DOUBLING | {"d40": {"type": "string"}}}},
    {"grammar": f'root ::= r0\n{RULES}r30 ::= "c"'},
    {"json_schema": {"enum": [f"{n * 7919:x}" for n in range(20_000)]}},
    {"json_schema": {"properties": {f"f{n}": {"type": "integer"} for n in range(1000)}}},
    {"messages": [say("user", " " * 4_000_000 + "a")]},
    {"max_tokens": 400, "logprobs": False, "priority": 1},
    {"max_tokens": 40, "logprobs": False, "n": 16},
]


@dataclass
class Case:
    body: Json
    expected: list[Json] = field(default_factory=list)

    def is_answered_by(self, tokens: list[Json]) -> bool:
        for got, wanted in zip(tokens, self.expected, strict=False):
            if abs(got["logprob"] - wanted["logprob"]) > TOLERANCE:
                return False
            if got["bytes"] != wanted["bytes"]:
                return True  # a near tie, after which the two replies go their own ways
        return len(tokens) == len(self.expected)


def cases_for(model: str, rng: random.Random) -> list[Case]:
    cases = []
    for _ in range(CHATS):
        messages: list[Json] = []
        for _ in range(TURNS):
            messages.append(say("user", prose(40, rng.getrandbits(32))))
            settings = {"max_tokens": 8, "temperature": 0, "logprobs": True}
            cases.append(Case({"model": model, "messages": list(messages), **settings}))
            messages.append(say("assistant", prose(10, rng.getrandbits(32))))
    return cases


async def ask(http: httpx.AsyncClient, body: Json) -> list[Json] | str:
    """The reply's tokens, or the code of its error."""
    response = await http.post(ROUTE, json=body)
    if response.is_success and body.get("stream"):
        lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
        if lines[-1] != "[DONE]":
            return str(json.loads(lines[-1]).get("error", {}).get("code", "cut short"))
        parts = [json.loads(line) for line in lines[:-1]]
    elif response.is_success:
        parts = [response.json()]
    else:
        return str(response.json()["error"]["code"])
    logprobs = [part["choices"][0]["logprobs"] for part in parts]
    return [token for some in logprobs if some for token in some["content"]]


async def one_request(http: httpx.AsyncClient, case: Case, rng: random.Random) -> str:
    timeout = rng.uniform(0, 1) if rng.random() < HANG_UP_SHARE else None
    hard = rng.choice(HARD) if rng.random() < HARD_SHARE else {}
    try:
        async with asyncio.timeout(timeout):
            answer = await ask(http, case.body | hard | {"stream": rng.random() < 0.5})
    except TimeoutError:
        return "hung up"
    except httpx.HTTPError as error:
        return type(error).__name__
    if hard and (not isinstance(answer, str) or answer in REFUSALS):
        return "hard, and handled or refused"
    if isinstance(answer, str):
        return answer
    return "right" if case.is_answered_by(answer) else "wrong"


async def kill_workers(http: httpx.AsyncClient, every: float, rng: random.Random) -> None:
    while True:
        await asyncio.sleep(every)
        models = (await http.get("/v1/models")).json()["data"]
        if pids := [model["pid"] for model in models if model["pid"]]:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(rng.choice(pids)).kill()


async def watch(server: psutil.Process, every: float, outcomes: Counter[str]) -> None:
    while True:
        await asyncio.sleep(every)
        with suppress(psutil.NoSuchProcess):
            sizes = [p.memory_info().rss >> 20 for p in (server, *server.children())]
            print(
                f"{outcomes.total():6} requests; server {sizes[0]} MiB, {server.num_fds()} files, "
                f"{server.num_threads()} threads; workers {sorted(sizes[1:])} MiB",
                flush=True,
            )


async def soak(url: str, server: psutil.Process, options: argparse.Namespace) -> Counter[str]:
    rng, outcomes = random.Random(0), Counter[str]()
    cases = [case for file in options.files for case in cases_for(file.stem, rng)]
    async with httpx.AsyncClient(base_url=url, timeout=120) as http:
        for case in cases:
            answer = await ask(http, case.body | {"cache_prompt": False})
            if isinstance(answer, str):
                sys.exit(f"A request on the idle server failed: {answer}")
            case.expected = answer
        end = time.monotonic() + options.seconds

        async def client() -> None:
            while time.monotonic() < end:
                outcomes.update([await one_request(http, rng.choice(cases), rng)])

        async with asyncio.TaskGroup() as tasks:
            killer = tasks.create_task(kill_workers(http, options.kill_every, rng))
            watcher = tasks.create_task(watch(server, options.seconds / 10, outcomes))
            await asyncio.gather(*(client() for _ in range(options.clients)))
            killer.cancel()
            watcher.cancel()
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, metavar="MODEL_FILE")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--kill-every", type=float, default=20, metavar="SECONDS")
    options, serve_flags = parser.parse_known_args()
    first, second = options.files
    command = KEEPWARM.replace("{model}", f"{{model}} {shlex.quote(str(second))}")
    with running(f"{command} {shlex.join(serve_flags)}", first) as server:
        outcomes = asyncio.run(soak(server.url, server.processes()[0], options))
    print(dict(outcomes))
    if faults := outcomes.keys() - {
        "right",
        "hung up",
        "hard, and handled or refused",
        *CLEAR_ERRORS,
    }:
        sys.exit(f"Requests ended badly: {', '.join(faults)}")


if __name__ == "__main__":
    main()
