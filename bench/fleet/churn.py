"""Chats go through the router while replicas are killed, and replaced by ones with empty disks.

python -m bench.fleet.churn MODEL_FILE [CHATS]

Every turn's first token is compared with that of a server which keeps nothing. Use an F16 model:
see `bench.kills.TOLERANCE`.
"""

import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from bench.fleet import parts
from bench.kills import TOLERANCE, likeliest
from bench.server import KEEPWARM, Message, Reply, Server, prose, say

KEY, AT_ONCE, TARGET = "made-up", 4, 0.95
SYSTEM = say("system", prose(100, 0))


@dataclass
class Outcome:
    turns: int = 0
    kills: int = 0
    resent: int = 0  # turns that a kill cut off
    wrong: int = 0
    history: int = 0  # tokens of earlier turns
    cached: int = 0  # of those
    sources: Counter[str] = field(default_factory=Counter)


@dataclass
class Chat:
    messages: list[Message]
    history: int = 0


def replica(model: Path, store: str, scratch: Path, port: int, flags: str = "") -> Server:
    """Started, with an empty disk. It passes on only what the CPU's check has found."""
    own = Path(tempfile.mkdtemp(dir=scratch))
    server = Server(f"{KEEPWARM} --shared-store {store} --api-key {KEY} {flags}", model, own)
    if checked := next(scratch.glob("*/state/tuning"), None):
        shutil.copytree(checked, server.state / "tuning")
    server.http.headers["x-api-key"] = KEY
    server.start(port)
    while not server.http.get("/health/ready").is_success:
        time.sleep(0.05)
    return server


def turn(router: Server, chat: Chat, seed: int, outcome: Outcome) -> Reply:
    chat.messages.append(say("user", prose(random.Random(seed).randint(20, 120), seed)))
    for _ in range(10):
        try:
            if (reply := router.chat(chat.messages, 8, logprobs=True, top_logprobs=5)).generated:
                return reply
        except httpx.HTTPError:
            time.sleep(0.2)
        outcome.resent += 1
    raise SystemExit("The router has no replica that answers.")


def judge(router: Server, chat: Chat, reply: Reply, outcome: Outcome) -> None:
    unbroken = router.chat(chat.messages, 1, logprobs=True, top_logprobs=20, cache_prompt=False)
    expected = likeliest(unbroken)
    errors = [abs(value - expected.get(token, 1)) for token, value in likeliest(reply).items()]
    outcome.turns += 1
    outcome.wrong += max(errors) > TOLERANCE
    outcome.history += chat.history
    outcome.cached += min(chat.history, reply.cached)
    outcome.sources[reply.source] += 1
    chat.messages.append(say("assistant", reply.text))
    chat.history = reply.prompt + reply.generated


def churn(model: Path, store: str, count: int = 30, rounds: int = 7, size: int = 3) -> Outcome:
    """In every round but the first, a replica is killed with requests under way."""
    outcome, chats, ports = (
        Outcome(),
        [Chat([SYSTEM]) for _ in range(count)],
        parts.free_ports(size),
    )
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(port: int) -> Server:
            server = replica(model, store, scratch, port, "--threads 1 --context 8192")
            stack.callback(server.kill)
            return server

        fleet, router = list(map(start, ports)), Server("", model, scratch)
        router.http.base_url = stack.enter_context(parts.haproxy(ports))
        router.http.headers["x-api-key"] = KEY
        clients = stack.enter_context(ThreadPoolExecutor(AT_ONCE))
        for number in range(rounds):
            seeds = range(1 + number * count, 1 + (number + 1) * count)
            turns = [
                clients.submit(turn, router, chat, seed, outcome)
                for chat, seed in zip(chats, seeds, strict=True)
            ]
            if number:
                turns[count // 3].result()
                fleet[number % size].kill()
                fleet[number % size] = start(ports[number % size])
                outcome.kills += 1
            for chat, reply in zip(chats, [each.result() for each in turns], strict=True):
                judge(router, chat, reply, outcome)
    return outcome


if __name__ == "__main__":
    with parts.seaweedfs():
        result = churn(Path(sys.argv[1]), f"s3://{parts.BUCKET}/churn", *map(int, sys.argv[2:]))
    print(f"{result}\n{result.cached / result.history:.1%} of history tokens were cached.")
    sys.exit(bool(result.wrong) or result.cached < TARGET * result.history)
