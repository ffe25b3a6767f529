"""SIGKILL at random instants, in mid-conversation: python -m bench.kills MODEL_FILE [KILLS]

After each kill, the last turn that was finished must come from the cache with the logits of an
unbroken run, and no temporary file or process may be left. Use an F16 model: see `TOLERANCE`.
"""

import random
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from bench.server import KEEPWARM, Message, Reply, Server, prose, running, say

TOLERANCE = 0.03  # batching moves an F16 stand-in's logits by less, one wrong token by more
GENERATION_PROMPT = 12  # tokens that a hybrid reads again
LONGEST_CHAT = 12  # messages


@dataclass
class Outcome:
    kills: int = 0
    checked: int = 0
    wrong: int = 0
    lost: int = 0
    leftovers: int = 0


def converse(server: Server, finished: list[list[Message]], luck: random.Random) -> None:
    """Until the server dies. `finished` gets the prompt of each turn that reached its end."""
    history = finished[-1][:-1] if finished else []
    with suppress(httpx.HTTPError):
        while True:
            history = history[: LONGEST_CHAT if len(history) < LONGEST_CHAT else 0]
            history = [*history, say("user", prose(luck.randint(5, 200), luck.getrandbits(32)))]
            reply = server.chat(history, luck.randint(2, 12))
            if reply.generated:
                finished.append(history)
            history = [*history, say("assistant", reply.text)]
            if server.process.returncode is not None:
                return


def likeliest(reply: Reply) -> dict[str, float]:
    return {entry["token"]: entry["logprob"] for entry in reply.logprobs[0]["top_logprobs"]}


def check(server: Server, prompt: list[Message], outcome: Outcome) -> None:
    resumed = server.chat(prompt, 1, logprobs=True, top_logprobs=5)
    unbroken = server.chat(prompt, 1, logprobs=True, top_logprobs=20, cache_prompt=False)
    expected = likeliest(unbroken)
    errors = [abs(value - expected.get(token, 1)) for token, value in likeliest(resumed).items()]
    outcome.checked += 1
    outcome.wrong += max(errors) > TOLERANCE
    outcome.lost += resumed.prompt - resumed.cached > GENERATION_PROMPT


def survive(model: Path, kills: int, seed: int = 0) -> Outcome:
    luck, outcome = random.Random(seed), Outcome()
    finished: list[list[Message]] = []
    with running(f"{KEEPWARM} --threads 1 --context 4096", model) as server:
        server.chat(first := [say("user", prose(50, seed))], 2)
        finished.append(first)
        for outcome.kills in range(1, kills + 1):
            client = threading.Thread(
                target=converse, args=[server, finished, random.Random(luck.random())]
            )
            client.start()
            time.sleep(luck.uniform(0, 0.6))
            processes = server.processes()
            # Its workers must end of their own accord if only the server is killed.
            for process in luck.choice([processes, processes[::-1], processes[:1]]):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.process.wait()
            client.join()
            server.start()
            check(server, finished[-1], outcome)
            outcome.leftovers += sum(map(is_alive, processes[1:]))
            server.http.get("/v1/sessions").raise_for_status()
            outcome.leftovers += sum(not is_ours(server, f) for f in server.state.rglob("*.tmp"))
    return outcome


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_ours(server: Server, temporary: Path) -> bool:
    """A temporary file is named for its writer, which may be at work on it now."""
    return any(temporary.suffixes[-2] == f".{process.pid}" for process in server.processes())


if __name__ == "__main__":
    result = survive(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 200)
    print(result)
    sys.exit(bool(result.wrong or result.lost or result.leftovers))
